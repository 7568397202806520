"""Terms of a loss that have lost their graphs."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from codemods.analysis.facts.guards import Guard, possible
from codemods.analysis.facts.trace import Backward, Marker, Op, Operand, Trace
from codemods.analysis.facts.values import Sequence, Tensor, options
from codemods.analysis.queries import graph

MOST_OPS = 200  # of one loss, that are searched for a cut


class Cut(NamedTuple):
    op: Op
    backward: Backward
    joint: Op | None  # where it is added to the rest of the loss; none if nothing else has a graph
    is_direct: bool  # only arithmetic that works on tensors too lies between the two
    raises: bool = False


def _cuts_behind(operands: list[Operand], numbers: list[Tensor], guard: Guard, whole: bool = False) -> dict[Op, bool]:
    """The calls that dropped the graphs of what these constants are computed from, each with `Cut.is_direct`."""
    found: dict[Op, bool] = {}
    ops = [operand.node for operand in operands if operand.node is not None]
    for op in ops:
        if len(ops) > MOST_OPS:
            return {}
        if not possible(op.guard | guard):
            continue
        if not op.recording:
            if whole and any(operand.graph for operand in op.operands) and op.traits.differentiable and op.row:
                found[op] = False
            elif whole and op.traits.differentiable and op.row:
                ops += {o.node for o in op.operands if o.node and o.parameter != "target"} - {*ops}
        elif op.name in ("data", "detach") and any(operand.graph is not False for operand in op.operands):
            if op.name == "detach" or not any(map(_may_be_packed, op.operands)):
                found[op] = True
        elif op.name in ("tensor", "Variable", Marker.LEAF) or (op.traits.differentiable and op.row):
            numbers = [*numbers, *_numbers_of(op)]
            ops += {o.node for o in op.operands if o.node and o.graph is False and o.parameter != "target"} - {*ops}
    for number in numbers:
        exports = [op for op in number.exports if op.operands and op.recording]
        is_direct = all(op.name == "item" and (op.operands or _is_float_call(op)) for op in number.exports)
        for op in exports:
            if any(_may_have_graph(operand) for operand in op.operands):
                found[op] = is_direct and all(_wraps(o, op) for o in ops if o.name == "tensor")
            else:
                found |= dict.fromkeys(_cuts_behind(op.operands, [], guard), False)
    return found


def _may_be_packed(operand: Operand) -> bool:
    """The `.data` of a `PackedSequence`, or of an unknown object, is a field with its graph."""
    return not operand.tensor.is_tensor or (
        operand.node is not None and operand.node.name in ("nn.recurrent", "nn.lstm")
    )


def _wraps(constructor: Op, export: Op) -> bool:
    return "data" in constructor.arguments and constructor.arguments["data"].expression is export.site.node


def _is_float_call(op: Op) -> bool:
    return isinstance(op.site.node, ast.Call) and isinstance(op.site.node.func, ast.Name)


def _may_have_graph(operand: Operand) -> bool:
    made = operand.node
    return bool(operand.graph) or (operand.graph is None and made is not None and (made.calls_object or bool(made.row)))


def _numbers_of(op: Op) -> list[Tensor]:
    values = [value for value, _ in op.arguments.values()]
    values += [item for value in values if isinstance(value, Sequence) for item in value.items.values]
    return [one for value in values for _, one in options(value) if isinstance(one, Tensor) and one.exports]


def is_linear(op: Op | None, operand: Operand) -> bool:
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
        for joint in graph.walk(event.roots, event.guard, is_linear).reached:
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
    cuts = _cuts_behind(event.roots, [], event.guard, whole=True)
    if len({op.site.node if op.recording else None for op in cuts}) == 1:
        op = next(iter(cuts))
        raises = all(root.graph is False for root in event.roots)
        yield Cut(op, event, None, cuts[op] and (raises or op.name == "item"), raises)


def _is_own_term(trace: Trace, cut: Op, joint: Op, passes: list[Backward]) -> bool:
    """It is no baseline or offset of the value that it joins, and no pass of its own trains it."""
    sources = {operand.node for operand in cut.operands if operand.node is not None}
    if any(operand.tensor.rank not in (0, None) for operand in joint.operands):
        return False
    if {o.tensor for o in cut.operands} & {o.tensor for o in joint.operands}:
        return False
    if cut.name == "data" and not _is_reduced(cut, joint):
        return False
    if any(not sources.isdisjoint(graph.walk(event.roots, event.guard, is_linear).reached) for event in passes):
        return False
    if any(_takes(op, cut) for op in graph.walk(joint.operands, joint.guard).reached):
        return False  # a shift that is taken off and put back, as in a log-sum-exp
    kept = {operand.node for operand in joint.operands if operand.graph is not False}
    return kept.isdisjoint(graph.walk(cut.operands, cut.guard, is_linear).reached)


def _takes(op: Op, cut: Op) -> bool:
    """Whether it subtracts the value that was cut."""
    if op.name != "sub":
        return False
    constants = [operand for operand in op.operands if operand.graph is False]
    return cut in _cuts_behind(constants, _numbers_of(op), op.guard)


def _is_reduced(cut: Op, joint: Op) -> bool:
    """Whether it is known to be one number by the time that it is added, as a term is and an offset need not be."""
    ops = graph.downstream([cut], lambda op, _: op.time < joint.time)
    sources = (operand.node for operand in cut.operands if operand.node is not None)
    return any(op.traits.shape in ("reduce", "loss", "scalar") for op in (*ops, *sources))
