"""Calls that drop a graph: was that an accident, or does the program rely on it?"""

from __future__ import annotations

from dataclasses import dataclass

from codemods.analysis.facts.trace import Backward, Marker, Op, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import graph


@dataclass(frozen=True)
class UnintendedDetach:
    backward: Backward
    raises: bool
    reason: str


def passes_through(trace: Trace, cut: Op) -> list[Backward]:
    """The backward passes that would run through the cut, had it kept its graph."""
    intended = trace.derived(graph.intended_walks)
    return [event for event, run in intended.items() if event.time > cut.time and cut in run.reached]


def crash(trace: Trace, cut: Op) -> UnintendedDetach | None:
    for event in passes_through(trace, cut):
        if not event.assumed and event.roots and all(root.graph is False for root in event.roots):
            return UnintendedDetach(event, True, "nothing in this loss has a graph, so backward raises")
        if event.returns_gradients and _hides_an_input(trace, cut, event):
            return UnintendedDetach(event, True, "this reaches one of its inputs by no other way, and so raises")
    return None


def _hides_an_input(trace: Trace, cut: Op, event: Backward) -> bool:
    run = trace.derived(graph.possible_walks)[event]
    if run.meets_unknown or event.allows_unused or not trace.complete:
        return False
    return bool(({o.tensor for o in event.inputs or () if o.graph} & leaves_above(cut)) - run.leaves)


def leaves_above(cut: Op) -> set[Tensor]:
    return graph.walk(cut.operands, cut.guard).leaves


def blocks_all_gradient(trace: Trace, cut: Op) -> UnintendedDetach | None:
    """Finds leaves that are meant to learn, and that get no gradient at all because of this cut."""
    events = [event for event in passes_through(trace, cut) if not event.assumed]
    if not events or not trace.complete:
        return None
    fed = set().union(*(run.leaves for run in trace.derived(graph.possible_walks).values()))
    stepped = set().union(*(change.leaves for change in trace.derived(graph.changes)))
    for leaf in leaves_above(cut) - fed:
        if leaf in stepped or (not stepped and graph.gradient_is_read(trace, leaf)):
            return UnintendedDetach(events[0], False, "parameters that it was computed from never get a gradient")
    return None


def _joints(trace: Trace, cut: Op, event: Backward) -> tuple[set[Op], list[Op]]:
    """What a loss computes from the cut, and the operations of those in which it meets a value that has a graph."""
    after = graph.downstream([cut], graph.differentiable) & trace.derived(graph.intended_walks)[event].reached.keys()
    mixed = (op for op in after - {cut} if op.graph is not False)
    return after - {cut}, [op for op in mixed if any(o.node in after and o.graph is False for o in op.operands)]


def constant_term(trace: Trace, cut: Op) -> UnintendedDetach | None:
    """Finds a loss to which the cut value is only added. Without a graph such a term has no purpose."""
    for event in passes_through(trace, cut):
        after, joints = _joints(trace, cut, event)
        mixed = [op for op in after if op.graph is not False]
        if event.assumed or not mixed or not all(op.traits.linear for op in mixed):
            continue
        products = [op for op in mixed if op.traits.scales and sum(bool(o.graph) for o in op.operands) > 1]
        if all(op.traits.additive for op in joints) and not products:
            return UnintendedDetach(event, False, "it adds only a constant to this loss, and so trains nothing")
    return None


def term_of_equation(trace: Trace, derivative: Backward) -> UnintendedDetach | None:
    """A network's derivative by its input that a loss sums with other terms of it, as in a differential equation."""
    trained, cut = trace.derived(graph.trained), derivative.op
    weights = graph.walk(derivative.roots, derivative.guard).leaves & trained
    if cut is None or any(o.tensor.root in trained or not o.tensor.root.leaf for o in derivative.inputs or ()):
        return None

    def makes_term(op: Op) -> bool:
        others = [operand for operand in op.operands if operand.graph]
        is_factor = op.traits.scales and all(o.tensor.rank != 0 for o in others)  # a scalar would be a loss's weight
        is_summed = op.traits.additive or (is_factor and any(user.traits.additive for user in op.consumers))
        return is_summed and bool(others) and all(graph.walk([other]).leaves & weights for other in others)

    for event in passes_through(trace, cut):
        after, joints = _joints(trace, cut, event)
        is_input = any(o.tensor.root in trained for op in after if op.layer for o in op.operands)  # as in an attack
        is_size = any(op.traits.magnitude and op.graph is False for op in after)  # as in a weighting
        if joints and not (event.returns_gradients or is_input or is_size) and all(map(makes_term, joints)):
            return UnintendedDetach(event, False, "this loss sets it against the network that it is a derivative of")
    return None


def reliance(trace: Trace, cut: Op) -> str | None:
    """Why the program needs the cut, if it does."""
    after = graph.downstream([cut], graph.differentiable)
    own = [
        op.result
        for op in after
        if op.result is not None and (op is cut or graph.is_reshaping(op) or op.name == Marker.LEAF)
    ]
    for tensor in own:
        if graph.gradient_is_read(trace, tensor) or any(
            op.name in ("requires_grad", Marker.OPTIMISE) for op in tensor.users
        ):
            return "the copy is a leaf of its own"
    if any(user.name == "numpy" for op in after for user in op.consumers if op.graph is False):
        return "it is converted to NumPy"
    sources = {operand.node for operand in cut.operands if operand.node is not None}
    attached = (
        graph.downstream(sources, lambda op, operand: op is not cut and graph.differentiable(op, operand)) - after
    )
    for op in after:
        if op.traits.compares and not op.in_place:
            if any(o.parameter == "target" and o.node in after for o in op.operands):
                return "it serves as a target"
            if any(o.node in sources or (o.node in attached and _is_distance(op)) for o in op.operands):
                return "it is compared with its own source"
    return _second_pass(trace, cut)


def acts_as_constant(trace: Trace, cut: Op) -> str | None:
    """Why the cut looks intended: its value is a target for, or a weight of, another value that has a graph."""
    after = graph.downstream([cut], graph.differentiable)
    runs = [trace.derived(graph.intended_walks)[event].reached for event in passes_through(trace, cut)]
    for op in after:
        others = [o for o in op.operands if o.node is not None and o.node not in after and o.graph is not False]
        if op.in_place or op.row is None or not any(o.node and o.node.name != Marker.LEAF for o in others):
            continue
        if op.row.compares and _is_distance(op):
            return "it serves as a target"
        rest = [user for user in graph.downstream([op], graph.differentiable) if any(user in run for run in runs)]
        if (
            op.name == "mul"
            and any(u.result and u.result.rank == 0 for u in rest)
            and all(u.traits.linear for u in rest)
        ):
            return "it weights the loss"
    return None


def cancels_its_source(cut: Op) -> bool:
    """Whether it is added to its own source, as in a straight-through estimator, or subtracted as a baseline."""
    above = graph.walk(cut.operands, cut.guard).reached
    for op in graph.downstream([cut], lambda op, operand: operand.graph is False and graph.differentiable(op, operand)):
        attached = [operand for operand in op.operands if operand.graph]
        if (
            op is not cut
            and attached
            and (op.name == "sub" or any(o.node in above for o in attached if o.node and o.node.name != Marker.LEAF))
        ):
            return True
    return False


def _is_distance(op: Op) -> bool:
    """Whether it is a loss function, or a difference that is then squared or made absolute."""
    return not op.traits.additive or any(u.traits.magnitude or u.name in ("pow", "square") for u in op.consumers)


def _second_pass(trace: Trace, cut: Op) -> str | None:
    events = passes_through(trace, cut)
    if not events:
        return None
    above = {op for op in graph.walk(cut.operands, cut.guard).reached if op.frees_buffers}
    others = [
        e for e, run in trace.derived(graph.backward_walks).items() if e not in events and above & run.reached.keys()
    ]
    if above and len([event for event in (*events, *others) if not event.assumed and not event.creates_graph]) > 1:
        return "its source's graph would be backpropagated twice"
    return None


def could_learn(trace: Trace, event: Backward, accident: UnintendedDetach) -> bool:
    """Whether a graph on this gradient would train anything. One taken before the loop is a fixed target."""
    later = accident.backward
    reached = trace.derived(graph.intended_walks)[later].reached
    if not event.iterations and any(other.op in reached and other.iterations for other in trace.backwards):
        return False
    trained = trace.derived(graph.trained)
    known = trained and graph.knows_all_training(trace) and not later.returns_gradients
    whole = graph.walk(event.roots, event.guard, graph.perhaps_recorded)
    return not known or whole.meets_unknown or bool(whole.leaves & trained)
