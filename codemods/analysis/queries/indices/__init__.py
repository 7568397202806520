"""Where a tensor serves as an index, and how it was computed."""
