"""What the analysis knows of values, and the trace that it leaves. Nothing here runs code."""
