"""Whether two views of one tensor overlap, from the subscripts that made them."""

from __future__ import annotations

from enum import Enum, auto

from codemods.analysis.facts import slices
from codemods.analysis.facts.heap import same
from codemods.analysis.facts.values import NONE, Slice, Symbol, Tensor, Value, whole_number
from codemods.analysis.table.schema import Memory

_LONG_AXIS = 1000  # stands in for a length that is not known
_MOST_AXES = 8
_KEEP_ELEMENTS = ("unsqueeze", "squeeze", "expand", "expand_as", "detach", "data")


class Overlap(Enum):
    HARMFUL = auto()
    FRAGILE = auto()  # each element is read before it is overwritten, but torch may refuse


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


def overlap(target: Tensor, source: Tensor) -> Overlap | None:
    """None unless the two are known to share some elements at different positions."""
    if source.parent is target and source.origin is not None and source.origin.name in ("t", "transpose"):
        return Overlap.HARMFUL
    (base, written), (other_base, read) = _cut(target), _cut(source)
    written_axes, read_axes = _axes(base, written), _axes(base, read)
    if base is not other_base or written_axes is None or read_axes is None:
        return None
    verdicts = set()
    for axis, (one, two) in enumerate(zip(written_axes, read_axes, strict=True)):
        if _equal(one, two):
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
