"""Gives an index, a mask or an in-place result the dtype that it needs."""
