"""gradmend's command line and language server.

Public are `__version__` and the names of `codemods.api.__all__` and `verifier.__all__`, which are offered here too.
"""

from __future__ import annotations

import importlib
from types import FunctionType
from typing import TYPE_CHECKING

from gradmend.siblings import siblings_borrowed

__version__ = "0.1.0"

if TYPE_CHECKING:
    from codemods.api import *  # noqa: F403
    from verifier import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Imports on first use, so that the command line does not pay for it."""
        for module in () if name.startswith("_") else ("codemods.api", "verifier"):
            with siblings_borrowed():
                public = importlib.import_module(module)
            if name in public.__all__:
                found = getattr(public, name)
                return siblings_borrowed()(found) if isinstance(found, FunctionType) else found
        raise AttributeError(f"module 'gradmend' has no attribute {name!r}")
