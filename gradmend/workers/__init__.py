"""Spreads the reading over processes."""
