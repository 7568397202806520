"""Finds each tensor of one run in another, whose source may differ in any line."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable

from verifier.records.recording import Identity

# Surest first. Paired tensors must go on to agree in their values too, so a wrong pair cannot pass for a right one.
_KEYS: tuple[Callable[[Identity], object], ...] = (
    lambda tensor: (tensor.name, tensor.shape, tensor.digest) if tensor.name else None,
    lambda tensor: (tensor.shape, tensor.digest),
    lambda tensor: (tensor.name, tensor.shape) if tensor.name else None,
    lambda tensor: (tensor.shape, tensor.parameter),
)


def pair_tensors(
    expected: Iterable[Identity], actual: Iterable[Identity]
) -> list[tuple[Identity | None, Identity | None]]:
    left, right = list(expected), list(actual)
    twins: dict[Identity, Identity] = {}
    for key in _KEYS:
        taken = set(twins.values())
        free: dict[object, collections.deque[Identity]] = collections.defaultdict(collections.deque)
        for tensor in right:
            if tensor not in taken and key(tensor) is not None:
                free[key(tensor)].append(tensor)
        for tensor in left:
            if tensor not in twins and free[key(tensor)]:
                twins[tensor] = free[key(tensor)].popleft()
    taken = set(twins.values())
    pairs: list[tuple[Identity | None, Identity | None]] = [(tensor, twins.get(tensor)) for tensor in left]
    return pairs + [(None, tensor) for tensor in right if tensor not in taken]
