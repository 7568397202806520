"""What every check of gradient health is told, and what they share."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..observe.passes import Pass
from ..observe.state import parameters_of
from ..observe.tensors import ByIdentity
from ..reference.call import Call
from ..reference.faults import Choices
from ..reference.run import Reference
from ..sites import Site


class Context:
    def __init__(self, plan: dict[str, str], reference: Reference) -> None:
        self.plan = plan
        self.sites, self.faults, self.memory = reference.sites, reference.faults, reference.memory
        self.optimizers: dict[int, tuple[Any, Site]] = {}  # each with where it was built
        self.stepped: set[int] = set()
        self.fed: ByIdentity[bool] = ByIdentity()  # the leaves that a gradient has reached
        self.explained: ByIdentity[bool] = ByIdentity()  # idle parameters that have a fault of their own
        self.passes = 0
        self.was_finite = True  # the latest pass

    def owned(self, *, stepped: bool = False) -> set[int]:
        found = (optimizer for key, (optimizer, _) in self.optimizers.items() if not stepped or key in self.stepped)
        return {id(parameter) for optimizer in found for parameter in parameters_of(optimizer)}

    def excuses(self, kind: str, site: Site) -> bool:
        return bool(self.plan) and key_of(kind, site) in self.plan


class Check:
    """Every method runs unobserved. `nodes` are those of the pass's graph, and `leaves` what it gives gradients to."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def before_call(self, call: Call) -> None: ...
    def after_call(self, call: Call, result: Any) -> None: ...
    def before_pass(self, request: Pass, nodes: list[Any], leaves: list[Tensor]) -> None: ...
    def after_pass(self, request: Pass, leaves: list[Tensor]) -> None: ...
    def before_update(self, optimizer: Any, site: Site) -> None: ...
    def after_step(self, optimizer: Any) -> None: ...
    def finish(self) -> None: ...


def key_of(kind: str, site: Site) -> str:
    return f"{kind}:{site.key}"


def choice(reading: str, kind: str, site: Site, action: str = "excuse") -> Choices:
    return {reading: [{key_of(kind, site): action}]}


def is_dense(tensor: Tensor) -> bool:
    """Whether its numbers can be looked at without running a subclass's code."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided
    return is_plain and tensor.is_floating_point() and not tensor.is_nested and not tensor.is_meta


def size_of(tensor: Tensor | None) -> float:
    """Zero only for a tensor of zeros, and the same only for one that has not changed."""
    if tensor is None:
        return 0.0
    if tensor.is_sparse:
        tensor = tensor.coalesce().values()
    return float(tensor.detach().abs().sum(dtype=torch.float32)) if is_dense(tensor) else math.nan


def is_finite(tensor: Tensor | None) -> bool:
    if tensor is None or not is_dense(tensor):
        return True
    try:
        return math.isfinite(float(tensor.detach().sum())) or bool(tensor.isfinite().all())
    except RuntimeError:  # a batch of gradients, which has no values of its own
        return True
