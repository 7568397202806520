"""The parts of a subscript."""

from __future__ import annotations

from codemods.analysis.facts.values import NONE, Const, Slice, Value


def is_ellipsis(part: Value) -> bool:
    return isinstance(part, Const) and part.value is Ellipsis


def spelled_out(parts: tuple[Value, ...], rank: int) -> list[Value] | None:
    """The subscript with a whole slice for each axis that it leaves out."""
    missing = rank - sum(part is not NONE and not is_ellipsis(part) for part in parts)
    if missing < 0:
        return None
    at = next((position for position, part in enumerate(parts) if is_ellipsis(part)), len(parts))
    return [*parts[:at], *[Slice(NONE, NONE, NONE)] * missing, *parts[at + 1 :]]
