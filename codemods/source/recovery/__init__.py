"""Reads around the statements of a file that do not parse."""
