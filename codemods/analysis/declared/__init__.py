"""What a class's constructor declares, from the tree and its imports alone. No code is interpreted."""
