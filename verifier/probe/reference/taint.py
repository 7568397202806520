"""Follows values whose graph was cut, to gather evidence of whether the cut was meant."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ..observe.tensors import ByIdentity, gradient_of, leaves_under
from ..sites import Site
from . import operations
from .call import Call


class Stage(enum.Enum):
    ALONE = "it has met nothing that carries a graph"
    TERM = "it was added to the loss as a term of its own"
    JOINED = "it was added to a value with a graph"
    TARGET = "it was compared with a value with a graph"
    WEIGHT = "it scaled a value with a graph"
    USED = "it went through a model, was a step on its own input, or is a gradient that teaches another model"


class Origin:
    """One place that cuts graphs."""

    def __init__(self, kind: str, site: Site) -> None:
        self.kind = kind
        self.site = site
        self.report: Callable[[Origin], None] = lambda _: None
        self.leaves: ByIdentity[bool] = ByIdentity()  # below the cut
        self.inputs: ByIdentity[bool] = ByIdentity()  # of a gradient: what it was taken with respect to
        self.arrivals: set[Stage] = set()  # how it reached a loss
        self.backward: Site | None = None  # the first that it reached
        self.raised = False  # it left a loss without any graph
        self.written = False
        self.single = False  # `torch.tensor` was given one tensor, not a list
        self.new_leaf = False  # the program trains the copy, or reads its gradient
        self.calls = 0


Tags = frozenset[tuple[Origin, Stage]]


class Flow:
    def __init__(self) -> None:
        self._origins: dict[tuple[str, Site], Origin] = {}
        self._tags: ByIdentity[Tags] = ByIdentity()
        self._fed: ByIdentity[bool] = ByIdentity()
        self.owned: ByIdentity[bool] = ByIdentity()  # by an optimizer

    def origin(self, kind: str, site: Site) -> Origin:
        if (kind, site) not in self._origins:
            self._origins[kind, site] = Origin(kind, site)
        return self._origins[kind, site]

    def tag(self, tensor: Tensor, origin: Origin) -> None:
        self._tags[tensor] = self.tags_of([tensor]) | {(origin, Stage.ALONE)}

    def tags_of(self, tensors: Iterable[Tensor]) -> Tags:
        if not self._tags:
            return frozenset()
        return frozenset().union(*(self._tags.get(tensor) or () for tensor in tensors))

    def origins_of(self, tensors: Iterable[Tensor], kind: str | None = None) -> list[Origin]:
        found = {origin for origin, _ in self.tags_of(tensors) if kind in (None, origin.kind)}
        return sorted(found, key=lambda origin: origin.site.key)

    def is_volatile(self, call: Call, origin: Origin) -> bool:
        """A volatile value passes through layers, up to where it meets a result that is being trained."""
        if (origin, Stage.ALONE) not in self.tags_of(call.inputs):
            return False
        others = [other for other in self._others(call, origin) if not _is_weight(other)]
        return not others or _is_layer(call)

    def after(self, call: Call, outputs: list[Tensor]) -> None:
        tags = self.tags_of(call.inputs)
        if not tags:
            return
        for origin, _ in self.tags_of(call.targets):
            origin.written = True
        if call.name == "detach_":
            self._tags.discard(call.inputs[0])
        if call.name == "volatile=" and not call.args[1]:  # from here on, it is a constant in a graph
            self._tags[call.inputs[0]] = frozenset(
                (origin, Stage.TARGET if origin.kind == "volatile" else stage) for origin, stage in tags
            )
        moved = frozenset(
            (origin, self._advance(call, origin, stage)) for origin, stage in tags if _passes(call, origin)
        )
        if not moved:
            return
        bases = [target._base for target in call.targets if target._base is not None]
        for output in outputs + bases:
            is_trained_leaf = output.is_leaf and output.requires_grad
            differentiable = output.is_floating_point() or output.is_complex()
            kept = moved if differentiable else frozenset(tag for tag in moved if tag[0].kind == "overflow")
            if kept and not is_trained_leaf:
                self._tags[output] = kept | self.tags_of([output] if any(output is base for base in bases) else [])

    def arrive(self, roots: list[Tensor], site: Site) -> None:
        for origin, stage in self.tags_of(roots):
            origin.arrivals.add(stage)
            origin.backward = origin.backward or site

    def use_as_leaves(self, tensors: list[Tensor]) -> None:
        for origin in self.origins_of(tensor for tensor in tensors if tensor.is_leaf):
            origin.new_leaf = True
            origin.report(origin)

    def feed(self, leaves: Iterable[Tensor]) -> None:
        for leaf in leaves:
            self._fed[leaf] = True

    def starved(self, origin: Origin) -> list[Tensor]:
        """The leaves below a cut that no gradient has reached by any other way."""
        return [leaf for leaf, _ in origin.leaves.items() if leaf not in self._fed and gradient_of(leaf) is None]

    def report_all(self) -> None:
        for origin in self._origins.values():
            origin.report(origin)

    def _others(self, call: Call, origin: Origin, stage: Stage = Stage.ALONE) -> list[Tensor]:
        """The operands that bring a graph of their own."""
        tag = (origin, stage)
        return [tensor for tensor in call.inputs if tensor.requires_grad and tag not in self.tags_of([tensor])]

    def _advance(self, call: Call, origin: Origin, stage: Stage) -> Stage:
        if origin.kind == "volatile":
            return stage if stage is not Stage.ALONE or self.is_volatile(call, origin) else Stage.TARGET
        others = self._others(call, origin, stage)
        if stage is Stage.ALONE:
            met = self._first_meeting(call, origin, others)
            is_equation = origin.kind == "missing-create-graph" and met in (Stage.JOINED, Stage.TARGET)
            is_foreign = is_equation and not any(leaf in origin.leaves for leaf in leaves_under(others))
            return Stage.USED if is_foreign else met
        if (
            stage is Stage.TERM
            and call.name not in operations.ADDING
            and (others or call.name not in operations.LINEAR)
        ):
            return Stage.WEIGHT if others else Stage.JOINED
        return Stage.USED if stage is not Stage.TERM and _applies_weights(call, others) else stage

    def _first_meeting(self, call: Call, origin: Origin, others: list[Tensor]) -> Stage:
        is_target = call.is_loss and (origin, Stage.ALONE) in self.tags_of(call.inputs[1:2])
        if is_target and (others or origin.kind == "variable-cut"):
            return Stage.TARGET
        if not others or (call.targets and call.name not in operations.ADDING):
            return Stage.ALONE
        if any(other in origin.inputs for other in others):
            return Stage.USED
        if call.name in operations.ADDING and all(tensor.numel() == 1 for tensor in call.inputs):
            return Stage.TERM
        if call.compares:
            return Stage.TARGET
        if call.name in operations.ADDING:
            is_stand_in = origin.kind == "variable-cut" and (call.targets or call.name in ("cat", "stack"))
            return Stage.ALONE if is_stand_in else Stage.JOINED
        return Stage.WEIGHT if call.name in operations.SCALING and not all(map(_is_weight, others)) else Stage.USED


def _passes(call: Call, origin: Origin) -> bool:
    if origin.kind == "quotient":
        return call.name in operations.KEEPS_FRACTION
    if origin.kind == "overflow":
        return call.name in operations.KEEPS_FRACTION or call.name in operations.SCALING
    if call.name in operations.DETACHING or call.name.endswith("_like") or call.name.startswith("new_"):
        return False
    return torch.is_grad_enabled()


def _is_weight(tensor: Tensor) -> bool:
    return tensor.is_leaf or (tensor._base is not None and tensor._base.is_leaf)


def _applies_weights(call: Call, operands: list[Tensor]) -> bool:
    return _is_layer(call) and any(map(_is_weight, operands))


def _is_layer(call: Call) -> bool:
    return not call.compares and any(layer in call.name for layer in operations.LAYERS)
