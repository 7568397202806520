"""Questions about the syntax tree alone."""
