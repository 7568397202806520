"""Spans as people count them."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass

from codemods.findings import Span
from codemods.source.text import Source

Sources = Callable[[str], Source]


@dataclass(frozen=True)
class DisplayPosition:
    """Lines and characters count from 1; in a notebook, within the cell."""

    path: str
    cell: int | None
    start: tuple[int, int]
    end: tuple[int, int]

    @classmethod
    def of(cls, span: Span, source: Source) -> DisplayPosition:
        cell = source.cell_at(span.start)
        above = lines_above(source, span.start)
        start, end = source.position(span.start), source.position(min(span.end, cell.end) if cell else span.end)
        number = cell.number if cell else None
        return cls(shown_path(span.path), number, (start[0] - above, start[1]), (end[0] - above, end[1]))

    def __str__(self) -> str:
        cell = f"cell {self.cell}:" if self.cell else ""
        return f"{self.path}:{cell}{self.start[0]}:{self.start[1]}"


def lines_above(source: Source, offset: int) -> int:
    """How many lines of a notebook's joined text come before the cell at `offset`."""
    cell = source.cell_at(offset)
    return source.position(cell.start)[0] - 1 if cell else 0


def shown_path(path: str) -> str:
    """Relative to the working folder, if it lies in there."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))
