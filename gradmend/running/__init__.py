"""Everything behind `--run`: the only part of gradmend that executes the user's program. Nothing here is public."""
