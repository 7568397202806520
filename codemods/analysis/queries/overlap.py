"""Whether two views of one tensor overlap, from the subscripts that made them."""

from __future__ import annotations

import ast
from enum import Enum, auto

from codemods.analysis.facts import shapes, slices
from codemods.analysis.facts.heap import same
from codemods.analysis.facts.trace import Mention, Operand, Write
from codemods.analysis.facts.values import NONE, Slice, Symbol, Tensor, Value, whole_number
from codemods.analysis.queries import aliases, graph
from codemods.analysis.table.schema import Memory
from codemods.syntax import tree

_LONG_AXIS = 1000  # stands in for a length that is not known
_MOST_AXES = 8
_KEEP_ELEMENTS = ("unsqueeze", "squeeze", "expand", "expand_as", "detach", "data")


class Overlap(Enum):
    HARMFUL = auto()
    FRAGILE = auto()  # each element is read before it is overwritten, but torch may refuse
    REPEATED = auto()  # one row is copied to all, itself included: right, but refused for some shapes
    REFUSED = auto()  # the target is its own index


def _cut(view: Tensor) -> tuple[Tensor, tuple[Value, ...]]:
    """The tensor that a view was cut from by one subscript, and that subscript."""
    while view.parent is not None and view.origin is not None and view.origin.name in _KEEP_ELEMENTS:
        view = view.parent
    while view.parent is not None and view.region is not None and all(_takes_all(part) for part in view.region):
        view = view.parent
    if view.parent is not None and view.region is not None:
        base, _ = _cut(view.parent) if view.parent.link is Memory.UNTRACKED else (view.parent, ())
        return base, view.region
    return view, ()


def _takes_all(part: Value) -> bool:
    return part is NONE or slices.is_ellipsis(part) or (isinstance(part, Slice) and part.whole)


def _axes(base: Tensor, parts: tuple[Value, ...]) -> list[Value] | None:
    full = slices.spelled_out(parts, base.rank or _MOST_AXES)
    return None if full is None else [part for part in full if part is not NONE]


def _equal(first: Value, second: Value) -> bool:
    if isinstance(first, Slice) and isinstance(second, Slice):
        return same(first.lower, second.lower) and same(first.upper, second.upper) and same(first.step, second.step)
    return same(first, second)


def identical(first: Tensor, second: Tensor) -> bool:
    (base, one), (other_base, two) = _cut(first), _cut(second)
    return base is other_base and len(one) == len(two) and all(map(_equal, one, two))


def _positions(part: Value, length: int) -> range | None:
    if not isinstance(part, Slice):
        at = whole_number(part)
        return None if at is None else range(at % length, at % length + 1)
    bounds = (part.lower, part.upper, part.step)
    if any(bound is not NONE and whole_number(bound) is None for bound in bounds) or whole_number(part.step) == 0:
        return None
    return range(length)[slice(*map(whole_number, bounds))]


def _is_shifted(head: Value, tail: Value) -> bool:
    """Whether they are `:-n` and `n:`, for a shift that is not known. A window of more than two such parts overlaps."""
    if not isinstance(head, Slice) or not isinstance(tail, Slice) or not isinstance(head.upper, Tensor):
        return False
    made = head.upper.origin
    negated = made.arguments["input"].value if made and made.name == "neg" else head.upper.members.get(ast.USub)
    is_negated = negated is not None and same(negated, tail.lower)
    return is_negated and all(bound is NONE for bound in (head.lower, head.step, tail.upper, tail.step))


def overlap(target: Tensor, source: Tensor) -> Overlap | None:
    """How a write to `target` overlaps `source`. None unless they share elements at different positions."""
    is_transposed = source.origin is not None and source.origin.name in ("t", "transpose")
    if is_transposed and source.parent is not None and (source.parent is target or identical(source.parent, target)):
        return Overlap.HARMFUL
    (base, written), (other_base, read) = _cut(target), _cut(source)
    written_axes, read_axes = _axes(base, written), _axes(base, read)
    if base is not other_base or written_axes is None or read_axes is None:
        return None
    verdicts = set()
    for axis, (one, two) in enumerate(zip(written_axes, read_axes, strict=True)):
        if _equal(one, two):
            continue
        if _is_shifted(one, two) or _is_shifted(two, one):
            verdicts.add(Overlap.HARMFUL)
            continue
        length = base.shape[axis] if base.shape and not isinstance(base.shape[axis], Symbol) else _LONG_AXIS
        to, origin = _positions(one, length or 1), _positions(two, length or 1)
        if to is not None and origin is None and len(to) == length and not isinstance(two, Slice):
            origin = range(1)  # some one position
        if to is None or origin is None or not any(at in to for at in origin[:4096]):
            return None
        if to != origin:
            ahead = len(to) == len(origin) and origin.start > to.start
            verdicts.add(Overlap.FRAGILE if ahead and axis > 0 else Overlap.HARMFUL)
    return Overlap.HARMFUL if Overlap.HARMFUL in verdicts else verdicts.pop() if verdicts else None


def is_uneven(write: Write, expanded: Tensor) -> bool | None:
    """Whether the write treats the copies differently. None if that depends on sizes that are not known."""
    steps = list(write.target.lineage())
    steps = [one for one in steps[: steps.index(expanded)] if one.link is Memory.VIEW or one.link is Memory.PIECE]
    varies = bool(write.sources) and any(o.tensor.rank != 0 for o in write.sources)
    if not steps and not varies:
        return False
    axes, rank = expanded.repeated_axes, expanded.rank
    if axes is None and rank is not None and not varies:
        axes = _axis_made_for_copies(expanded, rank)
    if axes is None or rank is None or expanded.shape is None:
        return None
    if not steps:
        return any(_varies_along(shapes.of(o.tensor), rank, axes) for o in write.sources)
    parts = slices.spelled_out(steps[-1].region, rank) if steps[-1].region is not None else None
    if parts is None:
        return None
    parts = [part for part in parts if part is not NONE]
    if any(not (isinstance(parts[axis], Slice) and parts[axis].whole) for axis in axes):  # type: ignore[attr-defined]
        return True
    return None if varies or len(steps) > 1 or write.op.traits.checks_overlap else False


def _axis_made_for_copies(expanded: Tensor, rank: int) -> frozenset[int] | None:
    """`x.unsqueeze(2).expand(a, b, c)` repeats that axis, whatever is known of the other sizes."""
    axes, source = set[int](), expanded.parent
    made = source.origin if source else None
    if made is not None and made.name == "unsqueeze" and made.operands[0].tensor.shape is None:
        axis = shapes.axis_of(made.arguments.get("dim"), rank)
        before = made.operands[0].tensor.origin
        axes.update([] if axis is None or (before and before.name == "unsqueeze") else [axis])
    return frozenset(axes) or None


def _varies_along(shape: tuple[int, ...] | None, rank: int, axes: frozenset[int]) -> bool:
    return shape is None or any(axis - rank >= -len(shape) and shape[axis - rank] != 1 for axis in axes)


def overlap_with_source(write: Write, operand: Operand, previous: Write | None) -> Overlap | None:
    source = operand.tensor
    if source.owner is not write.target.owner:
        return None
    if operand.parameter in ("index", "mask"):  # a mask that is only filled from is read in full first
        varies = any(o.tensor.is_tensor and o.tensor.rank != 0 for o in write.op.operands_for("src"))
        is_scattered = write.op.name == "setitem" and (varies or source.dtype == "int64")
        return Overlap.REFUSED if is_scattered and source is write.target else None
    statement = write.op.site.statement
    swaps = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple)
    if swaps and previous is not None and previous.op.site.statement is statement and source.origin is not None:
        in_statement = operand.expression is not None and tree.contains(statement, operand.expression)
        if in_statement and source.origin.time < previous.time and identical(previous.target, source):
            return Overlap.HARMFUL
    found = None if "index" in write.op.arguments else overlap(write.target, source)
    return (
        Overlap.REPEATED
        if found and write.op.name in ("copy", "setitem") and _is_row_of(source, write.target)
        else found
    )


def _is_row_of(source: Tensor, target: Tensor) -> bool:
    """Whether it is a leading position of the whole target, so that each element is copied onto itself or elsewhere."""
    (base, read), (_, written) = _cut(source), _cut(target)
    return not written and source.parent is base and not any(isinstance(p, Slice) or _takes_all(p) for p in read)


def read_after_overwrite(first: Write, second: Write) -> Mention | None:
    """Two parts of a tensor are each assigned from the other, the second from a named view of what the first replaced.

    The name is meant to hold the old values if the second write copies it, as in a swap, or if the first reads it too,
    as in a rotation. But `x + h * v` is a step, and the next step may be meant to see its result.
    """
    if first.target.owner is not second.target.owner or {first.op.name, second.op.name} != {"setitem"}:
        return None
    read = [_views_read(write, first.target.owner) for write in (first, second)]
    is_exchange = first.target.is_tensor and any(identical(view, second.target) for view in read[0])
    for view in read[1] if is_exchange and not identical(first.target, second.target) else ():
        binding = aliases.binding_of(view, second.op.site.frame)
        if binding is None or binding.time > first.op.time or view.writes or not identical(view, first.target):
            continue
        is_copied = any(operand.tensor is view for operand in second.sources)
        if is_copied or (view in read[0] and all(user.traits.scales for user in view.users)):
            return binding
    return None


def _views_read(write: Write, owner: Tensor) -> list[Tensor]:
    """The views of `owner` that the write's own statement computes the new values from."""
    found = graph.walk(
        write.sources, follows=lambda *_: True, stops=lambda op: op.site.statement is not write.op.site.statement
    )
    return [operand.tensor for _, operand in found.edges if operand.tensor.owner is owner]
