"""Values from before a loop that its backward pass would run through, where no graph is known.

`backward()` only runs on a loss that has a graph. If nothing in the loop could give it one, the old value does.
"""

from __future__ import annotations

from codemods.analysis.facts.trace import Backward, Loop, Op, Operand, Trace
from codemods.analysis.queries import graph
from codemods.analysis.queries.graph_reuse import BoundaryEdge, Cause, Reuse, StaleNode


def suspected_reuses(trace: Trace) -> list[Reuse]:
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
    return graph.perhaps_recorded(op, operand) and (node is None or node.is_modelled or node.calls_object)


def _suspect(trace: Trace, first: Backward, second: Backward, loop: Loop) -> Reuse | None:
    def is_old(op: Op) -> bool:
        return graph.pass_of(op, loop) is None

    earlier = graph.walk(first.roots, first.guard | second.guard, _computes)
    fresh = graph.walk(second.roots, second.guard, _computes, is_old)
    steps = any(first.time < step.time < second.time for step in trace.steps)
    edges = []
    for consumer, operand in fresh.edges:
        if operand.node is not None and is_old(operand.node) and operand.node in earlier.reached:
            below = graph.walk([operand], second.guard, _computes)
            if any(op.calls_object or (op.traits.saves) for op in below.reached):
                edges.append(BoundaryEdge(consumer, operand, below))
    if not edges or (first.retains is not False and not steps):
        return None
    stale_nodes = [StaleNode(c.operand.node, first, None, True, False) for c in edges if c.operand.node is not None]
    proven = len({c.operand.node for c in edges}) == 1 and not _has_other_source(fresh, edges[0], loop)
    if not proven and not any(op.calls_object for c in edges for op in c.below.reached):
        return None  # arithmetic on unknown values is most often the preparation of data
    return Reuse(Cause.SHARED_FORWARD, second, stale_nodes, loop, tuple(edges), fresh, assumed=True, proven=proven)


def _has_other_source(fresh: graph.Walk, edge: BoundaryEdge, loop: Loop) -> bool:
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
