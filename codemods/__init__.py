"""Source text in, findings and edits out. It imports no torch, starts no process and writes no file."""
