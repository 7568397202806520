"""Faults of a training step whose other half, the optimizer's parameters or the caller's backward, is not in view."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from codemods.analysis.facts.guards import possible
from codemods.analysis.facts.trace import Backward, Marker, Op, Trace, Update
from codemods.analysis.facts.values import Value
from codemods.analysis.queries import graph, likely


class Shared(NamedTuple):
    earlier: Backward
    later: Backward
    op: Op  # both passes need it


def inner_backwards(trace: Trace) -> Iterator[Shared]:
    """A `forward` backpropagates a loss of its own, and returns a value whose graph that frees.

    One that returns that loss, or reads gradients, is a whole training step or an explanation, and no layer.
    """
    inner = [event for event in trace.backwards if not event.assumed and not event.returns_gradients]
    if not inner or not likely.is_forward(trace) or trace.named(Marker.READ_GRAD):
        return
    walks = trace.derived(likely.walks)
    for event in inner:
        is_reported = any(root.tensor.owner.returned or root.tensor.users for root in event.roots)
        for later in (one for one in trace.backwards if one.assumed and event.retains is False and not is_reported):
            shared = (op for op in walks[event].reached if walks[later].reaches(op, event.guard))
            if op := next((op for op in shared if likely.frees_buffers(trace, op)), None):
                yield Shared(event, later, op)
                break


def early_steps(trace: Trace) -> Iterator[tuple[Update, Shared]]:
    """An unknown optimizer steps what the last pass reached. A later pass needs an earlier call of all that it did."""
    passes = [event for event in trace.backwards if not event.assumed and not event.returns_gradients]
    for step in trace.steps if len(passes) > 1 else ():
        before = [one for one in passes if one.time < step.time and one.iterations == step.iterations]
        if step.optimizer.complete or step.optimizer.leaves or not before or step.expression is None:
            continue
        owned = _sources(trace, before[-1], step.time, spare_loss=True)
        models = [source for source, op in owned.items() if op.calls_object]
        for later in passes if models else ():
            if later.time > step.time and later.iterations == step.iterations and possible(later.guard | step.guard):
                needed = _sources(trace, later, step.time, spare_loss=False)
                if owned.keys() <= needed.keys():
                    yield step, Shared(before[-1], later, needed[models[0]])
                    break


def _sources(trace: Trace, event: Backward, until: int, *, spare_loss: bool) -> dict[Value | Op, Op]:
    """What may hold the parameters that a pass reaches, each with an operation that used it before `until`."""
    found: dict[Value | Op, Op] = {}
    for op in trace.derived(graph.possible_walks)[event].reached:
        if op.time > until or op.graph is False:
            continue
        is_loss = len(op.operands) == 2 and all(root.node is op for root in event.roots)
        if op.calls_object and not (spare_loss and is_loss):
            found.setdefault(op.arguments["callee"].value if "callee" in op.arguments else op, op)
        for operand in op.operands if op.name != Marker.LEAF else ():
            root = operand.tensor.root
            if operand.graph is not False and (root.leaf or (operand.node is None and root.role is None)):
                found.setdefault(root, op)
    return found
