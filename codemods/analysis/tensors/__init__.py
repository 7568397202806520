"""Runs one tensor operation: records it, and works out the facts of its result."""
