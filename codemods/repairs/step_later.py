"""Moves an optimizer's step to after the backward pass that needs the old weights."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import TypeVar

from codemods import faults
from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Event, Trace, Update
from codemods.analysis.queries import graph
from codemods.analysis.queries.graph_reuse import Reuse
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs import backward_flags
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Carried, Move
from codemods.source.text import Source
from codemods.syntax import tree

E = TypeVar("E", bound=Event)
_LATER = "step after the last backward pass"


def _receiver(call: ast.AST) -> str | None:
    match call:
        case ast.Call(ast.Attribute(optimizer, "step"), []):
            return ast.unparse(optimizer)
    return None


def _parameters_of(optimizer: str) -> str:
    return f'[p for group in {optimizer}.param_groups for p in group["params"] if p.requires_grad]'


def _reordered(source: Source, step: ast.stmt, backward: ast.stmt, optimizer: str | None) -> tuple[Rewrite, ...]:
    block = tree.block_of(source, step)
    target = tree.in_block(block, backward)
    if target is None or not isinstance(step, ast.Expr):
        return ()
    if tree.start_of(target) > tree.start_of(step):
        return (Move((Carried(source.range_of(step)),), source.range_of(target), after=True),)
    loop = tree.parent_of(source, step)  # each pass steps one player, so the steps wait for the loop's end
    if not isinstance(loop, ast.For) or optimizer is None or not isinstance(step.value, ast.Call) or step.value.args:
        return ()
    waiting, each = tree.unused_name(source, "waiting"), tree.unused_name(source, "optimizer")
    return (
        builders.beside(source, loop, f"{waiting} = []"),
        builders.template(source, step.value, f"{waiting}.append({optimizer})"),
        builders.beside(source, loop, f"for {each} in {waiting}:\n\t{each}.step()", after=True),
    )


def _is_made_once(made: Site) -> bool:
    repeats = (*tree.LOOPS, *tree.COMPREHENSIONS)
    return not any(isinstance(outer, repeats) for outer in tree.ancestors(made.source, made.node))


def _own_parameters(update: Update, site: Site) -> str | None:
    """Code for an optimizer's parameters: as the program gave them, if that is still valid at the backward pass."""
    optimizer = update.optimizer
    made, given = optimizer.site, optimizer.expression
    if made is not None and given is not None and _is_made_once(made) and all(leaf.graph for leaf in optimizer.leaves):
        scope = made.frame.scope
        same_names = made.frame is site.frame and all(
            len(scope.bindings.get(n, ())) <= 1 for n in tree.free_names(given)
        )
        same_object = made.frame.receiver is site.frame.receiver is not None and tree.free_names(given) == {
            *scope.parameters[:1]
        } & {*site.frame.scope.parameters[:1]}
        match given:
            case ast.Call(ast.Attribute(_, "parameters"), []) if same_names or same_object:
                return f"list({ast.unparse(given)})"
            case ast.Name(name) if same_names:
                value = getattr(next(iter(scope.bindings.get(name, ())), None), "value", None)
                if isinstance(value, ast.List) and ast.Dict not in map(type, value.elts):
                    return name
    if update.site.frame is not site.frame or update.expression is None:
        return None
    return _parameters_of(ast.unparse(update.expression))


def postpone(trace: Trace, reuse: Reuse, step: Update) -> Fix | None:
    later, stepped = reuse.second, set(step.optimizer.leaves)
    run = trace.derived(graph.backward_walks)[later]
    frame = step.site.common_frame(later.site)
    at, target = (step.site.within(frame), later.site.within(frame)) if frame else (None, None)
    fed = any(step.time > e.time > reuse.stale_nodes[0].op.time for e in trace.backwards)
    following = [s for s in trace.steps if s.time > later.time and s.iterations == later.iterations]
    own = next((s for s in following if s.optimizer is not step.optimizer and run.leaves & {*s.optimizer.leaves}), None)
    if at and target and own and (earlier := _update_first(trace, reuse, own, target)):
        return earlier
    if at is None or target is None or at.source is not later.site.source:
        return None
    rewrites: list[Rewrite | None] = []
    guess = None
    if fed and run.leaves & stepped:
        parameters = own and _own_parameters(own, later.site)
        if (
            own is None
            or not parameters
            or later.inputs is not None
            or any(s.optimizer is step.optimizer for s in following)
        ):
            return None
        rewrites.append(backward_flags.set_flag(at.source, later.site.node, "inputs", parameters))
        guess = Guess.INTENT if _may_cooperate(trace, reuse, step, own) else None
        needed = graph.restricted(run, own.optimizer.leaves).reached
        if not any(old.op in needed for old in reuse.stale_nodes):
            return fix("send this loss only to its own parameters", Effect.REPAIRS, at.source, *rewrites, guess=guess)
    between = [op for op in trace.ops if step.time < op.time < later.time]
    cleared = [c for c in trace.clearings if step.time < c.time < later.time and stepped & {*c.optimizer.leaves}]
    if (
        at.node is not step.site.node
        or (fed and cleared)
        or any(o.tensor.root in stepped for op in between for o in op.operands)
    ):
        return None
    optimizer = None if step.expression is None else ast.unparse(step.expression)
    moves = _reordered(at.source, at.statement, target.statement, optimizer)
    if not moves or (len(moves) == 1 and not later.is_in_pass_of(step)):
        return None
    return fix(_LATER, Effect.REPAIRS, at.source, *rewrites, *moves, guess=guess)


def _update_first(trace: Trace, reuse: Reuse, own: Update, call: Site) -> Fix | None:
    """Where one helper clears, backpropagates and steps, its call for the later loss goes first."""
    later, frame = reuse.second, call.frame
    spoilers = [at for old in reuse.stale_nodes if old.change and (at := old.change.event.site.within(frame))]
    if call.node is later.site.node or own.site.within(frame) != call or not isinstance(call.statement, ast.Expr):
        return None
    block = tree.block_of(call.source, call.statement)
    first = min((at.statement for at in spoilers), key=tree.start_of, default=call.statement)
    jumped = block[block.index(first) : block.index(call.statement)] if first in block else []
    if not jumped or not all(isinstance(statement, ast.Expr) for statement in jumped):
        return None
    start = min(old.op.time for old in reuse.stale_nodes)

    def during(events: Iterable[E], statements: list[ast.stmt]) -> list[E]:
        near = (event for event in events if start < event.time <= own.time and event.is_in_pass_of(later))
        return [event for event in near if (at := event.site.within(frame)) and at.statement in statements]

    walks, heads = trace.derived(graph.possible_walks), set(own.optimizer.leaves)
    passes, clearings = during(trace.backwards, jumped), during(trace.clearings, [*jumped, call.statement])
    if not own.optimizer.complete or any(op.row for op in during(trace.ops, [*jumped, call.statement]) if op.graph):
        return None  # a forward pass there would see other weights
    if any(walks[event].leaves & heads or event.retains is not False for event in passes):
        return None
    if any(op.frees_buffers and op in walks[later].reached for event in passes for op in walks[event].reached):
        return None
    for step in during(trace.steps, jumped):  # what the later loss leaks into its parameters has to be cleared first
        stepped = set(step.optimizer.leaves)
        fed = [event.time for event in passes if walks[event].leaves & stepped]
        if not fed or not any(c.time < fed[0] and stepped <= {*c.optimizer.leaves} for c in clearings):
            return None
    move = Move((Carried(call.source.range_of(call.statement)),), call.source.range_of(first))
    return fix("make this update first", Effect.REPAIRS, call.source, move)


def _may_cooperate(trace: Trace, reuse: Reuse, step: Update, own: Update) -> bool:
    """Whether the later loss may be meant to train the stepped weights too. An adversary's would not be."""
    passes, heads = trace.derived(graph.backward_walks), set(own.optimizer.leaves)
    fed = [
        e.time for e, run in passes.items() if reuse.stale_nodes[0].op.time < e.time < step.time and run.leaves & heads
    ]
    if fed:
        return not any(fed[-1] < c.time < reuse.second.time and heads & {*c.optimizer.leaves} for c in trace.clearings)
    layers = (op for op in passes[reuse.second].reached if any(o.tensor.root in heads for o in op.operands))
    return bool(graph.walk([operand for op in layers for operand in op.operands]).leaves & {*step.optimizer.leaves})


def fixes_to_try(fault: faults.EarlyStep) -> Iterator[Fix | None]:
    """The later loss is sent to the next optimizer's parameters, to the stepped ones, or to all."""
    if (pair := fault.step.beside(fault.backward)) is None:
        return
    step, later = pair
    following = [
        s for s in tree.block_of(step.source, step.statement) if tree.start_of(s) > tree.start_of(later.statement)
    ]
    own, others = _receiver(step.node), [name for s in following if (name := _receiver(getattr(s, "value", s)))]
    if rewrites := _reordered(step.source, step.statement, later.statement, own):
        for optimizer in (*others[:1], own, None):
            limit = (
                []
                if optimizer is None
                else [backward_flags.set_flag(later.source, later.node, "inputs", _parameters_of(optimizer))]
            )
            yield fix(_LATER, Effect.REPAIRS, later.source, *rewrites, *limit, guess=Guess.FACT)
