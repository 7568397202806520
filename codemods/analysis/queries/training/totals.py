"""Totals and lists that keep the graph of every pass of a loop."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from codemods.analysis.facts.guards import Guard, implies, possible
from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Backward, Loop, Op, Operand, Trace
from codemods.analysis.facts.values import Sequence, Tensor
from codemods.analysis.queries import graph
from codemods.analysis.queries.training.terms import is_linear
from codemods.syntax import tree

MOST_PASSES = 64  # that are examined in one trace; the later ones repeat them


class KeptGraph(NamedTuple):
    site: Site
    term: ast.expr | None  # an expression there that is always a tensor
    backward: Backward | None  # the pass that frees what the term's graph has saved
    is_spent: bool = False  # that pass always runs, and the edit reaches nothing but the total


def growing_totals(trace: Trace) -> Iterator[KeptGraph]:
    """Sums over the passes of a loop, of values with graphs, that nothing backpropagates."""
    for op in trace.named("add") if any(not event.assumed for event in trace.backwards) else ():
        term = _added_term(op.site.statement, op) if op.iterations and op.recording else None
        added = [operand for operand in op.operands if operand.expression is term and operand.graph is not False]
        if term is None or not added:
            continue
        kept = graph.walk([o for o in op.operands if o not in added], op.guard, _only_scales).reached
        loop = next((graph.repeating_loop(other, op) for other in kept if other.site.node is op.site.node), None)
        if loop is None or not (loop.sampled or any(graph.pass_of(step, loop) for step in trace.steps)):
            continue
        if _is_differentiated(trace, op):
            continue
        is_tensor = all(isinstance(value, Tensor) for value, written in op.arguments.values() if written is term)
        if freed := _freeing_pass(trace, added, op):
            if not _is_training_loop(trace, loop):
                continue
            scaled = graph.walk(added, op.guard, _only_scales).edges
            yield _at_caller(op.site, term if is_tensor else None, [o.tensor for _, o in scaled], freed, op.guard)
        elif _is_evaluation(trace, added, op):
            yield KeptGraph(op.site, term if is_tensor and op.site.frame is loop.site.frame else None, None)


def growing_lists(trace: Trace) -> Iterator[KeptGraph]:
    """Losses and their terms that a list keeps from every pass of the loop, after their backward pass."""
    for event in trace.backwards[:MOST_PASSES]:
        if not event.iterations or not _frees(event):
            continue
        loop = event.iterations[-1][0]
        edges = graph.walk(event.roots, event.guard, is_linear).edges if _is_training_loop(trace, loop) else []
        for tensor in {
            o.tensor for op, o in edges if op is None or (o.graph and o.tensor.rank == 0 and not o.tensor.leaf)
        }:
            if any(user.time > event.time and _is_differentiated(trace, user) for user in tensor.users):
                continue
            for mention in tensor.mentions:
                holder, call = mention.container, mention.site.node
                if not (mention.held is tensor and isinstance(holder, Sequence) and isinstance(call, ast.Call)):
                    continue
                is_emptied = any(one.sequence is holder and one.time > loop.start for one in trace.emptyings)
                is_list = getattr(call.func, "attr", "") == "append" and 0 < holder.born < loop.start
                reads = (other for other in tensor.mentions if other.held is holder and other.time < event.time)
                is_summed = any(other.site.statement is not mention.site.statement for other in reads)
                if is_list and not is_emptied and not is_summed and possible(mention.guard | event.guard):
                    yield _at_caller(mention.site, call.args[0], [tensor], event, mention.guard)


def _is_training_loop(trace: Trace, loop: Loop) -> bool:
    """One over the parts of a batch, or over several models, is short, and its total lasts for one step."""
    steps = [step for step in trace.steps if graph.pass_of(step, loop) is not None]
    repeats = (
        graph.pass_of(a, loop) != graph.pass_of(b, loop) for a in steps[:8] for b in steps if a.optimizer is b.optimizer
    )
    return not trace.steps or any(repeats)


def _at_caller(site: Site, term: ast.expr | None, held: list[Tensor], event: Backward, guard: Guard) -> KeptGraph:
    """A helper, such as a meter, is given plain numbers by other callers, so the fault is where it is called."""
    frame = site.common_frame(event.site)
    if (outer := site.within(frame) if frame else None) is not None and outer != site:
        named = {mention.site.node for tensor in held for mention in tensor.mentions if mention.held is tensor}
        return KeptGraph(
            outer, next((given for given in getattr(outer.node, "args", ()) if given in named), None), event
        )
    return KeptGraph(site, term, event, implies(guard, event.guard))


def _added_term(statement: ast.stmt, op: Op) -> ast.expr | None:
    match statement:
        case ast.AugAssign(_, ast.Add(), value) if op.site.node is statement:
            return value
        case ast.Assign([target], ast.BinOp(left, ast.Add(), right) as whole) if op.site.node is whole:
            names = [tree.dotted(target) or ""]
            return right if tree.reads([left], names) else left if tree.reads([right], names) else None
    return None


def _only_scales(user: Op | None, operand: Operand) -> bool:
    return is_linear(user, operand) and not (user and user.traits.additive)


def _frees(event: Backward) -> bool:
    return not event.assumed and not event.returns_gradients and event.retains is False and event.inputs is None


def _freeing_pass(trace: Trace, added: list[Operand], op: Op) -> Backward | None:
    """The pass of the same turn that runs through the term, or through what the term only scales."""
    own = graph.walk(added, op.guard, _only_scales).reached
    for event in filter(_frees, trace.backwards):
        if event.iterations == op.iterations and possible(event.guard | op.guard):
            shared = own.keys() & graph.walk(event.roots, event.guard, is_linear).reached.keys()
            is_root = any(root.tensor is operand.tensor for root in event.roots for operand in added)
            if is_root or any(one.graph or any(root.node is one for root in event.roots) for one in shared):
                return event
    return None


def _is_evaluation(trace: Trace, added: list[Operand], op: Op) -> bool:
    """Whether a whole program adds up what its layers compute, and only ever reads the sum."""
    if trace.entry is not None or not all(operand.graph for operand in added):
        return False
    if any(event.is_in_pass_of(op) for event in trace.backwards):
        return False
    runs = trace.derived(graph.possible_walks).items()
    if any(
        run.meets_unknown and event.time > op.time and op.is_in_pass_of(event)
        for event, run in runs
        if not event.assumed
    ):
        return False  # it may reach that loss by a way that was not followed
    later = graph.downstream([op], lambda _, __: True)
    # A sum that goes on into a layer is part of the model, and training runs the same line.
    is_seen = not any(user.name == "call" or user.layer for user in later)
    is_trained = any(one.site.node is op.site.node and _is_differentiated(trace, one) for one in trace.named("add"))
    return (
        is_seen
        and not is_trained
        and any(one.layer and one.is_in_pass_of(op) for one in graph.walk(added, op.guard).reached)
    )


def _is_differentiated(trace: Trace, op: Op) -> bool:
    return any(op in run.reached for event, run in trace.derived(graph.possible_walks).items() if not event.assumed)
