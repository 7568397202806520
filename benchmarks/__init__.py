"""Measures speed and memory. docs/benchmarks.md has the figures."""
