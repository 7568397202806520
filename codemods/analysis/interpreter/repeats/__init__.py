"""Spares the interpreter work that it has done before: a call with the same inputs, or a loop that has settled."""
