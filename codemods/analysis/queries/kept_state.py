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
        if found and not callers.resets(holder.cls, name, twice.called) and callers.uses != {Use.WITHOUT_GRADIENTS}:
            yield found


def _keeps_any(trace: Trace) -> bool:
    """Whether the one call that has run both reads an attribute, and leaves a graph in one."""
    assert trace.top is not None
    for op in trace.ops:
        tensor = op.result
        if tensor is None or op.name == Marker.LEAF or op.site.within(trace.top) is None:
            continue
        held = [one for one in tensor.lineage() for m in one.mentions if isinstance(m.container, Instance)]
        is_member = op.in_place and any(isinstance(m.site.node, ast.Attribute) for m in tensor.owner.mentions)
        if (held or is_member) and likely.is_in_graph(trace, op):
            return True
    return False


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
                doubt = paths.doubt(twice, made, use, operand.guard, run.reached[made][0] if run.reached[made] else 0)
                reads = (m.site for m in operand.tensor.mentions if not m.stored)
                read_back = any(isinstance(at.node, ast.Attribute) and _is_in(first, at) for at in reads)
                alone = not read_back and all(m.direct for m in operand.tensor.mentions if m.container is place[0])
                return KeptGraph(place[1], site, made, use, run is loss, alone, doubt)
    return None


def _stored_at(tensor: Tensor, place: tuple[Instance, str], before: int) -> Site | None:
    stores = (m for m in reversed(tensor.mentions) if m.stored and m.container is place[0] and m.time < before)
    return next((m.site for m in stores if getattr(m.site.node, "attr", None) == place[1]), None)
