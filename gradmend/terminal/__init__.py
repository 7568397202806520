"""Text and progress on a terminal."""
