"""Computes a stale value again: in the loop that backpropagates through it, or on each use."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from codemods import faults
from codemods.analysis.facts.program import Frame, Site
from codemods.analysis.facts.trace import Marker, Op, Trace
from codemods.analysis.queries import graph, hoisting
from codemods.analysis.queries.graph_reuse import BoundaryEdge, Reuse
from codemods.analysis.queries.hoisting import Derived
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs import backward_flags, in_place, moving
from codemods.repairs.detach import CONSTANT
from codemods.repairs.moving import Unmovable
from codemods.repairs.plan import by_method, fix
from codemods.syntax import tree
from codemods.syntax.places import NodeAt

_MOVE, _ON_USE = "compute it in the loop", "compute it on each use"
_RETAIN = "keep the graph for the next pass"


def recompute(
    trace: Trace, reuse: Reuse, frame: Frame | None, edges: list[BoundaryEdge], in_method: bool
) -> tuple[list[Fix | None], str]:
    """The fixes, and a sentence on what keeps the computation from moving."""
    site, retain = reuse.second.site, None
    if reuse.proven and graph.knows_all_training(trace) and not any(old.change for old in reuse.stale_nodes):
        retain = backward_flags.retain(_RETAIN, reuse.effect, site.source, site.node)
    try:
        move, exact = _move(trace, reuse, frame, edges, in_method)
    except Unmovable as obstacle:
        return [retain], f"It cannot be moved: {obstacle}. "
    return [move, retain] if exact or retain is None else [retain], ""


def derive_on_use(trace: Trace, derived: Derived) -> tuple[Fix | None, str]:
    site, guess = derived.stored.site, Guess.INTENT if derived.is_snapshot else None
    try:
        rewrites = _as_property(trace, site.frame, derived.ops, derived.stored.time + 1, site.statement)
    except Unmovable as obstacle:
        return None, f"It cannot be moved: {obstacle}. "
    return fix(_ON_USE, Effect.REPAIRS, site.source, *rewrites, guess=guess, reading="replay"), ""


def fixes_to_try(fault: faults.StaleForward, pair: tuple[NodeAt, NodeAt] | None) -> list[Fix | None]:
    """`pair` is where it is made and where it is used, in one function."""
    effect, call = Effect.CORRECTS if fault.silent else Effect.REPAIRS, fault.backward
    is_target = fault.reading == "constant" or fault.mirrored
    guess = Guess.FACT if is_target or (fault.stepped and not fault.owned) else Guess.INTENT
    constants = [
        by_method(CONSTANT, effect, at.source, at.statement.value, "detach", guess=guess, reading="constant")
        for at in dict.fromkeys((*(pair or ())[:1], *fault.made.stack))
        if isinstance(at.statement, ast.Assign)
    ]
    if is_target:
        return constants
    retain = backward_flags.retain(_RETAIN, Effect.REPAIRS, call.source, call.node, Guess.FACT) if call else None
    return [*_moves_to_try(fault.made, pair, effect), *constants, None if fault.stepped else retain]


def _as_property(trace: Trace, frame: Frame, ops: set[Op], before: int, last: ast.stmt) -> tuple[Rewrite, ...]:
    own = [s for s in hoisting.statements_of(frame, ops, before) if tree.start_of(s) < tree.start_of(last)]
    local = [s for s in own if not any("." in name for name in tree.assigned([s]))]
    computation = hoisting.examine(trace, frame, [*local, last], before, ops)
    if computation.obstacle:
        raise Unmovable(computation.obstacle)
    return moving.into_property(frame.source, computation.statements, computation.once)


def _move(
    trace: Trace, reuse: Reuse, frame: Frame | None, edges: list[BoundaryEdge], in_method: bool
) -> tuple[Fix | None, bool]:
    """The move, and whether it is the better fix for a loop that could also just keep its graph."""
    assert reuse.loop is not None
    effect, ops = reuse.effect, {op for edge in edges for op in edge.below.reached}
    guess = None if reuse.proven and (reuse.assumed or graph.knows_all_training(trace)) else Guess.FACT
    if frame is not None and in_method:
        stored = hoisting.stored_on_self(edges[0].operand.tensor)
        assert stored is not None
        rewrites = _as_property(trace, frame, ops, stored.time + 1, stored.site.statement)
        return fix(_ON_USE, effect, frame.source, *rewrites, reading="replay"), True
    anchor = _anchor(reuse.second.site, frame)
    found = hoisting.statements_of(frame, ops, reuse.loop.start) if frame else []
    destination = moving.destination_of(frame.source, anchor, found[-1]) if frame and anchor and found else None
    if frame is None or anchor is None or destination is None:
        raise Unmovable("the loop is in another function")
    if any(op.name != Marker.LEAF and not graph.is_view(op) and op.site.within(frame) is None for op in ops):
        raise Unmovable("a part of it is computed in another function")
    statements = moving.whole_statements(frame.source, found, destination)
    computation = hoisting.examine(trace, frame, statements, reuse.loop.start, ops)
    if computation.obstacle:
        raise Unmovable(computation.obstacle)
    later = [
        site.node
        for event, run in trace.derived(graph.backward_walks).items()
        if any(op.name != Marker.LEAF for op in ops & run.reached.keys()) and (site := event.site.within(frame))
    ]
    after = any(tree.start_of(node) > tree.end_of(destination) for node in later)
    rewrites = moving.into_loop(
        frame.source,
        statements,
        destination,
        anchor,
        computation.once,
        repeatable=computation.repeatable,
        needed_after=after,
    )
    by_rows = reuse.second.returns_gradients or all(
        c.consumer is None or (graph.is_view(c.consumer) and c.consumer in {r.node for r in reuse.second.roots})
        for c in edges
    )
    move = fix(_MOVE, effect, frame.source, *rewrites, guess=guess, reading="replay")
    return move, computation.repeatable and not after and not by_rows


def _anchor(backward: Site, frame: Frame | None) -> ast.stmt | None:
    """The statement of the frame, or of a closure that it defines, that leads to the backward pass."""
    for site in backward.stack():
        if frame is not None and (site.frame is frame or (site.frame.parent is frame and _is_closure(site.frame))):
            return site.statement
    return None


def _is_closure(frame: Frame) -> bool:
    """A function that an optimizer calls, as opposed to one that the program calls by name."""
    call = frame.caller.node if frame.caller else None
    return isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "step" and frame.receiver is None


def _moves_to_try(made: NodeAt, pair: tuple[NodeAt, NodeAt] | None, effect: Effect) -> Iterator[Fix | None]:
    """The statement alone, then with more and more of those that it reads from."""
    attempt = partial(fix, guess=Guess.FACT, reading="replay")
    for at in made.stack:
        if getattr(at.scope, "name", "") == "__init__":
            with suppress(Unmovable):
                yield attempt(_ON_USE, effect, at.source, *moving.into_property(at.source, [at.statement], []))
    if pair is None:
        return
    made, later = pair
    source, statements = made.source, [made.statement]
    destination = moving.destination_of(source, later.statement, made.statement)
    if destination is None:
        yield attempt(
            "enter the context in each pass", effect, source, moving.context_into_loop(source, later.statement)
        )
        return
    for _ in range(4):
        try:
            whole = moving.whole_statements(source, statements, destination)
            rewrites = moving.into_loop(source, whole, destination, later.statement, [], repeatable=False)
        except Unmovable:
            return
        yield attempt(_MOVE, effect, source, *rewrites)
        first = NodeAt(source, whole[0])
        inputs = [b for name in tree.free_names(whole[0]) for b in in_place.bindings_before(first, name, 1)]
        earlier = [tree.statement_of(source, binding) for binding in inputs if not isinstance(binding, ast.arg)]
        if not earlier:
            return
        statements = [max(earlier, key=tree.start_of), *whole]
