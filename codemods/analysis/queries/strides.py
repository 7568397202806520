"""Whether the strides of a tensor allow the `view` that is asked of it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum, auto
from itertools import accumulate, pairwise
from os.path import commonprefix
from typing import NamedTuple

from codemods.analysis.facts import memory, shapes, slices
from codemods.analysis.facts.trace import Op
from codemods.analysis.facts.values import NONE, Sequence, Shape, Slice, Symbol, Tensor, whole_number
from codemods.analysis.table import kernels
from codemods.analysis.table.schema import Memory

_REORDERING = ("transpose", "permute")


class Proof(Enum):
    CERTAIN = auto()
    INHERITED = auto()  # a new tensor took a transposed operand's layout, which it did not before torch 1.7
    BY_STEPS = auto()  # a recurrent layer is given an unknown number of steps, which is rarely 1
    BY_SIZE = auto()  # it works if some axis has size 1, or a slice is whole; working code may count on that


class Refusal(NamedTuple):
    proof: Proof
    cause: Op | None


def refusal(view: Op) -> Refusal | None:
    source, wanted = view.operands[0].tensor, view.result.shape if view.result else None
    if not source.is_tensor or source.contiguous or wanted is None:
        return None
    history = list(_history(source))
    reordering = next((op for op in history if op.traits.shape in _REORDERING), None)
    if source.shape is not None and source.strides is not None:
        fits = shapes.can_view(source.shape, source.strides, wanted)
        if fits is False and _holds_for_any_size(view, source.shape, wanted) and not any(map(_may_be_whole, history)):
            is_recurrent = any(op.traits.cudnn_saves_result for op in history)
            by_steps = is_recurrent and any(isinstance(size, Symbol) for size in source.shape[:2])
            return Refusal(Proof.BY_STEPS if by_steps else Proof.CERTAIN, source.origin)
        is_refused = _is_refused(source.shape, source.strides, wanted)
    elif source.shape is not None and (repeated := source.repeated_axes):
        packed = shapes.dense_strides(tuple(1 if axis in repeated else n for axis, n in enumerate(source.shape)))
        is_refused = _is_refused(source.shape, tuple(0 if a in repeated else n for a, n in enumerate(packed)), wanted)
    elif reordering is not None:
        is_refused = _is_refused_after(reordering, history, wanted)
    else:
        is_refused = source.origin is not None and _leaves_gaps(source.origin, view, wanted)
    if not is_refused and not (history and history[0] is reordering and _spells_out_merge(view, reordering)):
        return None
    after = history[: history.index(reordering)] if reordering else []
    is_inherited = any(op.traits.memory is Memory.FRESH for op in after)
    return Refusal(Proof.INHERITED if is_inherited else Proof.BY_SIZE, reordering or source.origin)


def _history(tensor: Tensor) -> Iterator[Op]:
    """The operations that its layout comes from, the latest first."""
    while (op := tensor.origin) is not None and op.operands:
        yield op
        tensor = op.operands[0].tensor
        if not (_keeps_order(op) or _cuts_only(op) or op.traits.shape in _REORDERING) or tensor.contiguous:
            return


def _keeps_order(op: Op) -> bool:
    row = op.traits
    if row.memory is Memory.FRESH:
        return kernels.keeps_order(row) and row.packed
    return row.shape == "same" and not row.rarely_copies


def _cuts_only(op: Op) -> bool:
    """A subscript that keeps every axis."""
    region = op.result.region if op.result else None
    return region is not None and all(isinstance(part, Slice) or slices.is_ellipsis(part) for part in region)


def _may_be_whole(op: Op) -> bool:
    parts = [part for part in (op.result.region if op.result else None) or () if isinstance(part, Slice)]
    bounds = (bound for part in parts for bound in (part.lower, part.upper, part.step))
    return any(bound is not NONE and whole_number(bound) is None for bound in bounds)


def _holds_for_any_size(view: Op, shape: Shape, wanted: Shape) -> bool:
    """An axis of size 1 can always be merged, but a `view` that spells out several sizes does not count on one."""
    return not any(isinstance(size, Symbol) for size in shape) or (view.name == "view" and len(wanted) > 1)


def _is_refused(shape: Shape, strides: Shape, wanted: Shape) -> bool:
    """Where the sizes cannot be matched up, each run of adjacent axes still needs a wanted axis of its own."""
    if (fits := shapes.can_view(shape, strides, wanted)) is not None:
        return not fits
    kept = len(commonprefix([shape, wanted]))  # noqa: RUF071  (these are no paths)
    shape, strides, wanted = shape[kept:], strides[kept:], wanted[kept:]
    spare = _axes(wanted) - len(shapes.breaks(shape, strides)) - 1
    # With no axis to spare, a size that is written out would have to be that of the last run, which is not known.
    regroups = spare == 0 < len(wanted) - 1 and isinstance(shape[-1], Symbol) and _is_written_out(wanted[-1])
    return _axes(wanted) > 0 and (spare < 0 or regroups)


def _is_written_out(size: int) -> bool:
    return size > 1 and not isinstance(size, Symbol)


def _is_refused_after(reordering: Op, history: list[Op], wanted: Shape) -> bool:
    """Takes what was transposed to be contiguous, unless something says otherwise."""
    base, later = reordering.operands[0].tensor, history[: history.index(reordering)]
    if memory.takes_reordered_input(reordering) or not all(_keeps_order(op) or _cuts_only(op) for op in later):
        return False
    rank = base.rank or _least_rank(reordering)
    order = shapes.axis_order(reordering.traits, reordering.arguments, rank) if reordering.row else None
    if order is None:
        return False
    shape = base.shape or tuple(range(2, len(order) + 2))
    sizes, strides = (tuple(values[axis] for axis in order) for values in (shape, shapes.dense_strides(shape)))
    if base.shape is not None and not later:
        return _is_refused(sizes, strides, wanted)
    # With no axes but these, a view to one axis for each run would change nothing, so there are more.
    is_open = base.shape is None and reordering.name != "t"
    return len(shapes.breaks(sizes, strides)) + is_open >= _axes(wanted) > 0


def _spells_out_merge(view: Op, permutation: Op) -> bool:
    """As `view(n, h, w * c)` does: each size stands for one axis, and each product for one for each factor."""
    base, call = permutation.operands[0].tensor, view.site.node
    order = shapes.axis_order(permutation.traits, permutation.arguments, base.rank)
    if order is None or view.name != "view" or not isinstance(call, ast.Call):
        return False
    spans = list(map(_factors, call.args))
    if sum(spans) != len(order) or memory.takes_reordered_input(permutation) or 1 in (base.shape or ()):
        return False
    merged = (order[end - span : end] for span, end in zip(spans, accumulate(spans), strict=True))
    return any(second != first + 1 for axes in merged for first, second in pairwise(axes))


def _factors(size: ast.expr) -> int:
    if isinstance(size, ast.BinOp) and isinstance(size.op, ast.Mult):
        return _factors(size.left) + _factors(size.right)
    return 1


def _least_rank(reordering: Op) -> int | None:
    axes = [whole_number(given.value) for name, given in reordering.arguments.items() if name in ("dim0", "dim1")]
    if not axes or None in axes:
        return None
    first, last = (max((sign * axis + (sign > 0) for axis in axes if axis is not None), default=0) for sign in (1, -1))
    return max(first, 0) + max(last, 0)


def _leaves_gaps(op: Op, view: Op, wanted: Shape) -> bool:
    """Part of an inner axis was cut out, and the view merges that axis with the one before it."""
    region = op.result.region if op.result and _cuts_only(op) else None
    cut = [at for at, part in enumerate(region or ()) if at and isinstance(part, Slice) and not part.whole]
    if not cut or region is None:
        return False
    given = view.arguments["size"].value if "size" in view.arguments else None
    makes_rows = isinstance(given, Sequence) and len(wanted) == 2 and whole_number(given.items.values[0]) == -1
    return _axes(wanted) == 1 or (makes_rows and cut[0] < len(region) - 1)


def _axes(shape: Shape) -> int:
    return sum(size != 1 for size in shape)
