"""Keeps a loss out of a graph that it should not train, and detaches what torch will not detach in place."""

from __future__ import annotations

import ast

from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Backward, Event, Loop, Marker, Op, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.queries import aliases, graph, hoisting, other_uses
from codemods.analysis.queries.graph import Walk
from codemods.analysis.queries.graph_reuse import BoundaryEdge, Reuse
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import OutOfPlace, Rename, Respell
from codemods.syntax import tree

CONSTANT = "make it a constant"


def make_constant(trace: Trace, reuse: Reuse, edge: BoundaryEdge) -> Fix | None:
    assert reuse.loop is not None and reuse.fresh is not None
    loop, operand = reuse.loop, edge.operand
    outside = [run for event, run in trace.derived(graph.backward_walks).items() if not _in_same_loop(event, loop)]
    in_loop = {
        op.site.frame.scope for op in reuse.fresh.reached if op.iterations and op.site.frame is not loop.site.frame
    }
    stores = [
        m
        for m in hoisting.stores_before(operand.tensor, loop.start)
        if m.site.frame.scope not in in_loop or hoisting.is_constructor(m.site.frame)
    ]
    named = [m for m in stores if m.direct and operand.node and m.time > operand.node.time and tree.dotted(m.site.node)]
    held = (m.held for m in operand.tensor.mentions if m.direct)
    guess = None if all(map(other_uses.may_be_tensor, held)) else Guess.FACT  # a number has no `detach`
    rewrite: Rewrite | None = None
    site = edge.consumer.site if edge.consumer else reuse.second.site
    if named and not any(operand.node in run.reached for run in outside):
        site = named[-1].site
        rewrite = builders.at_binding(site.source, site.node, "detach")
    elif (use := _use_in_loop(operand.tensor, reuse, edge)) is not None:
        site, rewrite = use, builders.method(use.source, use.node, "detach")
    elif appended := [m.site for m in stores if m.direct and isinstance(m.site.node, ast.Call) and m.site.node.args]:
        site = appended[-1]
        rewrite = builders.method(site.source, site.node.args[-1], "detach")  # type: ignore[attr-defined]
    effect = reuse.effect
    if rewrite is None and stores and not outside and isinstance(stores[-1].site.statement, ast.Assign):
        site = stores[-1].site
        return fix(
            CONSTANT, effect, site.source, *builders.without_recording(site.source, site.statement), reading="constant"
        )
    if rewrite is not None and named and site is named[-1].site and other_uses.may_be_tensor(named[-1].held):
        guess = None
    return fix(CONSTANT, effect, site.source, rewrite, guess=guess, reading="constant")


def _in_same_loop(event: Event, loop: Loop) -> bool:
    """In this run of the loop, or in another run of the same statement."""
    return any(running.site.node is loop.site.node for running, _ in event.iterations)


def _use_in_loop(tensor: Tensor, reuse: Reuse, edge: BoundaryEdge) -> Site | None:
    """A read of the tensor by name, where nothing else passes through."""
    assert reuse.loop is not None
    consumer = edge.consumer
    reads = [m.site for m in tensor.mentions if m.direct and not m.stored and m.time > reuse.loop.start]
    for site in reads if consumer else ():
        here = consumer.site.within(site.frame) if consumer else None
        if site.frame is reuse.loop.site.frame and here is not None and tree.contains(here.node, site.node):
            return (
                site
                if not isinstance(site.statement, ast.AugAssign) or site.statement.target is not site.node
                else None
            )
    return None


def separate_losses(trace: Trace, reuse: Reuse, first: Backward) -> Fix | None:
    """For two losses with an optimizer each: detaches the shared part for the one that does not train it."""
    runs = trace.derived(graph.backward_walks)
    early, late = runs[first], runs[reuse.second]
    shared = {op for op in early.reached if op in late.reached and op.name != Marker.LEAF and not graph.is_view(op)}
    shared = graph.downstream(shared, lambda op, _: op in early.reached and op in late.reached)
    below = graph.walk([operand for op in shared for operand in op.operands]).leaves
    stepped = set().union(*(c.leaves for c in graph.changes_between(trace, first.time, reuse.second)))
    after = [c for c in trace.derived(graph.changes) if c.event.time > reuse.second.time and c.leaves & late.leaves]
    cleared = any(
        first.time < clearing.time < reuse.second.time and below <= set(clearing.optimizer.leaves)
        for clearing in trace.clearings
    )
    if first.returns_gradients or not stepped:
        return None
    if below <= stepped and after and not below & after[0].leaves:
        return _keep_out(late, early, shared)
    adversarial = bool(stepped & late.leaves)
    return _keep_out(early, late, shared) if not below & stepped and (cleared or adversarial) else None


def _keep_out(own: Walk, other: Walk, shared: set[Op]) -> Fix | None:
    edges = [(op, operand) for op, operand in own.edges if operand.node in shared and op not in shared]
    places = set()
    for op, operand in edges:
        if op is None or operand.node is None:
            return None
        # The outermost read that leads only to this use: an inner one would serve the later pass too.
        frame = operand.node.site.common_frame(op.site)
        reads = [
            m.site
            for m in operand.tensor.mentions
            if m.direct and not m.stored and operand.node.time < m.time < op.time and isinstance(m.site.node, ast.expr)
        ]
        leading = [s for s in reads if (at := op.site.within(s.frame)) and at.statement is s.statement]
        outer = [site for site in leading if site.frame is frame] or leading[:1]
        if not outer or any(o.site.within(outer[-1].frame) == op.site.within(outer[-1].frame) for o in other.reached):
            return None
        places.add(outer[-1])
    sources = {site.source for site in places}
    if len(sources) != 1:
        return None
    rewrites = sorted({builders.method(site.source, site.node, "detach") for site in places}, key=lambda r: r.at)
    return fix("keep this loss out of the shared graph", Effect.REPAIRS, sources.pop(), *rewrites, reading="cut")


def for_flag(op: Op, wanted: bool | None) -> Fix | None:
    """Makes a computed tensor a leaf, where a statement sets its flag through a variable of its own."""
    source, statement, tensor = op.site.source, op.site.statement, op.operands[0].tensor
    match statement:
        case ast.Assign([ast.Attribute(holder, "requires_grad")]) | ast.Expr(ast.Call(ast.Attribute(holder))):
            name = tree.dotted(holder)
        case _:
            name = None
    if name is None or wanted is None:
        return None
    is_shared = aliases.seen_elsewhere({tensor}, op.time, op.site.frame, statement, name)
    text = f"{name} = {name}.detach()" + ".requires_grad_()" * wanted
    guess = Guess.INTENT if wanted else Guess.FACT if is_shared else None
    return fix("detach it", Effect.REPAIRS, source, Respell(source.range_of(statement), text), guess=guess)


def for_view(op: Op) -> Fix | None:
    """`detach()` in place of `detach_()`. Any other holder of the view keeps its graph."""
    site, view = op.site, op.operands[0]
    name = tree.dotted(view.expression)
    is_shared = aliases.seen_elsewhere({view.tensor}, op.time, site.frame, site.statement, name)
    rewrite: Rewrite | None = Rename(site.source.range_of(site.node), "detach")
    if isinstance(site.statement, ast.Expr) and site.statement.value is site.node:
        rewrite = OutOfPlace(site.source.range_of(site.statement)) if name else None
    elif name is not None:
        is_shared = aliases.seen_elsewhere({view.tensor}, op.time, site.frame, site.statement, None)
    return fix("detach it out of place", Effect.REPAIRS, site.source, rewrite, guess=Guess.FACT if is_shared else None)
