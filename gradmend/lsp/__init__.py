"""The language server. It never runs the user's code."""
