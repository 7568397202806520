"""What a run recorded."""
