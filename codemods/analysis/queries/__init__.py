"""Questions that rules and repairs ask of a finished trace."""
