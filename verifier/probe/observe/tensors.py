"""Small tools for looking at tensors without changing what the program does."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from .modes import unobserved
from .private import has_storage, internals, uncast

Value = TypeVar("Value")

_stored_gradient = internals.Tensor.grad.__get__  # from before `.grad` is watched


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """The probe's own arithmetic: no mode sees it, and no graph records it."""
    with unobserved(), torch.no_grad(), uncast():
        yield


def gradient_of(tensor: Tensor) -> Tensor | None:
    return _stored_gradient(tensor) if tensor.is_leaf or tensor.retains_grad else None


def storage_of(tensor: Tensor) -> Any:
    if is_lazy(tensor) or tensor.layout is not torch.strided or tensor.is_nested or not has_storage(tensor):
        return None
    return tensor.untyped_storage()


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value if not isinstance(item, (int, float)) for tensor in tensors_in(item)]
    if type(value) is dict:
        return tensors_in(list(value.values()))
    return []


def map_tensors(change: Callable[[Any], Any], value: Any, kinds: Any = Tensor) -> Any:
    if isinstance(value, kinds):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([map_tensors(change, item, kinds) for item in value])
    if type(value) is dict:
        return {key: map_tensors(change, item, kinds) for key, item in value.items()}
    return value


def children_of(node: Any) -> list[Any]:
    return [child for child, _ in node.next_functions if child is not None]


def is_accumulator(node: Any) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def nodes_under(roots: Iterable[Any]) -> list[Any]:
    """Every node of the graph below these, each after one of its parents."""
    found = list(dict.fromkeys(root for root in roots if root is not None))
    seen = set(found)
    for node in found:
        for child in children_of(node):
            if child not in seen:
                seen.add(child)
                found.append(child)
    return found


def leaves_under(tensors: Iterable[Tensor]) -> list[Tensor]:
    tensors = list(tensors)
    direct = [tensor for tensor in tensors if tensor.requires_grad and tensor.is_leaf]
    return direct + [node.variable for node in nodes_under(t.grad_fn for t in tensors) if is_accumulator(node)]


class OwnReference(weakref.ref):  # type: ignore[type-arg]
    """A weak reference that is the probe's."""


class ByIdentity(Generic[Value]):
    """A mapping from objects, by identity, that keeps none of them alive."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Value]] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __contains__(self, key: object) -> bool:
        return id(key) in self._entries

    def __setitem__(self, key: object, value: Value) -> None:
        entries, number = self._entries, id(key)
        entries[number] = (OwnReference(key, lambda _: entries.pop(number, None)), value)

    def get(self, key: object) -> Value | None:
        entry = self._entries.get(id(key))
        return None if entry is None else entry[1]

    def discard(self, key: object) -> None:
        self._entries.pop(id(key), None)

    def items(self) -> list[tuple[Any, Value]]:
        pairs = [(reference(), value) for reference, value in list(self._entries.values())]
        return [pair for pair in pairs if pair[0] is not None]
