"""What an operation keeps for backward."""

from __future__ import annotations

import ast

from codemods.analysis.facts import memory
from codemods.analysis.facts.arguments import flag
from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Op, Operand, Saved, Trace
from codemods.analysis.facts.values import Tensor
from codemods.analysis.table import kernels
from codemods.analysis.table.schema import Memory, Operation, parse_saves
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_KEEP = ("relu", "gelu", "silu", "tanh", "sigmoid", "dropout")  # their result has the precision of their input


def note(op: Op, row: Operation, results: dict[str, Tensor]) -> None:
    if op.graph is False:
        return
    saves = parse_saves(row.in_place_saves) if op.in_place and row.in_place_saves else row.saves
    saved = []
    for what, needed_by in saves:
        graphs = {op.graph} if needed_by is None else {o.graph for o in op.operands_for(needed_by)}
        if graphs <= {False}:
            continue
        certain = True in graphs and op.graph is True
        wanted_by = tuple(op.operands if needed_by is None else op.operands_for(needed_by))
        op.frees_buffers |= certain and (what == "own" or what in results or what in op.arguments)
        if what in results:
            saved.append(Saved(results[what], None, certain, wanted_by))
        elif not (op.in_place and what == "input"):  # in place, autograd copies the input that it needs
            for operand in op.operands_for(what):
                itself = not _may_copy(op, operand.tensor) and not _may_cast(op, operand)
                saved.append(Saved(operand.tensor, operand, certain and itself, wanted_by if itself else ()))
    if row.cudnn_saves_result and "result" not in dict(saves):
        saved.append(Saved(results["result"], None, False, by_cudnn=op.graph is True))
    op.saved = tuple(saved)


def is_under_autocast(trace: Trace, site: Site) -> bool:
    for at in site.stack():
        for node in at.frame.scope.asked(_blocks_around, at.statement):
            if node in trace.autocast:
                return trace.autocast[node]
    return False


def _blocks_around(scope: Scope, statement: ast.stmt) -> list[ast.AST]:
    """The `with` blocks and the function, innermost first."""
    return [node for node in reversed([scope.node, *scope.with_blocks]) if tree.contains(node, statement)]


def _may_cast(op: Op, operand: Operand) -> bool:
    """Whether autocast may have given the operation a copy, which is then what it saves."""
    row = op.traits
    if not op.autocast or op.in_place or row.name in kernels.NOT_CAST or operand.parameter in (row.index, row.mask):
        return False
    made = operand.tensor.origin
    while made is not None and len(made.operands) == 1 and (made.traits.memory is Memory.VIEW or made.name in _KEEP):
        made = made.operands[0].tensor.origin
    return not (row.name in kernels.LOWERED and made is not None and made.autocast and made.name in kernels.LOWERED)


def _may_copy(op: Op, operand: Tensor) -> bool:
    """A batched product folds its leading axes, which copies an operand whose strides do not allow that."""
    row, rank = op.traits, operand.rank or 0
    if row.name == "nn.attention" and not operand.parameter:  # it transposes a batch that comes first
        is_transposed = flag(op.arguments.get("batch_first")) is not False or memory.takes_reordered_input(op)
        return is_transposed or operand.contiguous is False
    return (row.name == "einsum" and rank > 3) or (row.name == "linear" and rank > 2 and operand.contiguous is False)
