"""Plans fixes, both for the findings that were read and for those that a run observed."""
