"""Calls into code that is not read."""

from __future__ import annotations

from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.program import Bound, Function, Instance
from codemods.analysis.facts.trace import Handover
from codemods.analysis.facts.values import Items, Mapping, Sequence, Tensor, Value
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import recorder


def unfollowed(m: Machine, arguments: Arguments, receiver: Value | None = None) -> Tensor:
    """A call into code that is not read, which may keep or change whatever it is given."""
    given = [*([Argument(receiver)] if receiver else []), *arguments.all()]
    for value, _ in given:
        if isinstance(value, Sequence) and value.kind == "list":
            m.heap.store(value.cells, "items", Items(value.items.values, False))
        elif isinstance(value, Mapping):
            value.open = True
        elif isinstance(value, Instance | Function | Bound):
            m.trace.handed_over.append(Handover(m.now(), value))
    return recorder.opaque(m, given)
