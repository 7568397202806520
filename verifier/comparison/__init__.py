"""Whether two runs computed the same."""
