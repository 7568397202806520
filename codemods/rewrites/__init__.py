"""The rewrites that rules draw on. `vocabulary` is plain data, and only `render` imports LibCST."""
