"""Errors that are the user's to mend."""


class UsageError(Exception):
    """Bad arguments or settings. The command line prints the message and exits with 2."""
