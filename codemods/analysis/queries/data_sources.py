"""Values that are not proven to have no graph, but are plainly data: a loader's batch, or numbers made a tensor."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.trace import Mention, Op, Operand
from codemods.analysis.facts.values import Tensor
from codemods.syntax import tree

_MOST_OPERATIONS = 64


def unknown_sources(op: Op) -> list[Tensor] | None:
    """The unknown values that its operands may have a graph from. None if they may have one from anything else."""
    found: list[Tensor] = []
    pending: list[Operand] = list(op.operands)
    seen: set[Op] = set()
    while pending:
        operand = pending.pop()
        node = operand.node
        if operand.graph is False or node in seen:
            continue
        if operand.graph or len(seen) > _MOST_OPERATIONS or (node and node.layer):
            return None
        if node is None or not node.is_modelled:
            found.append(operand.tensor)
        elif node.name != "tensor" or any(o.tensor.is_tensor for o in node.operands) or not _is_typed(node):
            if node.row is None and node.name not in ("tensor", "getitem"):
                return None
            seen.add(node)
            pending += node.operands
    return found


def _is_typed(constructor: Op) -> bool:
    """`torch.FloatTensor(x)` and its kin are for lists and arrays, unlike `as_tensor`."""
    return (
        constructor.result is not None and constructor.result.dtype is not None and "dtype" not in constructor.arguments
    )


def record_of(value: Tensor) -> Mention | None:
    """Where a `for` statement or `next` bound the value as a part of an unknown iterable's element."""
    holders = list(_holders(value))
    if any(
        one.role == "generated" or one.graph or (one.origin and any(o.graph for o in one.origin.operands))
        for one in holders
    ):
        return None
    for one in holders[:2]:
        bound = next((mention for mention in one.mentions if mention.stored), None)
        target = _element_of(bound.site.statement) if bound else None
        if bound and target and tree.contains(target, bound.site.node):
            return bound if one is not value or isinstance(target, ast.Tuple | ast.List) else None
    return None


def _element_of(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.For(target) | ast.Assign([target], ast.Call(ast.Name("next") | ast.Attribute(_, "next" | "__next__"))):
            return target
    return None


def _holders(value: Tensor | None) -> Iterator[Tensor]:
    while value is not None:
        yield value
        value = value.holder


def is_batch(value: Tensor) -> bool:
    """A part of such an element, if one part is moved to a device or is volatile, as computed values never need be."""
    if record_of(value) is None:
        return False
    parts = [part for part in (value.holder.members.values() if value.holder else [value]) if isinstance(part, Tensor)]
    users = [user for part in parts for user in part.users]
    users += [later for user in users if user.name == "Variable" or user.row for later in user.consumers]
    return any(user.name == "cuda" or "volatile" in user.arguments or _names_device(user) for user in users)


def _names_device(op: Op) -> bool:
    return op.name == "to" and op.result is not None and op.result.dtype is None and "dtype" not in op.arguments
