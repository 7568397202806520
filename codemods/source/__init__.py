"""Decoding, positions, tolerant parsing and text edits."""
