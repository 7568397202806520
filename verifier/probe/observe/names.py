"""Finds the names under which the program holds its tensors, modules and numbers."""

from __future__ import annotations

import collections
import itertools
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

DEEPEST = 3
WIDEST = 200
MOST_OBJECTS = 20_000
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, str, bytes)
_LIBRARIES = ("torch", "_pytest", "pytest", "logging", "IPython", "ipykernel", "tqdm", "matplotlib")


def find_named(scopes: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Tensor | nn.Module]]:
    """Tensors and modules within a few steps of a variable, nearest first. It runs none of the program's code."""
    return ((name, value) for name, value in find_values(scopes) if issubclass(type(value), (Tensor, nn.Module)))


def find_values(scopes: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
    """As `find_named`, with numbers and NumPy's arrays."""
    queue = collections.deque((name, value, 0) for scope in scopes for name, value in list(scope.items()))
    seen: set[int] = set()
    while queue and len(seen) < MOST_OBJECTS:
        name, value, depth = queue.popleft()
        kind = type(value)
        if id(value) in seen or issubclass(kind, _NOT_DATA) or not isinstance(name, str) or name.startswith("__"):
            continue
        if issubclass(kind, (Tensor, int, float)) or kind.__module__ == "numpy":
            yield name, value  # under each of its names, since which finds it first may differ between versions
            continue
        if issubclass(kind, nn.Module):
            yield (kind.__name__ if name == "self" else name), value
        elif depth < DEEPEST:
            seen.add(id(value))
            members = itertools.islice(_members(value), WIDEST)
            queue.extend((name + suffix, member, depth + 1) for suffix, member in list(members))


def modules_of(name: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Nothing for a module whose constructor has not yet run."""
    return nn.Module.named_modules(module, prefix=name) if "training" in vars(module) else iter(())


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        return ((f"[{key!r}]", item) for key, item in dict.items(value) if type(key) in (str, int))
    if kind in (list, tuple, collections.deque):
        ends = [*range(len(value))[: WIDEST // 2], *range(len(value))[WIDEST // 2 :][-WIDEST // 2 :]]
        return ((f"[{index}]", value[index]) for index in ends)
    if str(kind.__module__).partition(".")[0] in _LIBRARIES:
        return iter(())
    try:
        return ((f".{key}", item) for key, item in object.__getattribute__(value, "__dict__").items())
    except (AttributeError, TypeError):
        return iter(())
