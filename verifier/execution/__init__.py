"""Runs a command on one version, apart from the user's files."""
