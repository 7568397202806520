"""In-place operations whose result is of a higher category than their target: bool, then integer, then float."""

from __future__ import annotations

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.trace import Op, Write
from codemods.analysis.facts.values import NONE, Slice
from codemods.analysis.table import parameters
from codemods.analysis.table.schema import Operation


def may_widen(row: Operation) -> bool:
    return row.dtype in ("promote", "divide", "float") and not row.random


def others(op: Op) -> dict[str, Argument]:
    """The arguments that its target is combined with."""
    given = op.arguments.items()
    return {name: one for name, one in given if name in parameters.DATA and name != "input" and one.value is not NONE}


def refused_dtype(write: Write) -> str | None:
    """The dtype of the result, if torch refuses to store that in the target."""
    op, target = write.op, write.target
    is_array = target.is_tensor or any(isinstance(part, Slice) for part in target.region or ())  # and so no number
    if op.row is None or not may_widen(op.row) or not is_array or not dtypes.is_integer(target.dtype):
        return None
    data = [target, *(argument.value for argument in others(op).values())]
    rounds = "rounding_mode" in op.arguments
    result = dtypes.promote(data) if rounds else dtypes.infer(op.row, op.arguments, data)
    if target.dtype == "bool" and op.traits.additive and op.traits.compares:
        return None  # torch subtracts nothing from a mask, in place or not
    return result if dtypes.is_float(result) or (target.dtype == "bool" and result not in ("bool", None)) else None
