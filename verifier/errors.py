class VerifierError(Exception):
    """The request itself is wrong: a missing path, an unknown revision, a command that cannot be split."""
