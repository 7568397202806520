"""What else runs at the place of a fault. An edit there changes that too."""

from __future__ import annotations

import ast
from collections import defaultdict

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.trace import Op, Trace, Write
from codemods.analysis.facts.values import NONE, Kind, Tensor, Value, options
from codemods.analysis.queries.indices import index_uses


def _by_node(trace: Trace) -> dict[ast.AST, list[Op]]:
    found: dict[ast.AST, list[Op]] = defaultdict(list)
    for op in trace.ops:
        found[op.site.node].append(op)
    return found


def runs_at(trace: Trace, op: Op) -> list[Op]:
    """The operation, and every other that its expression ran: for other callers, passes or alternatives."""
    return trace.derived(_by_node)[op.site.node]


def values_of(trace: Trace, op: Op, expression: ast.expr | None) -> list[Value]:
    """All that an argument of the operation was seen to be."""
    return [value for run in runs_at(trace, op) for value, node in run.arguments.values() if node is expression]


def may_be_tensor(value: Value) -> bool:
    """Whether no alternative is known to be something else, which would lack a tensor's methods."""
    return all(isinstance(one, Tensor) and one.kind in (Kind.TENSOR, Kind.UNKNOWN) for _, one in options(value))


def against_cast(trace: Trace, op: Op, index: ast.expr | None) -> str | None:
    """Why casting this index to int64 could harm another run of the same expression."""
    if not all(may_be_tensor(one) or one is NONE for value in values_of(trace, op, index) for _, one in options(value)):
        return "It is not always a tensor."
    for other in runs_at(trace, op):
        if other.name == "slice" and op.name == "getitem":
            return "It may also be a number."
        for operand in (operand for operand in other.operands if operand.expression is index):
            tensor, row = operand.tensor, other.traits
            if other.name in index_uses.SUBSCRIPTS and (not tensor.is_tensor or tensor.dtype in (None, "bool")):
                return "It may also be a mask."
            if dtypes.is_integer(tensor.dtype):
                continue
            if row.index is None or ("float" in row.accepts and not index_uses.is_refused(other, operand)):
                return "It may also be a soft target, which a cast would destroy."
    return None


def needs_recording(write: Write) -> bool:
    """Whether autograd records this write rightly, so that `no_grad` around it would cut a gradient."""
    return write.op.recording and write.op.graph is True and not write.leaf and not write.untracked
