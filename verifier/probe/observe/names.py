"""Finds the names under which the program holds its tensors and modules."""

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
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, str, bytes, int, float)


def find_named(scopes: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Tensor | nn.Module]]:
    """Tensors and modules within a few steps of a variable, nearest first. It runs none of the program's code."""
    queue = collections.deque((name, value, 0) for scope in scopes for name, value in list(scope.items()))
    seen: set[int] = set()
    while queue and len(seen) < MOST_OBJECTS:
        name, value, depth = queue.popleft()
        if id(value) in seen or issubclass(type(value), _NOT_DATA) or name.startswith("__"):
            continue
        if not issubclass(type(value), Tensor):  # which name finds a tensor first may differ between versions
            seen.add(id(value))
        if issubclass(type(value), (Tensor, nn.Module)):
            yield (type(value).__name__ if name == "self" else name), value
        elif depth < DEEPEST:
            members = itertools.islice(_members(value), WIDEST)
            queue.extend((name + suffix, member, depth + 1) for suffix, member in list(members))


def tensors_of(name: str, module: nn.Module, table: str) -> Iterator[tuple[str, Tensor, nn.Module]]:
    """The entries of `_parameters` or `_buffers` throughout a module, with their owners."""
    if "_modules" in vars(module):
        for path, owner in nn.Module.named_modules(module, prefix=name):
            for key, tensor in vars(owner)[table].items():
                if tensor is not None:
                    yield f"{path}.{key}", tensor, owner


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        return ((f"[{key!r}]", item) for key, item in dict.items(value) if type(key) in (str, int))
    if kind in (list, tuple):
        return ((f"[{index}]", item) for index, item in enumerate(value))
    if kind.__module__.startswith(("torch.", "_pytest.", "logging")):
        return iter(())
    try:
        return ((f".{key}", item) for key, item in object.__getattribute__(value, "__dict__").items())
    except (AttributeError, TypeError):
        return iter(())
