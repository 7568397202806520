"""Passes what the program does to every check."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ..failures import optional, own_work
from ..observe.modes import unobserved
from ..observe.passes import Pass
from ..observe.registry import Registry
from ..observe.state import parameters_of
from ..observe.tensors import gradient_of, is_accumulator, nodes_under, unseen
from ..reference.call import Call
from ..reference.run import Reference
from ..sites import Site
from .check import Check, Context
from .cuts import Cuts
from .finite import Finiteness
from .idle import Idleness
from .layers import Layers
from .order import Order
from .recording import Checkpoints, Totals, copy_inference_tensors


class Health:
    def __init__(self, plan: dict[str, str], reference: Reference, registry: Registry) -> None:
        self._context = context = Context(plan, reference)
        finite, cuts, layers = Finiteness(context), Cuts(context), Layers(context)
        self._finite = finite
        self._order = Order(context, finite.report)
        self._of_calls: list[Check] = [finite, cuts, Checkpoints(context), Totals(context)]
        self._checks = [*self._of_calls, self._order, layers, Idleness(context, registry, layers, cuts)]
        self._step: Site | None = None
        with optional("watching assignments on modules"):
            layers.install()
        with optional("watching gradients being cleared and clipped"):
            self._order.install()

    def before_call(self, call: Call) -> None:
        for check in self._of_calls:
            check.before_call(call)

    def after_call(self, call: Call, result: Any) -> None:
        for check in self._of_calls:
            check.after_call(call, result)

    def recover(self, call: Call) -> Callable[[], None] | None:
        return copy_inference_tensors(self._context, call)

    @contextlib.contextmanager
    def during(self, request: Pass) -> Iterator[None]:
        leaves: list[Any] = []
        self._before_pass(request, leaves)
        try:
            yield
        finally:
            self._after_pass(request, leaves)

    @own_work
    def _before_pass(self, request: Pass, leaves: list[Any]) -> None:
        with unseen():
            nodes = nodes_under(root.grad_fn for root in request.roots)
            leaves += request.inputs or [node.variable for node in nodes if is_accumulator(node)]
            for check in self._checks:
                check.before_pass(request, nodes, leaves)

    @own_work
    def _after_pass(self, request: Pass, leaves: list[Any]) -> None:
        self._context.passes += 1
        with unseen():
            for leaf in leaves:
                self._context.fed[leaf] = True
            for check in self._checks:
                check.after_pass(request, leaves)

    @own_work
    def on_optimizer(self, optimizer: Any) -> None:
        if id(optimizer) not in self._context.optimizers:
            self._context.optimizers[id(optimizer)] = (optimizer, self._context.sites.here("optimizer"))
            self._finite.resume()

    @own_work
    def before_step(self, optimizer: Any) -> None:
        self.on_optimizer(optimizer)
        self._step = self._context.sites.here("step")

    @own_work
    def before_update(self, optimizer: Any) -> None:
        """The optimizer is about to read the gradients, which with a closure is not at the start of its step."""
        assert self._step is not None
        self._context.stepped.add(id(optimizer))
        with unseen():
            for parameter in parameters_of(optimizer):  # a reentrant checkpoint hides its layers from the graph
                if gradient_of(parameter) is not None:
                    self._context.fed[parameter] = True
            for check in self._checks:
                check.before_update(optimizer, self._step)

    @own_work
    def after_step(self, optimizer: Any) -> None:
        with unseen():
            for check in self._checks:
                check.after_step(optimizer)

    def on_read(self) -> None:
        self._order.on_read()

    @own_work
    def finish(self) -> None:
        with unobserved():
            for check in self._checks:
                check.finish()
