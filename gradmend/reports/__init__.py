"""Findings, diffs and summaries, for people and for other programs."""
