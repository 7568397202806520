"""Drives the units of a project on made-up inputs, with no command and no data. Nothing here is public."""
