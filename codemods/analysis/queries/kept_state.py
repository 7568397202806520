"""Graphs that a module keeps from one `forward` to the next, where no training loop is in view."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from codemods.analysis.facts.guards import EVALUATING, TRAINING, implies
from codemods.analysis.facts.program import Instance, Site, Use
from codemods.analysis.facts.trace import Marker, Op, Operand, Step, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import graph, likely, paths


@dataclass(frozen=True)
class KeptGraph:
    name: str
    site: Site  # where it is stored, or written
    made: Op
    use: Op | None  # of the next step
    raises: bool  # the next loss runs into it; otherwise the graph only grows
    only_stored: bool  # it is one tensor, which its own step does not read back
    doubt: paths.Doubt | None


def kept_graphs(trace: Trace) -> Iterator[KeptGraph]:
    callers = trace.entry.callers if trace.entry else None
    if callers is None or trace.run_twice is None or not likely.is_forward(trace) or not _keeps_any(trace):
        return
    twice, first, second = trace.run_twice()
    follows = likely.follows(twice)
    loss = graph.walk(second.returned, TRAINING, follows, lambda op: op.time < second.start)
    for (holder, name), operands in first.kept.items():
        old = [one for one in operands if one.node and _is_made_in(first, one.node) and likely.has_graph(twice, one)]
        if not old or holder.cls is None:
            continue
        state = graph.walk(second.kept.get((holder, name), ()), TRAINING, follows, lambda op: op.time < second.start)
        found = _carried(twice, first, (holder, name), old, loss, state)
        if found is None or callers.uses == {Use.WITHOUT_GRADIENTS}:
            continue
        # To give a buffer its values from outside is to load it, and not to end its graph.
        if not callers.resets(holder.cls, name, twice.called, outsiders=found.raises or not found.made.in_place):
            yield found


def _keeps_any(trace: Trace) -> bool:
    """Whether the one call that has run sets an attribute, or writes a graph into one."""
    for event in trace.effects:
        match event.site.node:
            case ast.Attribute() | ast.Call(ast.Attribute(_, "register_buffer") | ast.Name("setattr")):
                return True
    return any(
        likely.is_in_graph(trace, write.op)
        and any(isinstance(mention.site.node, ast.Attribute) for mention in write.target.owner.mentions)
        for write in trace.writes
    )


def _is_made_in(step: Step, op: Op) -> bool:
    return op.name != Marker.LEAF and _is_in(step, op.site)


def _is_in(step: Step, site: Site) -> bool:
    return any(caller is step.site for caller in site.stack())


def _carried(
    twice: Trace, first: Step, place: tuple[Instance, str], old: list[Operand], loss: graph.Walk, state: graph.Walk
) -> KeptGraph | None:
    for run in (loss, state):
        for use, operand in run.edges:
            kept = next((one for one in old if one.node is operand.node), None)
            made = kept and kept.node
            if use is None or made is None or made not in run.reached or _is_made_in(first, use):
                continue
            if run is state and made.name == "setitem":
                continue  # an entry that is filled in once, as a constant that the first batch gives
            below = graph.walk([operand], TRAINING, likely.follows(twice)).reached
            if all(graph.is_view(op) or op.name == Marker.LEAF for op in below) or implies(made.guard, EVALUATING):
                continue
            site = made.site if made.in_place else _stored_at(operand.tensor, place, use.time)
            if site is not None:
                doubt = paths.doubt(twice, made, use, operand.guard)
                reads = (m.site for m in operand.tensor.mentions if not m.stored)
                read_back = any(isinstance(at.node, ast.Attribute) and _is_in(first, at) for at in reads)
                alone = not read_back and all(m.direct for m in operand.tensor.mentions if m.container is place[0])
                return KeptGraph(place[1], site, made, use, run is loss, alone, doubt)
    return None


def _stored_at(tensor: Tensor, place: tuple[Instance, str], before: int) -> Site | None:
    stores = (m for m in reversed(tensor.mentions) if m.stored and m.container is place[0] and m.time < before)
    return next((m.site for m in stores if getattr(m.site.node, "attr", None) == place[1]), None)
