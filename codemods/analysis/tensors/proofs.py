"""Unknown values that must be tensors, because the program would fail on anything else."""

from __future__ import annotations

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.trace import Trace
from codemods.analysis.facts.values import Kind, Tensor, Value, options
from codemods.analysis.queries import likely
from codemods.analysis.table.schema import Operation


def of_arguments(row: Operation, bound: dict[str, Argument]) -> None:
    """Of a call that is known to be torch's."""
    index = None if row.index == "indices" else row.index  # those may be a tuple
    for name in ("input" if row.parameters[0] == "input" else None, row.mask, index):
        for _, option in options(bound[name].value) if name is not None and name in bound else ():
            if isinstance(option, Tensor):
                _prove(option)


def of_module_input(trace: Trace, receivers: list[Value]) -> bool:
    """What a module is called with is no array, so there a tensor's method or `x[i, j]` proves a tensor."""
    inputs = [one for one in receivers if isinstance(one, Tensor) and one.owner.role == "argument"]
    if len(inputs) < len(receivers) or not likely.is_forward(trace):
        return False
    for one in inputs:
        one.owner.kind = Kind.TENSOR
    return True


def _prove(tensor: Tensor) -> None:
    """If `1 - x` or `x.sum()` is a tensor, then so is `x`. That does not hold of `x[i]`."""
    while tensor.kind is Kind.UNKNOWN:
        tensor.kind, made = Kind.TENSOR, tensor.origin
        if made is None or made.row is None or made.row.selects or tensor.region or len(made.operands) != 1:
            return
        operand = made.operands[0]
        others = (given.value for name, given in made.arguments.items() if name in ("input", "other"))
        if operand.parameter == "tensors" or not all(one is operand.tensor or dtypes.is_number(one) for one in others):
            return
        tensor = operand.tensor
