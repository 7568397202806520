"""The parts of torch that a table row cannot describe."""
