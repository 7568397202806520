"""Records operations in the trace, with the operands that tie them into a graph."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable

from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.guards import ALWAYS, implies, possible
from codemods.analysis.facts.trace import Marker, Op, Operand
from codemods.analysis.facts.values import PLAIN, Const, Kind, Sequence, Tensor, Value, make, options, tensors_in
from codemods.analysis.machine import Machine


def any_graph(graphs: Collection[bool | None]) -> bool | None:
    return True if True in graphs else None if None in graphs else False


def operands_of(m: Machine, parameter: str, argument: Argument) -> list[Operand]:
    value, expression = argument
    if isinstance(value, Sequence):
        items = value.items.values
        written = expression.elts if isinstance(expression, ast.List | ast.Tuple) else []
        parts = written if len(written) == len(items) and ast.Starred not in map(type, written) else None
        return [
            operand
            for position, item in enumerate(items)
            if item is not value
            for operand in _operands(m, parameter, item, parts[position] if parts else None)
        ]
    return _operands(m, parameter, value, expression)


def _operands(m: Machine, parameter: str, value: Value, expression: ast.expr | None) -> list[Operand]:
    if type(value) is Const:
        return []
    if isinstance(value, Tensor):
        if value.kind is PLAIN:
            return []
        node = value.current_node() or _joined(m, value)
        return [make(Operand, (value, parameter, expression, ALWAYS, node, value.root.has_graph))]
    direct = [option for _, option in options(value)]
    return [
        Operand(t, parameter, expression if t in direct else None, guard, t.current_node() or _joined(m, t), t.graph)
        for guard, t in tensors_in(value)
        if guard == ALWAYS or possible(guard | m.guard)
    ]


def _joined(m: Machine, tensor: Tensor) -> Op | None:
    """A node for a value that stands for many alternatives, so that what came before them stays in the graph."""
    alternatives = tensor.stands_for
    # After a backward pass they may include an earlier step's value, which a store by position has really replaced.
    if alternatives is None or tensor.graph is False or m.trace.backwards:
        return None
    guard, m.guard, tensor.stands_for = m.guard, ALWAYS, None
    op = tensor.node = note(m, "call", Argument(alternatives))
    op.is_modelled, op.graph, op.recording, m.guard = False, None, True, guard
    return op


def record(m: Machine, name: str, operands: list[Operand], arguments: dict[str, Argument] | None = None) -> Op:
    op = Op(m.now(), name, operands, arguments or {})
    op.recording = m.recording is not False
    for operand in operands:
        operand.tensor.users.append(op)
        if operand.node is not None:
            operand.node.consumers.append(op)
    m.trace.ops.append(op)
    m.trace.by_name[name].append(op)
    return op


def note(m: Machine, name: str, *inputs: Argument) -> Op:
    """Records an operation that has no row."""
    return record(m, name, [operand for given in inputs for operand in operands_of(m, "input", given)])


def result_of(op: Op, kind: Kind = Kind.TENSOR) -> Tensor:
    result = Tensor(kind, op.graph)
    result.origin = result.node = op
    op.result = op.result or result
    return result


def recorded_graph(m: Machine, operands: Iterable[Operand]) -> bool | None:
    graph = False if m.recording is False else any_graph([operand.graph for operand in operands])
    return None if graph and m.recording is None else graph


def derive(m: Machine, name: str, arguments: Iterable[Argument], *, frees_buffers: bool) -> Tensor:
    """The result of a differentiable operation that has no row."""
    op = note(m, name, *arguments)
    op.graph = recorded_graph(m, op.operands)
    op.frees_buffers = frees_buffers and op.graph is True
    return result_of(op)


def opaque(m: Machine, arguments: Iterable[Argument], *, pure: bool = False) -> Tensor:
    """The result of code that is not followed. `pure` code keeps no argument and holds no parameter."""
    op = note(m, "call", *arguments)
    op.is_modelled = False
    op.graph = False if pure and recorded_graph(m, op.operands) is False else None
    op.stateful = not pure
    result = result_of(op, Kind.UNKNOWN)
    result.outside = True
    for operand in op.operands:
        operand.tensor.owner.aliases.append(result)
        operand.tensor.owner.escaped |= not pure
    return result


def make_leaf(m: Machine, tensor: Tensor, wanted: bool | None) -> Tensor:
    """Sets `requires_grad`. Under a condition that may not hold, the flag becomes unknown."""
    m.repeats.flagged.append(tensor)
    born = tensor.origin.guard if tensor.origin else ALWAYS
    if wanted != tensor.graph and not implies(born, m.guard) and tensor.origin is not None:
        wanted = None
    if tensor.root is not tensor and tensor.graph is not False:
        return tensor
    if wanted is False or tensor.leaf or tensor.graph is False or tensor.origin is None:
        tensor.root = tensor
        if not tensor.leaf and wanted is not False:
            tensor.node = record(m, Marker.LEAF, _operands(m, "input", tensor, None))
            tensor.node.result = tensor
            tensor.leaf = tensor.origin is not None or tensor.graph is False
        tensor.has_graph = wanted
    elif tensor.graph is None:
        tensor.has_graph = wanted
    return tensor
