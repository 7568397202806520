"""One file or folder a library."""
