"""Keeps the program off the user's files, and off hardware that is not there."""
