"""Finds the first operation that makes a gradient NaN or infinite."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..observe.passes import Pass, in_gradcheck
from ..observe.state import parameters_of
from ..observe.tensors import ByIdentity, gradient_of, is_accumulator
from ..reference.call import Call
from ..reference.graph import note_on
from ..sites import Site
from .check import Check, Context, choice, is_finite

KIND = "nan-gradient"
MOST_ORIGINS = 4


class Origin(NamedTuple):
    site: Site
    stage: str  # "backward", "forward" or "data"
    nan: bool
    node: str = ""
    source: Site | None = None  # of an infinity that it turned into NaN


class Finiteness(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._values: ByIdentity[Origin] = ByIdentity()  # the tensors with a graph that are not finite
        self._origins: list[tuple[Any, Origin]] = []  # in the running pass
        self._spread: dict[Any, list[Any]] = {}  # the nodes to which each passed such a gradient
        self._handles: list[Any] = []
        self._pending: list[tuple[Origin, Site, int]] = []  # until a step takes the gradients
        self._is_over = False  # whatever follows is a consequence

    def resume(self) -> None:
        """A new optimizer begins another training, as the next test of a suite does."""
        self._is_over = False

    def after_call(self, call: Call, result: Any) -> None:
        if self._is_over or not call.recording:
            return
        for output in call.outputs(result):
            if output.requires_grad and not is_finite(output):
                self._values[output] = self._origin_of(call, output)
            elif self._values:
                self._values.discard(output)

    def _origin_of(self, call: Call, output: Tensor) -> Origin:
        nan = bool(output.isnan().any())
        earlier = sorted(filter(None, map(self._values.get, call.inputs)), key=lambda origin: not origin.nan)
        if earlier and (earlier[0].nan or not nan):
            return earlier[0]
        if earlier:
            return Origin(call.site, "forward", True, source=earlier[0].site)
        given = [tensor for tensor in call.inputs if tensor is not output and not is_finite(tensor)]
        is_data = any(bool(tensor.isnan().any()) == nan for tensor in given)
        return Origin(call.site, "data" if is_data else "forward", nan)

    def before_pass(self, request: Pass, nodes: list[Any], leaves: list[Tensor]) -> None:
        self._origins, self._spread = [], {}
        watched = () if self._is_over else (node for node in nodes if not is_accumulator(node))
        self._handles = [node.register_hook(functools.partial(self._watch, node)) for node in watched]

    def _watch(self, node: Any, results: tuple[Any, ...], given: tuple[Any, ...]) -> tuple[Any, ...] | None:
        bad = [not is_finite(gradient) for gradient in results]
        if not any(bad):
            return None
        note = note_on(node)
        if note is not None and all(map(is_finite, given)):
            if self.context.excuses(KIND, note.site):
                return tuple(torch.where(g.isfinite(), g, 0.0) if is_bad else g for g, is_bad in zip(results, bad))
            nan = any(bool(gradient.isnan().any()) for gradient, is_bad in zip(results, bad) if is_bad)
            self._origins.append((node, Origin(note.site, "backward", nan, node.name().rpartition(":")[2])))
        self._spread[node] = [child for (child, _), is_bad in zip(node.next_functions, bad) if is_bad and child]
        return None

    def after_pass(self, request: Pass, leaves: list[Tensor]) -> None:
        for handle in self._handles:
            handle.remove()
        ends = {tensor.grad_fn for tensor in request.inputs}
        found = [origin for node, origin in self._origins if self._arrives(node, ends)]
        self._handles, self._origins, self._spread = [], [], {}
        self.context.was_finite = not found
        if not found or in_gradcheck():
            return
        found = [origin for origin in map(self._values.get, request.roots) if origin] or found
        self._pending = [(origin, request.site, self.context.passes) for origin in dict.fromkeys(found)]
        if not self.context.optimizers:
            self.report()

    def _arrives(self, start: Any, ends: set[Any]) -> bool:
        """A `where` or a ReLU further down may drop it."""
        nodes, seen = [start], {start}
        for node in nodes:
            for child in self._spread.get(node, ()):
                if is_accumulator(child) or child in ends:
                    return True
                if child not in seen:
                    seen.add(child)
                    nodes.append(child)
        return False

    def before_update(self, optimizer: Any, site: Site) -> None:
        is_skipped = bool(getattr(optimizer, "found_inf", False))  # a fused optimizer skips for the scaler
        if self._pending and not is_skipped and not all(is_finite(gradient_of(p)) for p in parameters_of(optimizer)):
            self.report()

    def report(self) -> None:
        for origin, backward, number in self._pending[:MOST_ORIGINS]:
            self._is_over = True
            self.context.faults.report(
                KIND,
                {"operation": origin.site, "source": origin.source, "backward": backward},
                choice("finite", KIND, origin.site) if origin.stage == "backward" else None,
                stage=origin.stage,
                nan=origin.nan,
                node=origin.node,
                number=number,
            )
        self._pending = []
