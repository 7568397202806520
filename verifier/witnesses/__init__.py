"""The runs that a verdict rests on."""
