"""Backward passes that run into an old graph: one that was freed, or whose weights have since been stepped."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from enum import Enum, auto

from codemods.analysis.facts.guards import Guard, possible
from codemods.analysis.facts.trace import Backward, Event, Loop, Marker, Op, Operand, Trace, Update
from codemods.analysis.queries import graph, likely, paths
from codemods.analysis.queries.graph import Change, Walk
from codemods.findings import Effect

_MOST_DOUBTED = 4  # stale operations that are tried for a sure route


class Cause(Enum):
    SHARED_FORWARD = auto()  # computed before a loop, backpropagated in each pass
    CARRIED_STATE = auto()  # computed in one pass, backpropagated in the next
    SECOND_BACKWARD = auto()
    EARLY_STEP = auto()


@dataclass(frozen=True)
class StaleNode:
    """An operation that a backward pass reaches after its buffers were freed or its weights were stepped."""

    op: Op
    first: Backward | None  # an earlier pass through it
    change: Change | None  # a step since it ran
    freed: bool
    spoiled: bool  # it saved a weight that the step overwrote

    @property
    def raises(self) -> bool:
        return self.freed or self.spoiled


@dataclass
class BoundaryEdge:
    """An edge from the new part of a graph into the old."""

    consumer: Op | None
    operand: Operand
    below: Walk


@dataclass
class Reuse:
    cause: Cause
    second: Backward
    stale_nodes: list[StaleNode]
    loop: Loop | None = None
    edges: tuple[BoundaryEdge, ...] = ()
    fresh: Walk | None = None  # the new part
    assumed: bool = False  # the old part is not known to have a graph
    proven: bool = True  # it has one, or the loss could have none

    @property
    def raises(self) -> bool:
        return any(old.raises for old in self.stale_nodes)

    @property
    def effect(self) -> Effect:
        """What mending it does to the program."""
        return Effect.REPAIRS if self.raises else Effect.CORRECTS

    @property
    def first(self) -> Backward | None:
        return next((old.first for old in self.stale_nodes if old.first), None)


def doubt_of(trace: Trace, reuse: Reuse, edge: BoundaryEdge | None = None) -> paths.Doubt | None:
    """Why no run may take the route to the old graph, through this edge if one is given."""
    second, follows = reuse.second, graph.perhaps_recorded if reuse.assumed else graph.recorded
    through: list[Event | Guard] = []
    if edge is not None:
        through = [edge.operand.guard, paths.needed_for(second, edge.consumer, 0, follows) if edge.consumer else 0]
    doubts = []
    for old in [old for old in reuse.stale_nodes if edge is None or old.op in edge.below.reached][:_MOST_DOUBTED]:
        needed = paths.needed_for(second, old.op, old.first.guard if old.first else 0, follows)
        before = paths.needed_for(old.first, old.op, needed, follows) if old.first else 0
        step = [old.change.event] if old.change and not old.freed else []
        renewed = paths.recomputed_unseen(trace, old.op, second)
        doubts.append(renewed or paths.doubt(trace, second, old.op, needed, before, *step, *through))
        if doubts[-1] is None:
            return None
    return doubts[0] if doubts else None


def reuses(trace: Trace) -> list[Reuse]:
    return _reuses(trace, trace.derived(graph.backward_walks), graph.recorded)


def likely_reuses(trace: Trace) -> list[Reuse]:
    """Those that need a graph to pass through code that is not read."""
    sure = trace.derived(graph.backward_walks)
    if not any(run.meets_unknown for event, run in sure.items() if not event.assumed) or trace.derived(reuses):
        return []
    found = _reuses(trace, trace.derived(likely.walks), likely.follows(trace))
    found = [reuse for reuse in found if reuse.raises and not _may_be_cut(reuse) and not _may_be_apart(trace, reuse)]
    return [replace(reuse, assumed=True, proven=False) for reuse in found]


def _may_be_apart(trace: Trace, reuse: Reuse) -> bool:
    """Whether two losses meet only through one of several results of an unread function, which may be positions."""
    if reuse.cause is not Cause.SECOND_BACKWARD or reuse.first is None:
        return False

    def follows(op: Op | None, operand: Operand) -> bool:
        made, whole = operand.node, operand.tensor.holder
        is_one_of_several = made is not None and made.result is whole and made.name == "call" and not made.calls_object
        return not is_one_of_several and likely.follows(trace)(op, operand)

    first, second = (graph.walk(event.roots, event.guard, follows).reached for event in (reuse.first, reuse.second))
    return not any(old.op in first and old.op in second for old in reuse.stale_nodes)


def _may_be_cut(reuse: Reuse) -> bool:
    """Whether the loop has `state = f(state)`, with an `f` that is not read, which is how a state is detached."""
    for op in reuse.fresh.reached if reuse.fresh and reuse.cause is Cause.CARRIED_STATE else ():
        if op.name == "call" and not op.calls_object and op.site.frame is reuse.second.site.frame:
            match op.site.statement:
                case ast.Assign([target], ast.Call(_, [given], [])) if ast.unparse(target) == ast.unparse(given):
                    return True
    return False


def _reuses(trace: Trace, walks: dict[Backward, Walk], follows: graph.Follows) -> list[Reuse]:
    found: list[Reuse] = []
    earlier: dict[Op, list[tuple[Backward, list[Guard]]]] = {}
    for event, run in walks.items():
        if event.assumed:
            continue
        stale_nodes = [old for op in run.reached if (old := _stale_node(trace, op, run, event, earlier.get(op, [])))]
        if stale_nodes and len(found) < 64:
            found += _explain(
                trace, event, sorted(stale_nodes, key=lambda old: (not old.raises, -old.op.time)), follows
            )
        for op, routes in run.reached.items():
            earlier[op] = [*earlier.get(op, [])[-3:], (event, routes)]
    return found


def _stale_node(
    trace: Trace, op: Op, run: Walk, event: Backward, earlier: list[tuple[Backward, list[Guard]]]
) -> StaleNode | None:
    if op.name == Marker.LEAF or graph.is_view(op):
        return None
    before = [first for first, routes in reversed(earlier) if any(run.reaches(op, route) for route in routes)]
    freer = next((first for first in before if first.retains is False), None) if op.frees_buffers else None
    weights = {o.tensor.root for o in op.operands if o.tensor.root.leaf and o.graph}
    saved = {kept.tensor.root for kept in op.saved if kept.certain}
    if op.name == "module" and any(o.graph for o in op.operands if o.tensor.root not in weights):
        saved = weights  # whatever its layers are, the gradient of its input needs their weights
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
    return StaleNode(op, first, spoiler or (steps[0] if steps else None), freer is not None, spoiler is not None)


def _explain(trace: Trace, second: Backward, stale_nodes: list[StaleNode], follows: graph.Follows) -> list[Reuse]:
    loops = {old.op: _loop_of(old, second) for old in stale_nodes}
    direct = [old for old in stale_nodes if loops[old.op] is None and old.raises]
    if direct:
        early = [old for old in direct if old.spoiled]
        return [Reuse(Cause.EARLY_STEP if early else Cause.SECOND_BACKWARD, second, early or direct)]
    loop = next((loop for loop in loops.values() if loop is not None), None)
    if loop is None:
        return []
    now = graph.pass_of(second, loop)

    def is_old(op: Op) -> bool:
        return graph.pass_of(op, loop) != now

    fresh = graph.walk(second.roots, second.guard, follows, is_old)
    groups: dict[Cause, list[BoundaryEdge]] = {}
    below: dict[Op, Walk] = {}
    for consumer, operand in fresh.edges:
        node = operand.node
        if node is not None and node in fresh.reached and is_old(node):
            if node not in below:
                below[node] = graph.walk([operand], fresh.reached[node][0], follows)
            if loops.keys() & below[node].reached.keys():
                cause = Cause.SHARED_FORWARD if graph.pass_of(node, loop) is None else Cause.CARRIED_STATE
                groups.setdefault(cause, []).append(BoundaryEdge(consumer, operand, below[node]))
    found = []
    for cause, edges in groups.items():
        own = [old for old in stale_nodes if any(old.op in edge.below.reached for edge in edges)]
        found.append(Reuse(cause, second, own, loop, tuple(edges), fresh))
    return found


def _loop_of(old: StaleNode, second: Backward) -> Loop | None:
    """The loop whose repetition makes the node stale, if one does."""
    if old.first is None:
        return graph.repeating_loop(old.op, second)
    loop = graph.repeating_loop(old.first, second)
    if loop is None:
        return graph.repeating_loop(old.op, second) if graph.repeating_loop(old.op, old.first) is None else None
    roots = [root.node for root in second.roots if root.node is not None]
    ready_made = all(graph.pass_of(root, loop) is None for root in roots)
    several_losses = ready_made and set(roots) != {root.node for root in old.first.roots}
    return None if several_losses or not possible(old.first.guard | second.guard) else loop


def suspected_reuses(trace: Trace) -> list[Reuse]:
    """Where no graph is known. `backward()` needs one, so if nothing in the loop could give it, the old value does."""
    found = []
    for first, second in zip(trace.backwards, trace.backwards[1:], strict=False):
        loop = graph.repeating_loop(first, second)
        unknown = second.roots and all(root.graph is None for root in second.roots)
        if loop and unknown and first.site.node is second.site.node and (reuse := _suspect(trace, first, second, loop)):
            found.append(reuse)
    return found


def _computes(op: Op | None, operand: Operand) -> bool:
    """An edge through a known operation or a called object. What any other unknown call gives is taken for data."""
    node = operand.node
    if op is not None and operand.parameter in (op.traits.index, op.traits.mask) and not operand.graph:
        return False  # class numbers, positions and masks
    return graph.perhaps_recorded(op, operand) and (node is None or node.is_modelled or node.calls_object)


def _suspect(trace: Trace, first: Backward, second: Backward, loop: Loop) -> Reuse | None:
    def is_old(op: Op) -> bool:
        return graph.pass_of(op, loop) is None

    earlier = graph.walk(first.roots, first.guard | second.guard, _computes)
    fresh = graph.walk(second.roots, second.guard, _computes, is_old)
    steps = any(first.time < step.time < second.time for step in trace.steps)
    wanted = None  # only what lies between the loss and the given inputs is run, and freed
    if second.inputs is not None and all(operand.node for operand in second.inputs):
        wanted = graph.downstream((operand.node for operand in second.inputs if operand.node), lambda *_: True)
    edges = []
    for consumer, operand in fresh.edges:
        if operand.node is not None and is_old(operand.node) and operand.node in earlier.reached:
            below = graph.walk([operand], second.guard, _computes)
            if any((op.calls_object or op.traits.saves) and (wanted is None or op in wanted) for op in below.reached):
                edges.append(BoundaryEdge(consumer, operand, below))
    if not edges or (first.retains is not False and not steps):
        return None
    stale_nodes = [StaleNode(c.operand.node, first, None, True, False) for c in edges if c.operand.node is not None]
    proven = len({c.operand.node for c in edges}) == 1 and not _has_other_source(fresh, edges[0], loop)
    if not proven and not any(op.calls_object for c in edges for op in c.below.reached):
        return None  # arithmetic on unknown values is most often the preparation of data
    return Reuse(Cause.SHARED_FORWARD, second, stale_nodes, loop, tuple(edges), fresh, assumed=True, proven=proven)


def _has_other_source(fresh: Walk, edge: BoundaryEdge, loop: Loop) -> bool:
    """Whether anything in the loop but the old value could give the loss its graph. A loss's target does not."""
    from_old = graph.downstream([edge.operand.node] if edge.operand.node else [], graph.perhaps_recorded)
    for op in (op for op in fresh.reached if op in from_old and graph.pass_of(op, loop) is not None):
        rest = graph.downstream([op], graph.perhaps_recorded) & fresh.reached.keys() - {op}
        is_loss = op.calls_object and len(op.operands) == 2 and all(u.traits.linear for u in rest)
        if not op.is_modelled and not is_loss:
            return True
        others = [o for o in op.operands if o.node not in from_old and o.graph is not False]
        is_target = is_loss or (op.traits.compares)
        if any(not is_target or o is op.operands[0] or (o.node and o.node.calls_object) for o in others):
            return True
    return False
