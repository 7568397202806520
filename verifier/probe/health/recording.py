"""Graphs that are recorded too little or too long: starved checkpoints, inference tensors, and running totals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..observe import modes
from ..observe.passes import Pass
from ..observe.state import was_differentiated
from ..observe.tensors import OwnReference, gradient_of
from ..reference.call import Call
from ..reference.graph import node_of, note_of
from ..sites import Site
from .check import Check, Context, choice

FEWEST_STEPS = 3  # that a total must span
FEWEST_TERMS = 8  # of one that spans none, as in an evaluation
_ADDING = ("add", "add_", "__iadd__", "__radd__")


class Checkpoints(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._running: Call | None = None
        self._weights: dict[Site, dict[int, Tensor]] = {}
        self._has_raised = False

    def before_call(self, call: Call) -> None:
        function = getattr(call.function, "args", [None])[0] if call.name == "apply" else None
        if getattr(function, "__module__", "") != "torch.utils.checkpoint" or not call.recording:
            return
        if any(isinstance(given, Tensor) and given.requires_grad for given in call.args):
            return
        if self.context.excuses("reentrant-checkpoint", call.site):
            call.function = _without_checkpoint
        else:
            self._running = call

    def after_call(self, call: Call, result: Any) -> None:
        if call is self._running:
            self._running = None
        elif self._running is not None:
            weights = {id(tensor): tensor for tensor in call.inputs if _is_weight(tensor)}
            self._weights.setdefault(self._running.site, {}).update(weights)

    def after_pass(self, request: Pass, leaves: list[Tensor]) -> None:
        self._has_raised |= request.error is not None and not all(root.requires_grad for root in request.roots)

    def finish(self) -> None:
        context = self.context
        for site, weights in self._weights.items() if context.passes else ():
            starved = [w for w in weights.values() if w not in context.fed and gradient_of(w) is None]
            for weight in starved:
                context.explained[weight] = True
            if starved:
                choices = choice("keep-graph", "reentrant-checkpoint", site)
                context.faults.report("reentrant-checkpoint", {"call": site}, choices, silent=not self._has_raised)


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and tensor.requires_grad


def _without_checkpoint(function: Callable[..., Any], _preserve_rng_state: bool, *args: Any) -> Any:
    with modes.inside():
        return function(*args)


def copy_inference_tensors(context: Context, call: Call) -> Callable[[], None] | None:
    """Changes a call that raised. The result reports the fault, and is called if the call then succeeds."""
    if not call.recording or call.targets or not any(tensor.requires_grad for tensor in call.inputs):
        return None
    found = [tensor for tensor in call.inputs if tensor.is_inference()]
    if not found or torch.is_inference_mode_enabled():
        return None
    for tensor in found:
        call.replace(tensor, tensor.clone())
    places = {"use": call.site, "made": context.memory.born(found[0])}
    return lambda: context.faults.report("inference-tensor", places, silent=False)


class Total:
    def __init__(self) -> None:
        self.latest: Callable[[], Any] = lambda: None
        self.marks: dict[str, Any] = {}  # of its latest node, which say whether a pass has run through it
        self.terms = 0
        self.spent: set[int] = set()  # the passes after which it took a term whose graph was freed
        self.is_kept = False
        self.is_differentiated = False


class Totals(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._totals: dict[Site, Total] = {}

    def after_call(self, call: Call, result: Any) -> None:
        if call.name not in _ADDING or not isinstance(result, Tensor) or node_of(result) is None or result.numel() > 1:
            return
        total = self._totals.get(call.site) or self._totals.setdefault(call.site, Total())
        if call.inputs[0] is not total.latest():
            self._close(total)
        note = note_of(call.inputs[-1])
        if note and note.freed_by and len(call.inputs) > 1:
            total.spent.add(self.context.passes)
        total.terms += 1
        total.latest, total.marks = OwnReference(result), node_of(result).metadata

    def _close(self, total: Total) -> None:
        total.is_differentiated |= was_differentiated(total.marks)
        total.is_kept |= len(total.spent) >= FEWEST_STEPS - 1 or (
            total.terms >= FEWEST_TERMS and total.latest() is None
        )
        total.terms, total.spent = 0, set()

    def before_pass(self, request: Pass, nodes: list[Any], leaves: list[Tensor]) -> None:
        for total in self._totals.values():
            total.is_differentiated |= was_differentiated(total.marks)

    def finish(self) -> None:
        for site, total in self._totals.items():
            self._close(total)
            if total.is_kept and not total.is_differentiated and site.library is None and self.context.passes:
                self.context.faults.report("kept-graph", {"total": site})
