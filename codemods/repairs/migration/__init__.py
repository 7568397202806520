"""Finds and rewrites the spellings of old torch. Most of it needs only the tree."""
