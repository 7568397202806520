"""Backward passes that run into an old graph: one that was freed, or whose weights have since been stepped."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from codemods.analysis.facts.guards import Guard, possible
from codemods.analysis.facts.trace import Backward, Loop, Op, Operand, Trace, Update
from codemods.analysis.queries import graph
from codemods.analysis.queries.graph import Change, Walk
from codemods.findings import Effect


class Cause(Enum):
    SHARED_FORWARD = auto()  # computed before a loop, backpropagated in each pass
    CARRIED_STATE = auto()  # computed in one pass, backpropagated in the next
    SECOND_BACKWARD = auto()
    EARLY_STEP = auto()


@dataclass(frozen=True)
class Clash:
    op: Op
    first: Backward | None  # an earlier pass through it
    change: Change | None  # a step since it ran
    freed: bool
    spoiled: bool  # it saved a weight that the step overwrote

    @property
    def raises(self) -> bool:
        return self.freed or self.spoiled


@dataclass
class Crossing:
    """An edge from the new part of a graph into the old."""

    consumer: Op | None
    operand: Operand
    below: Walk


@dataclass
class Reuse:
    cause: Cause
    second: Backward
    clashes: list[Clash]
    loop: Loop | None = None
    crossings: tuple[Crossing, ...] = ()
    fresh: Walk | None = None  # the new part
    assumed: bool = False  # the old part is not known to have a graph
    proven: bool = True  # it has one, or the loss could have none

    @property
    def raises(self) -> bool:
        return any(clash.raises for clash in self.clashes)

    @property
    def effect(self) -> Effect:
        """What mending it does to the program."""
        return Effect.REPAIRS if self.raises else Effect.CORRECTS

    @property
    def first(self) -> Backward | None:
        return next((clash.first for clash in self.clashes if clash.first), None)


def reuses(trace: Trace) -> list[Reuse]:
    found: list[Reuse] = []
    earlier: dict[Op, list[tuple[Backward, list[Guard]]]] = {}
    for event, run in trace.derived(graph.passes).items():
        if event.assumed:
            continue
        clashes = [clash for op in run.reached if (clash := _clash(trace, op, run, event, earlier.get(op, [])))]
        if clashes and len(found) < 64:
            found += _explain(trace, event, sorted(clashes, key=lambda clash: (not clash.raises, -clash.op.time)))
        for op, routes in run.reached.items():
            earlier[op] = [*earlier.get(op, [])[-3:], (event, routes)]
    return found


def _clash(
    trace: Trace, op: Op, run: Walk, event: Backward, earlier: list[tuple[Backward, list[Guard]]]
) -> Clash | None:
    if op.name == "leaf" or graph.is_view(op):
        return None
    before = [first for first, routes in reversed(earlier) if any(run.reaches(op, route) for route in routes)]
    freer = next((first for first in before if first.retains is False), None) if op.holds else None
    weights = {o.tensor.root for o in op.operands if o.tensor.root.leaf and o.graph}
    saved = {kept.tensor.root for kept in op.saved if kept.certain}
    steps = [
        change
        for change in (graph.changes_between(trace, op.time, event) if weights else ())
        if change.leaves & weights and run.reaches(op, change.event.guard)
    ]
    spoiler = next((change for change in steps if change.leaves & saved and change.tracked), None)
    if spoiler is not None and not isinstance(spoiler.event, Update) and not before:
        spoiler = None  # a write by hand before the first pass is a plain write to a saved tensor
    stale = bool(steps and before and graph.repeating_loop(before[0], event))
    if freer is None and spoiler is None and not stale:
        return None
    first = freer or (before[0] if before else None)
    return Clash(op, first, spoiler or (steps[0] if steps else None), freer is not None, spoiler is not None)


def _explain(trace: Trace, second: Backward, clashes: list[Clash]) -> list[Reuse]:
    loops = {clash.op: _loop_of(clash, second) for clash in clashes}
    direct = [clash for clash in clashes if loops[clash.op] is None and clash.raises]
    if direct:
        early = [clash for clash in direct if clash.spoiled]
        return [Reuse(Cause.EARLY_STEP if early else Cause.SECOND_BACKWARD, second, early or direct)]
    loop = next((loop for loop in loops.values() if loop is not None), None)
    if loop is None:
        return []
    now = graph.pass_of(second, loop)

    def is_old(op: Op) -> bool:
        return graph.pass_of(op, loop) != now

    fresh = graph.walk(second.roots, second.guard, stops=is_old)
    groups: dict[Cause, list[Crossing]] = {}
    below: dict[Op, Walk] = {}
    for consumer, operand in fresh.edges:
        node = operand.node
        if node is not None and node in fresh.reached and is_old(node):
            if node not in below:
                below[node] = graph.walk([operand], fresh.reached[node][0])
            if loops.keys() & below[node].reached.keys():
                cause = Cause.SHARED_FORWARD if graph.pass_of(node, loop) is None else Cause.CARRIED_STATE
                groups.setdefault(cause, []).append(Crossing(consumer, operand, below[node]))
    found = []
    for cause, crossings in groups.items():
        own = [clash for clash in clashes if any(clash.op in crossing.below.reached for crossing in crossings)]
        found.append(Reuse(cause, second, own, loop, tuple(crossings), fresh))
    return found


def _loop_of(clash: Clash, second: Backward) -> Loop | None:
    """The loop whose repetition causes the clash, if one does."""
    if clash.first is None:
        return graph.repeating_loop(clash.op, second)
    loop = graph.repeating_loop(clash.first, second)
    if loop is None:
        return graph.repeating_loop(clash.op, second) if graph.repeating_loop(clash.op, clash.first) is None else None
    roots = [root.node for root in second.roots if root.node is not None]
    ready_made = all(graph.pass_of(root, loop) is None for root in roots)
    several_losses = ready_made and set(roots) != {root.node for root in clash.first.roots}
    return None if several_losses or not possible(clash.first.guard | second.guard) else loop
