"""The doors to gradmend: its command line and its language server. The Python API is `codemods.api`."""

__version__ = "0.1.0"
