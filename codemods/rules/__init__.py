"""One file a rule. A module of this package whose name starts with a rule's code is found without being listed."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from codemods.rules.base import Rule


@cache
def all_rules() -> dict[str, type[Rule]]:
    found: dict[str, type[Rule]] = {}
    for module in pkgutil.iter_modules(__path__):
        code = module.name.partition("_")[0].upper()
        if code.startswith("GM"):
            members = vars(importlib.import_module(f"{__name__}.{module.name}")).values()
            found[code] = next(member for member in members if getattr(member, "code", None) == code)
    return dict(sorted(found.items()))
