"""Questions about the autograd graph of a trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from codemods.analysis.facts.guards import ALWAYS, Guard, implies, possible
from codemods.analysis.facts.trace import Backward, Event, Loop, Marker, Op, Operand, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.table.schema import Memory

_MOST_ROUTES = 3  # guards kept for one operation
_MOST_VISITS = 400_000  # in all the backward passes of one trace

Follows = Callable[[Op | None, Operand], bool]
_RUN_BY_TORCH = ("forward", "training_step", "__init__")  # with gradients on, whoever else calls them


def recorded(op: Op | None, operand: Operand) -> bool:
    """An edge that the graph is known to have."""
    return operand.graph is True and (op is None or (op.graph is True and op.is_modelled))


def perhaps_recorded(op: Op | None, operand: Operand) -> bool:
    return operand.graph is not False and (op is None or op.graph is not False)


def differentiable(op: Op | None, operand: Operand) -> bool:
    """An edge that the graph would have, were no graph dropped by accident."""
    if op is None or op.detaches:
        return op is None or op.recording
    if op.name == Marker.LEAF:
        return operand.node is not None and operand.node.detaches
    if op.row is not None:
        return op.recording and op.row.differentiable and operand.parameter not in (op.row.index, op.row.mask)
    return op.recording and op.is_modelled and op.name not in (Marker.POSITIONS, "Parameter")


@dataclass
class Walk:
    reached: dict[Op, list[Guard]] = field(default_factory=dict)
    edges: list[tuple[Op | None, Operand]] = field(default_factory=list)  # a root has no operation
    meets_unknown: bool = False  # the graph may go on where it cannot be seen

    @property
    def leaves(self) -> set[Tensor]:
        return {op.result for op in self.reached if op.name == Marker.LEAF and op.result is not None}

    def reaches(self, op: Op, guard: Guard = ALWAYS) -> bool:
        return any(possible(route | guard) for route in self.reached.get(op, ()))


def walk(
    roots: Iterable[Operand],
    guard: Guard = ALWAYS,
    follows: Follows = recorded,
    stops: Callable[[Op], bool] | None = None,
) -> Walk:
    found = Walk()
    pending: list[tuple[Op, Guard]] = []

    def take(op: Op | None, operand: Operand, route: Guard, first: bool) -> None:
        if operand.guard and not possible(route | operand.guard):
            return
        if not follows(op, operand):
            found.meets_unknown |= perhaps_recorded(op, operand)
            return
        if first:
            found.edges.append((op, operand))
        if operand.node is None:
            found.meets_unknown = True
        else:
            pending.append((operand.node, route | operand.guard))

    for root in roots if possible(guard) else ():
        take(None, root, guard, True)
    while pending:
        op, route = pending.pop()
        if op.previous is not None and not implies(route, op.guard):
            pending.append((op.previous, route))
        route |= op.guard
        if not possible(route):
            continue
        routes = found.reached.setdefault(op, [])
        if routes and (len(routes) == _MOST_ROUTES or any(route & known == known for known in routes)):
            continue
        routes.append(route)
        found.meets_unknown |= not op.is_modelled and op.graph is not False
        if stops is None or not stops(op):
            for operand in op.operands:
                take(op, operand, route, len(routes) == 1)
    return found


def restricted(found: Walk, inputs: Iterable[Tensor]) -> Walk:
    """The part of a pass that runs when only these inputs want gradients."""
    wanted = {tensor.root.node if tensor.leaf else tensor.current_node() for tensor in inputs}
    needed: dict[Op, list[Guard]] = {}
    for op in sorted(found.reached, key=lambda op: op.time):
        if any(o.node in needed or o.node in wanted for o in op.operands if o.graph) or (
            op in wanted and op.name == Marker.LEAF
        ):
            needed[op] = found.reached[op]
    return Walk(needed, [edge for edge in found.edges if edge[0] is None or edge[0] in needed], found.meets_unknown)


def backward_walks(trace: Trace) -> dict[Backward, Walk]:
    """What each backward pass is known to run through."""
    found: dict[Backward, Walk] = {}
    visits = 0
    for event in trace.backwards:
        whole = walk(event.roots, event.guard) if visits < _MOST_VISITS else Walk(meets_unknown=True)
        visits += len(whole.reached)
        found[event] = whole if event.inputs is None else restricted(whole, (o.tensor for o in event.inputs))
    return found


def possible_walks(trace: Trace) -> dict[Backward, Walk]:
    return {event: walk(event.roots, event.guard, perhaps_recorded) for event in trace.backwards}


def intended_walks(trace: Trace) -> dict[Backward, Walk]:
    return {event: walk(event.roots, event.guard, differentiable) for event in trace.backwards}


def downstream(start: Iterable[Op], follows: Callable[[Op, Operand], bool]) -> set[Op]:
    """The operations that take their values from these, and these themselves."""
    found = set(start)
    pending = list(found)
    while pending:
        op = pending.pop()
        for consumer in op.consumers:
            if consumer not in found and any(o.node is op and follows(consumer, o) for o in consumer.operands):
                found.add(consumer)
                pending.append(consumer)
    return found


def compared_values(ops: Iterable[Op]) -> dict[Op, list[Guard]]:
    """The operations that feed those of `ops` that take a distance, a difference, a ratio or a product."""
    return walk([operand for op in ops if op.traits.compares or op.traits.scales for operand in op.operands]).reached


def is_view(op: Op) -> bool:
    """Whether its result shares the memory of its input, and so cannot go stale."""
    return not op.in_place and op.result is not None and op.result.parent is not None


def is_reshaping(op: Op) -> bool:
    """Whether it passes its input's values on unchanged."""
    return op.row is not None and not op.in_place and (op.row.memory is not Memory.FRESH or op.name == "clone")


def pass_of(event: Event, loop: Loop) -> int | None:
    return next((position for running, position in event.iterations if running is loop), None)


def repeating_loop(first: Event, second: Event) -> Loop | None:
    """The outermost loop of which the two events lie in different passes."""
    for (loop, position), (other, other_position) in zip(first.iterations, second.iterations, strict=False):
        if loop is not other:
            return None
        if position != other_position:
            return loop
    return None


@dataclass(frozen=True)
class Change:
    """Leaves that are trained: an optimizer's step, or a write by hand."""

    event: Event
    leaves: frozenset[Tensor]
    tracked: bool = True  # autograd notices


def changes(trace: Trace) -> list[Change]:
    owned = {optimizer: frozenset(optimizer.leaves) for optimizer in trace.optimizers}
    found = [Change(step, owned.get(step.optimizer, frozenset())) for step in trace.steps]
    first = trace.backwards[0].time if trace.backwards else 0
    for write in trace.writes:
        leaf = next((tensor for tensor in write.target.lineage() if tensor.leaf and tensor.graph), None)
        if leaf is not None and write.time > first and any(o.node and _is_gradient(o.node) for o in write.sources):
            found.append(Change(write.op, frozenset({leaf}), not write.untracked))
    return sorted(found, key=lambda change: change.event.time)


def _is_gradient(op: Op, depth: int = 8) -> bool:
    if op.name in (Marker.READ_GRAD, "grad"):
        return True
    return depth > 0 and any(o.node is not None and _is_gradient(o.node, depth - 1) for o in op.operands[:3])


def comes_from_gradient(operands: Iterable[Operand]) -> bool:
    return any(operand.node is not None and _is_gradient(operand.node) for operand in operands)


def changes_between(trace: Trace, start: int, end: Event) -> Iterator[Change]:
    for change in trace.derived(changes):
        if start < change.event.time < end.time and possible(change.event.guard | end.guard):
            yield change


def trained(trace: Trace) -> frozenset[Tensor]:
    owned = {leaf for optimizer in trace.optimizers for leaf in optimizer.leaves}
    return frozenset(owned.union(*(change.leaves for change in trace.derived(changes))))


def knows_all_training(trace: Trace) -> bool:
    optimizers = (*trace.optimizers, *(step.optimizer for step in trace.steps))
    return all(optimizer.complete for optimizer in optimizers)


def gradient_is_read(trace: Trace, tensor: Tensor) -> bool:
    asked = (operand.tensor for event in trace.backwards for operand in event.inputs or ())
    return any(op.name == Marker.READ_GRAD for op in tensor.users) or tensor in asked


def records_gradients(trace: Trace) -> bool:
    """Whether gradients are known to be on where the trace starts."""
    if trace.entry is None:
        return not trace.speculative
    real_pass = any(not event.assumed for event in trace.backwards)
    return real_pass or (trace.entry.owner is not None and getattr(trace.entry.node, "name", "") in _RUN_BY_TORCH)
