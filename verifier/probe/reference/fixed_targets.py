"""Finds values that are compared with a copy of themselves. An old one is a fixed target: replayed, the two cancel."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..observe.tensors import children_of
from ..sites import Site
from . import operations
from .call import Call
from .graph import note_on

MIRROR_DEPTH = 4  # indexing and reshaping between a value and the comparison that it is the fixed side of
ANCESTRY_DEPTH = 16


class Mirrors:
    def __init__(self) -> None:
        self._twins: dict[Site, set[Site]] = collections.defaultdict(set)
        self._tried: set[Site] = set()

    def twins_of(self, made: Site) -> set[Site]:
        """Where the values were computed that this one was equal to when they met."""
        return self._twins.get(made, set())

    def after(self, call: Call) -> None:
        compares = call.compares or call.name == "div"
        if not (call.recording and (compares or call.name in operations.PRODUCTS) and _are_comparable(call.inputs)):
            return
        first, second = call.inputs[:2]
        is_new = call.site not in self._tried  # products are too common to examine each time
        self._tried.add(call.site)
        with torch.no_grad():
            mirrored = (compares and _are_equal(first, second)) or (is_new and _are_one_distribution(call))
        if mirrored:
            self._pair(first, second, call.site)
            self._pair(second, first, call.site)

    def _pair(self, tensor: Tensor, twin: Tensor, meeting: Site) -> None:
        shared = _ancestry(twin.grad_fn)  # what both come from is no snapshot: an entropy is such a product
        twin_note = note_on(shared[0]) if shared else None
        computed = meeting if twin_note is None or twin_note.views_leaf else twin_note.site  # a leaf is always fresh
        for node in _ancestry(tensor.grad_fn)[:MIRROR_DEPTH]:
            if node not in shared and (note := note_on(node)) is not None:
                self._twins[note.site].add(computed)


def _ancestry(node: Any) -> list[Any]:
    """The node and those below it, as far as each has a single input."""
    nodes: list[Any] = []
    while node is not None and len(nodes) < ANCESTRY_DEPTH:
        nodes.append(node)
        children = children_of(node)
        node = children[0] if len(children) == 1 else None
    return nodes


def _are_comparable(inputs: list[Tensor]) -> bool:
    if len(inputs) < 2:
        return False
    first, second = inputs[:2]
    if first is second or not (first.requires_grad and second.requires_grad):
        return False
    if first.is_meta or first.is_nested or second.is_nested or not first.layout is second.layout is torch.strided:
        return False
    return first.shape == second.shape and first.dtype is second.dtype and first.device == second.device


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-5, atol=0)


def _are_one_distribution(call: Call) -> bool:
    """A cross-entropy or a divergence takes probabilities on one side, and logarithms or logits on the other."""
    first, second = call.inputs[:2]
    if not first.is_floating_point() or not (call.is_loss or call.name in operations.PRODUCTS):
        return False
    pairs = [(first, second), (second, first)]
    return any(_are_equal(one, form) for one, other in pairs for form in _probabilities(other, call))


def _probabilities(scores: Tensor, call: Call) -> Iterator[Tensor]:
    yield scores.exp()
    if call.name == "xlogy":
        yield scores
    if call.is_loss and scores.dim():
        yield scores.sigmoid()
        yield scores.softmax(min(1, scores.dim() - 1))
