"""Source text in, findings and edits out. It imports no torch, starts no process and writes no file."""

import pkgutil

# This package hides a user's own `codemods` folder that has no __init__.py. Its modules are found after ours.
__path__ = pkgutil.extend_path(__path__, __name__)
