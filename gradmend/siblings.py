"""Finds gradmend's own `codemods` and `verifier`, even beside a user's folder or module of either name."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_NAMES = ("codemods", "verifier")
_HOME = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_set_aside: dict[str, ModuleType] = {}  # gradmend's modules, while the user's hold their names


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_HOME]) if name in _NAMES else None


def prefer_siblings() -> None:
    """For a process of gradmend's own, which never imports the user's code."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


@contextmanager
def siblings_borrowed() -> Iterator[None]:
    """For the user's process: a name that is theirs means gradmend's package only while this lasts."""
    taken = [name for name in _NAMES if _is_the_user_s(name)]
    theirs = _take_out(taken)
    sys.modules.update({name: module for name, module in _set_aside.items() if name.partition(".")[0] in taken})
    sys.meta_path.insert(0, _Finder)
    try:
        yield
    finally:
        sys.meta_path.remove(_Finder)
        _set_aside.update(_take_out(taken))
        sys.modules.update(theirs)


def _is_the_user_s(name: str) -> bool:
    """A folder without `__init__.py` that is not yet imported loses nothing, since gradmend's package takes it in."""
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None) or ""
    else:
        origin = getattr(PathFinder.find_spec(name), "origin", None)
    return origin is not None and os.path.realpath(os.path.dirname(origin)) != os.path.join(_HOME, name)


def _take_out(packages: Sequence[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
