"""What an operation keeps for backward."""

from __future__ import annotations

from codemods.analysis.facts.trace import Op, Saved
from codemods.analysis.facts.values import Tensor
from codemods.analysis.table.schema import Operation, parse_saves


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
        op.frees_buffers |= certain and (what == "own" or what in results or what in op.arguments)
        if what in results:
            saved.append(Saved(results[what], None, certain))
        elif not (op.in_place and what == "input"):  # in place, autograd copies the input that it needs
            saved += [
                Saved(operand.tensor, operand, certain and not _may_copy(row, operand.tensor))
                for operand in op.operands_for(what)
            ]
    op.saved = tuple(saved)


def _may_copy(row: Operation, operand: Tensor) -> bool:
    """A batched product folds its leading axes, which copies an operand whose strides do not allow that."""
    rank = operand.rank or 0
    return (row.name == "einsum" and rank > 3) or (row.name == "linear" and rank > 2 and operand.contiguous is False)
