"""Which memory a result shares, and how its elements lie in it."""

from __future__ import annotations

from codemods.analysis.facts import dtypes, shapes
from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.trace import Op
from codemods.analysis.facts.values import Symbol, Tensor
from codemods.analysis.table.schema import Memory, Operation


def alias(result: Tensor, source: Tensor, link: Memory) -> Tensor:
    result.parent, result.link, result.owner = source, link, source.owner
    source.owner.aliases.append(result)
    if link not in (Memory.DETACHED, Memory.UNTRACKED) and result.origin and result.origin.recording:
        result.root = source.root
    return result


def may_alias(result: Tensor, source: Tensor) -> None:
    result.may_alias = source
    source.owner.aliases.append(result)


def takes_reordered_input(op: Op, depth: int = 8) -> bool:
    """Convolutions, pools and the like keep their channels last in memory, if their input has them so."""
    tensor = op.operands[0].tensor if op.operands else None
    if tensor is None or tensor.contiguous is not None:
        return tensor is not None and not tensor.contiguous
    made = tensor.origin
    if made is None or made.row is None or not depth:
        return False
    return "memory_format" in made.arguments or takes_reordered_input(made, depth - 1)


def lay_out(result: Tensor, source: Tensor, row: Operation, bound: dict[str, Argument]) -> None:
    memory = row.memory
    if memory is Memory.CONVERTED:
        _convert(result, source, row, bound)
        return
    if memory is Memory.RESHAPED:
        result.contiguous = source.contiguous or None
        if source.contiguous is False or any(tensor.link is Memory.EXPANDED for tensor in source.lineage()):
            may_alias(result, source)
            return
        memory = Memory.VIEW
    strides = shapes.strides_of(source)
    if memory is Memory.EXPANDED:
        result.repeated_axes = shapes.repeated_axes(source.shape, result.shape)
        if source.shape is None and shapes.repeats_nothing(source, result.shape):
            result.repeated_axes = frozenset()
        if result.repeated_axes == frozenset():
            memory = Memory.VIEW
        elif result.repeated_axes and strides is not None and result.shape is not None:
            padded = (0,) * (len(result.shape) - len(strides)) + strides
            result.strides = tuple(0 if axis in result.repeated_axes else step for axis, step in enumerate(padded))
    elif row.shape in ("transpose", "permute"):
        order = shapes.axis_order(row, bound, source.rank)
        result.contiguous = False
        if order is not None and strides is not None:
            result.strides = tuple(strides[axis] for axis in order)
    elif row.shape == "windows" and strides is not None and not any(isinstance(n, Symbol) for n in result.shape or ()):
        result.strides = shapes.window_strides(strides, bound)
    elif row.shape in ("reshape", "like", "flatten", "squeeze", "unsqueeze", "same"):
        result.contiguous = source.contiguous
        result.strides = source.strides if row.shape == "same" else None
    if result.strides is not None and result.shape is not None:
        result.contiguous = shapes.is_dense(result.shape, result.strides)
    alias(result, source, memory)


def _convert(result: Tensor, source: Tensor, row: Operation, bound: dict[str, Argument]) -> None:
    packs = row.name == "contiguous"
    result.contiguous = (True if len(bound) == 1 else None) if packs else source.contiguous or None
    if dtypes.is_integer(result.dtype) and result.origin:
        result.has_graph = result.origin.graph = False
    if packs:
        unchanged = source.contiguous
    elif result.dtype and source.dtype and "float" not in (result.dtype, source.dtype):
        unchanged = False if result.dtype != source.dtype else True if row.dtype == "named" else None
    else:
        unchanged = None
    if unchanged:
        alias(result, source, Memory.SAME)
    elif unchanged is None or packs:
        may_alias(result, source)
