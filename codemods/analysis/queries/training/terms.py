"""Terms of a loss that have lost their graphs, and totals that keep theirs."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from codemods.analysis.facts.guards import possible
from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Backward, Marker, Op, Operand, Trace
from codemods.analysis.facts.values import Sequence, Tensor, options
from codemods.analysis.queries import graph
from codemods.syntax import tree

MOST_OPS = 200  # of one loss, that are searched for a cut


class Cut(NamedTuple):
    op: Op
    backward: Backward
    joint: Op | None  # where it is added to the rest of the loss; none if nothing else has a graph
    is_direct: bool  # only arithmetic that works on tensors too lies between the two
    raises: bool = False


def _cuts_behind(operands: list[Operand], numbers: list[Tensor], guard: int) -> dict[Op, bool]:
    """The calls that dropped the graphs of what these constants are computed from, each with `Cut.is_direct`."""
    found: dict[Op, bool] = {}
    ops = [operand.node for operand in operands if operand.node is not None]
    for op in ops:
        if len(ops) > MOST_OPS:
            return {}
        if not possible(op.guard | guard) or not op.recording:
            continue
        if op.name in ("data", "detach") and any(operand.graph is not False for operand in op.operands):
            found[op] = True
        elif op.name in ("tensor", "Variable", Marker.LEAF) or (op.traits.differentiable and op.row):
            numbers = [*numbers, *_numbers_of(op)]
            ops += {o.node for o in op.operands if o.node and o.graph is False and o.parameter != "target"} - {*ops}
    for number in numbers:
        exports = [op for op in number.exports if op.operands and op.recording]
        is_direct = all(op.name == "item" and (op.operands or _is_float_call(op)) for op in number.exports)
        for op in exports:
            if any(_may_have_graph(operand) for operand in op.operands):
                found[op] = is_direct and not any(o.name == "tensor" for o in ops)
            else:
                found |= dict.fromkeys(_cuts_behind(op.operands, [], guard), False)
    return found


def _is_float_call(op: Op) -> bool:
    return isinstance(op.site.node, ast.Call) and isinstance(op.site.node.func, ast.Name)


def _may_have_graph(operand: Operand) -> bool:
    made = operand.node
    return bool(operand.graph) or (operand.graph is None and made is not None and (made.calls_object or bool(made.row)))


def _numbers_of(op: Op) -> list[Tensor]:
    values = [value for value, _ in op.arguments.values()]
    values += [item for value in values if isinstance(value, Sequence) for item in value.items.values]
    return [one for value in values for _, one in options(value) if isinstance(one, Tensor) and one.exports]


def _is_linear(op: Op | None, operand: Operand) -> bool:
    if op is None or operand.graph is False:
        return operand.graph is not False
    if op.name == "call":
        return isinstance(op.site.node, ast.Call) and getattr(op.site.node.func, "attr", "") == "scale"
    is_product = op.traits.scales and sum(o.graph is not False and o.node is not None for o in op.operands) > 1
    return op.traits.linear and not is_product and not (op.name == "div" and operand.parameter == "other")


def cut_terms(trace: Trace) -> Iterator[Cut]:
    passes = [event for event in trace.backwards if not event.assumed and event.roots]
    for event in passes[:64]:
        if all(root.graph is False or _is_bare_leaf(root) for root in event.roots):
            yield from _whole_loss(event)
            continue
        for joint in graph.walk(event.roots, event.guard, _is_linear).reached:
            if not joint.traits.additive or joint.graph is False:
                continue
            constants = [operand for operand in joint.operands if operand.graph is False]
            for op, is_direct in _cuts_behind(constants, _numbers_of(joint), joint.guard | event.guard).items():
                is_deliberate = op.name == "detach" and is_direct
                if not is_deliberate and op.is_in_pass_of(joint) and _is_own_term(trace, op, joint, passes):
                    yield Cut(op, event, joint, is_direct)


def _is_bare_leaf(root: Operand) -> bool:
    """A loss that was given `requires_grad` to end the error, and that trains nothing."""
    return root.node is not None and root.node.name == Marker.LEAF and not root.tensor.parameter


def _whole_loss(event: Backward) -> Iterator[Cut]:
    cuts = _cuts_behind(event.roots, [], event.guard)
    if len({op.site.node for op in cuts}) == 1:
        op = next(iter(cuts))
        raises = all(root.graph is False for root in event.roots)
        yield Cut(op, event, None, cuts[op] and raises, raises)


def _is_own_term(trace: Trace, cut: Op, joint: Op, passes: list[Backward]) -> bool:
    """It is no baseline or offset of the value that it joins, and no pass of its own trains it."""
    sources = {operand.node for operand in cut.operands if operand.node is not None}
    if any(operand.tensor.rank not in (0, None) for operand in joint.operands):
        return False
    if any(not sources.isdisjoint(graph.walk(event.roots, event.guard, _is_linear).reached) for event in passes):
        return False
    kept = {operand.node for operand in joint.operands if operand.graph is not False}
    return kept.isdisjoint(graph.walk(cut.operands, cut.guard, _is_linear).reached)


class KeptGraph(NamedTuple):
    site: Site
    term: ast.expr
    backward: Backward  # the pass that frees what the term's graph has saved


def growing_totals(trace: Trace) -> Iterator[KeptGraph]:
    """Sums over the passes of a loop, of values with graphs, that nothing backpropagates."""
    for op in trace.named("add") if trace.derived(_trains) else ():
        statement = op.site.statement
        if not op.iterations or not op.recording or (term := _added_term(statement, op)) is None:
            continue
        added = [o for o in op.operands if o.expression is term and o.graph is not False]
        earlier = [o.node for o in op.operands if o.node and o.node.site.node is op.site.node]
        loop = earlier and graph.repeating_loop(earlier[0], op)
        if not added or not loop or (not loop.sampled and not any(graph.pass_of(s, loop) for s in trace.steps)):
            continue
        freed = _freeing_pass(trace, added, op)
        if freed and not _is_differentiated(trace, op):
            yield KeptGraph(op.site, term, freed)


def growing_lists(trace: Trace) -> Iterator[KeptGraph]:
    """Losses that a list keeps from every pass of the loop, after their backward pass."""
    for event in trace.backwards[:64]:
        for root in event.roots if event.iterations and _frees(event) else ():
            loop = event.iterations[-1][0]
            for mention in root.tensor.mentions:
                holder, call = mention.container, mention.site.node
                if not (
                    mention.stored and mention.direct and isinstance(holder, Sequence) and isinstance(call, ast.Call)
                ):
                    continue
                is_emptied = any(e.sequence is holder and e.time > loop.start for e in trace.emptyings)
                is_list = getattr(call.func, "attr", "") == "append" and 0 < holder.born < loop.start
                later = [user for user in root.tensor.users if user.time > event.time]
                if is_list and not is_emptied and not any(_is_differentiated(trace, user) for user in later):
                    yield KeptGraph(mention.site, call.args[0], event)


def _trains(trace: Trace) -> bool:
    return any(not event.assumed for event in trace.backwards)


def _added_term(statement: ast.stmt, op: Op) -> ast.expr | None:
    match statement:
        case ast.AugAssign(_, ast.Add(), value) if op.site.node is statement:
            return value
        case ast.Assign([target], ast.BinOp(left, ast.Add(), right) as whole) if op.site.node is whole:
            name = tree.dotted(target)
            return (
                right if name and tree.dotted(left) == name else left if name and tree.dotted(right) == name else None
            )
    return None


def _frees(event: Backward) -> bool:
    return not event.assumed and not event.returns_gradients and event.retains is False and event.inputs is None


def _freeing_pass(trace: Trace, added: list[Operand], op: Op) -> Backward | None:
    """The pass of the same turn that runs through the term, or through what the term only scales."""
    own = graph.walk(added, op.guard, lambda user, o: _is_linear(user, o) and not (user and user.traits.additive))
    walks = trace.derived(graph.possible_walks)
    for event in filter(_frees, trace.backwards):
        if event.iterations == op.iterations and possible(event.guard | op.guard):
            roots = graph.walk(event.roots, event.guard, _is_linear).reached
            is_root = any(root.tensor is operand.tensor for root in event.roots for operand in added)
            shared = [one for one in own.reached if one in roots and one in walks[event].reached]
            if is_root or any(one.graph or any(root.node is one for root in event.roots) for one in shared):
                return event
    return None


def _is_differentiated(trace: Trace, op: Op) -> bool:
    return any(op in run.reached for event, run in trace.derived(graph.possible_walks).items() if not event.assumed)
