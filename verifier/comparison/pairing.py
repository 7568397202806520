"""Finds each tensor of one run in another, whose source may differ in any line."""

from __future__ import annotations

import collections
from collections.abc import Callable

from verifier.records.recording import Identity, Recording

Pair = tuple[Identity | None, Identity | None]
Splits = tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]

# Surest first. Paired tensors must go on to agree in their values too, so a wrong pair cannot pass for a right one.
_KEYS: tuple[Callable[[Identity, bool], object], ...] = (
    lambda tensor, _: (tensor.name, tensor.shape, tensor.digest) if tensor.name else None,
    lambda tensor, trained: (tensor.shape, tensor.digest, trained),
    lambda tensor, _: (tensor.name, tensor.shape) if tensor.name else None,
    lambda tensor, trained: (tensor.shape, tensor.parameter) if trained else None,
    lambda tensor, _: (tensor.shape, tensor.digest),
)


def pair_tensors(expected: Recording, actual: Recording) -> list[Pair]:
    left, right = list(expected.tensors.values()), list(actual.tensors.values())
    trained_left, trained_right = expected.trained, actual.trained
    twins: dict[Identity, Identity] = {}
    for key in _KEYS:
        taken = set(twins.values())
        free: dict[object, collections.deque[Identity]] = collections.defaultdict(collections.deque)
        for tensor in right:
            if tensor not in taken and (found := key(tensor, tensor.number in trained_right)) is not None:
                free[found].append(tensor)
        for tensor in left:
            if tensor not in twins and (others := free[key(tensor, tensor.number in trained_left)]):
                twins[tensor] = others.popleft()
    taken = set(twins.values())
    pairs: list[Pair] = [(tensor, twins.get(tensor)) for tensor in left]
    return pairs + [(None, tensor) for tensor in right if tensor not in taken]


def find_splits(lost: list[Identity], gained: list[Identity]) -> Splits:
    """The shapes on one side that are several of the other side's, one below the other, with the rows of those."""
    splits = {}
    for wholes, parts in ((gained, lost), (lost, gained)):
        for whole in (whole for whole in wholes if whole.shape):
            fitting = [
                part for part in sorted(parts, key=lambda part: part.number) if part.shape[1:] == whole.shape[1:]
            ]
            rows = [part.shape[0] for part in fitting if part.shape]
            runs = (rows[start:end] for start in range(len(rows)) for end in range(start + 2, start + 9))
            if found := next((run for run in runs if len(run) > 1 and sum(run) == whole.shape[0]), None):
                splits[whole.shape] = tuple(found)
    return tuple(sorted(splits.items()))
