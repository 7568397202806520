"""Fixes of faults that raise nothing. They work on the tree, so a reading and a run share them."""
