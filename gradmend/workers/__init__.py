"""Spreads the reading over processes."""

from gradmend.siblings import prefer_siblings

prefer_siblings()  # a spawned worker starts here
