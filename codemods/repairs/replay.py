"""Runs a forward pass again, for a second backward pass that is meant to see the changed weights."""

from __future__ import annotations

import ast

from codemods.analysis.facts.trace import Marker, Trace
from codemods.analysis.queries import graph, hoisting
from codemods.analysis.queries.graph_reuse import Reuse
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Carried, Move
from codemods.syntax import tree


def forward_again(trace: Trace, reuse: Reuse) -> Fix | None:
    """It is the only reading where weights are moved along their gradient by hand, as in sharpness-aware training."""
    first, second = reuse.first, reuse.second
    frame = reuse.stale_nodes[0].op.site.common_frame(second.site)
    at = second.site.within(frame) if frame else None
    if first is None or frame is None or at is None:
        return None
    runs, source = trace.derived(graph.backward_walks), frame.source
    old = {op for op in runs[second].reached if op.time < first.time and op.name != Marker.LEAF}
    statements, block = hoisting.statements_of(frame, old, first.time), tree.block_of(source, at.statement)
    if not statements or not all(isinstance(s, ast.Assign) and s in block for s in statements):
        return None
    if any(not graph.is_view(op) and op.site.within(frame) is None for op in old):
        return None
    computation = hoisting.examine(trace, frame, statements, first.time, old)
    names, inputs = tree.assigned(statements), set().union(*map(tree.free_names, statements))
    between = [s for s in block[block.index(statements[0]) : block.index(at.statement) + 1] if s not in statements]
    redefined = any(tree.free_names(s) & tree.assigned(statements[n:]) for n, s in enumerate(statements))
    if (
        computation.obstacle
        or computation.once
        or redefined
        or inputs & (tree.assigned(between) | tree.changed(between))
    ):
        return None
    pending = {
        where.statement for op in runs[second].reached if op.time > first.time and (where := op.site.within(frame))
    }
    reads = tree.reads([s for s in between if s in pending or s is at.statement], names)
    if not reads:
        return None
    rewrite: Rewrite
    match statements, reads:
        case [ast.Assign([ast.Name()], ast.Call() as value)], [ast.Name() as read]:
            rewrite = builders.template(source, read, "__0", value)  # so the name keeps the first pass's values
        case _:
            copies = tuple(Carried(source.range_of(statement), stays=True) for statement in statements)
            rewrite = Move(copies, source.range_of(tree.in_block(block, reads[0]) or at.statement))
    changes = list(graph.changes_between(trace, first.time, second))
    by_hand = bool(changes) and not any(change.event in trace.steps for change in changes)
    guess = None if by_hand and first.retains is False else Guess.INTENT
    return fix("run the forward pass again", Effect.REPAIRS, source, rewrite, guess=guess, reading="replay")


def may_change_weights(trace: Trace, reuse: Reuse) -> bool:
    """Whether something that is not fully known steps between the two passes, so that the old graph would be stale."""
    start, end = reuse.first.time if reuse.first else 0, reuse.second.time
    steps = (step for step in trace.steps if start < step.time < end and not step.optimizer.complete)
    writes = (w for w in trace.writes if start < w.time < end and w.target.root.node is None)
    return any(steps) or any(graph.comes_from_gradient(write.sources) for write in writes)
