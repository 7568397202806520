"""One file's text, its tree and the positions in it."""

from __future__ import annotations

import ast
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Protocol

from codemods.findings import Edit, Span
from codemods.source.edits import EditError, apply_edits
from codemods.source.lines import LINE_END, line_starts
from codemods.source.recovery.masking import Masked, mask, parse
from codemods.source.recovery.opaque import Opaque, graft

if TYPE_CHECKING:

    class Positioned(Protocol):
        lineno: int
        col_offset: int
        end_lineno: int
        end_col_offset: int


_BLOCK_OPENING = re.compile(
    r"(?:\A|[\r\n])([ \t]*)(?:def|class|if|for|while|with|try)\b[^\r\n]*:[ \t]*[\r\n]+(?=\1([ \t]+)[^\s#])"
)


@dataclass(frozen=True)
class Cell:
    """A notebook's code cell within the joined text."""

    number: int  # from 1, among cells of every kind
    start: int
    end: int  # of the cell's own text
    lines_end: int  # after the line end that it was lent, if it has none


class Source:
    """Decoded text, without a BOM and with its line ends as saved. It never changes; all else is worked out lazily.

    Offsets count characters from 0. A notebook is its code cells, each ending in a line end and followed by one blank
    line, so that the end of one cell and the start of the next are different offsets.
    """

    is_stub = False  # it stands in for a library, and is no part of the user's program

    def __init__(self, path: str, text: str, cells: tuple[Cell, ...] | None = None) -> None:
        self.path = path
        self.text = text
        self.is_notebook = cells is not None
        self.cells = cells or ()
        self.scopes: dict[ast.AST, Any] = {}  # kept here by `Scope.of`

    @classmethod
    def of_cells(cls, path: str, cells: Iterable[tuple[int, str]]) -> Source:
        """A notebook, from the number and text of each code cell."""
        pieces, placed, start = [], [], 0
        for number, text in cells:
            newline = (LINE_END.findall(text) or ["\n"])[-1]
            lines = text if text.endswith(newline) else text + newline
            placed.append(Cell(number, start, start + len(text), start + len(lines)))
            pieces.append(lines + newline)
            start += len(pieces[-1])
        return cls(path, "".join(pieces), tuple(placed))

    def __repr__(self) -> str:
        return f"Source({self.path!r})"

    def __reduce__(self) -> tuple[type[Source], tuple[str, str, tuple[Cell, ...] | None]]:
        return Source, (self.path, self.text, self.cells if self.is_notebook else None)

    @cached_property
    def tree(self) -> ast.Module:
        """The syntax tree, with an `OpaqueStatement` for each statement that does not parse."""
        tree = self._masking.tree or parse(self.masked)
        for part in self._masking.skipped:
            graft(tree, part, self._ast_position(part.start), self._ast_position(part.end))
        return tree

    @property
    def masked(self) -> str:
        """The text that was really parsed. It has the same length and the same line ends."""
        return self._masking.text

    @cached_property
    def opaque(self) -> list[Opaque]:
        """The Python code that was skipped. A notebook's shell lines and harmless magics are only in the tree."""
        return [part for part in self._masking.skipped if not (part.is_magic and part.only_reads)]

    @property
    def skipped(self) -> list[Opaque]:
        """Every masked range: `opaque`, and a notebook's own syntax."""
        return self._masking.skipped

    @property
    def async_keywords(self) -> list[tuple[int, int]]:
        """The range of each `async` that names an argument. It is `ASYNC` in the tree and in the masked text."""
        return self._masking.async_keywords

    def offset(self, line: int, utf8_column: int) -> int:
        """The offset of a position as `ast` and the interpreter give it."""
        start = self._starts[line - 1]
        if self.text.isascii():
            return start + utf8_column
        head = self.masked[start : start + utf8_column]
        return start + (utf8_column if head.isascii() else len(head.encode()[:utf8_column].decode(errors="ignore")))

    def range_of(self, node: ast.AST) -> tuple[int, int]:
        at: Positioned = node  # type: ignore[assignment]
        return self.offset(at.lineno, at.col_offset), self.offset(at.end_lineno, at.end_col_offset)

    def span_of(self, node: ast.AST) -> Span:
        return Span(self.path, *self.range_of(node))

    def position(self, offset: int) -> tuple[int, int]:
        """The line and the column in characters, both from 1."""
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1

    @property
    def line_count(self) -> int:
        """Counts the empty line after a final line end."""
        return len(self._starts)

    def line_start(self, line: int) -> int:
        return self._starts[line - 1] if line <= len(self._starts) else len(self.text)

    def line_end(self, line: int) -> int:
        """The offset after the line's line end."""
        return self.line_start(line + 1)

    def line_text(self, line: int) -> str:
        """The line without its line end."""
        return self.text[self.line_start(line) : self.line_end(line)].rstrip("\r\n")

    def newline_at(self, offset: int) -> str:
        """The line end of the line at `offset`, or of the line above where that has none."""
        line = self.position(offset)[0]
        match = LINE_END.search(self.text, self.line_start(max(min(line, self.line_count - 1), 1)))
        return match[0] if match else "\n"

    @cached_property
    def indent_unit(self) -> str:
        """What this file most often adds to indent a block."""
        units = Counter(match[2] for match in _BLOCK_OPENING.finditer(self.text))
        return units.most_common(1)[0][0] if units else "    "

    def cell_at(self, offset: int) -> Cell | None:
        return self.cells[bisect_right(self.cells, offset, key=lambda cell: cell.start) - 1] if self.cells else None

    def cell_text(self, cell: Cell) -> str:
        return self.text[cell.start : cell.end]

    def edited(self, edits: Iterable[Edit]) -> Source:
        """A new source with the edits made. Raises `EditError` if they overlap, or if one spans two cells."""
        if not self.is_notebook:
            return Source(self.path, apply_edits(self.text, edits))
        by_cell: dict[Cell, list[Edit]] = {cell: [] for cell in self.cells}
        for edit in edits:
            cell, local = self._within_cell(edit)
            by_cell[cell].append(local)
        return Source.of_cells(
            self.path, ((cell.number, self._edited_cell(cell, by_cell[cell])) for cell in self.cells)
        )

    def _within_cell(self, edit: Edit) -> tuple[Cell, Edit]:
        touched = [cell for cell in self.cells if cell.start < edit.end and edit.start < cell.end]
        cell = touched[0] if touched else self.cell_at(edit.start)
        if cell is None or len(touched) > 1:
            raise EditError("the change would span two cells")
        start, end = (min(max(at, cell.start), cell.lines_end) - cell.start for at in (edit.start, edit.end))
        return cell, replace(edit, start=start, end=end)

    def _edited_cell(self, cell: Cell, edits: list[Edit]) -> str:
        text = apply_edits(self.text[cell.start : cell.lines_end], edits)
        return text.removesuffix(self.text[cell.end : cell.lines_end])

    @cached_property
    def _starts(self) -> list[int]:
        return line_starts(self.text)

    @cached_property
    def _masking(self) -> Masked:
        if not self.is_notebook:
            return mask(self.text)
        joined = Masked("")  # cell by cell, so that an open bracket or block ends with its cell
        for start, end in pairwise([*(cell.start for cell in self.cells), len(self.text)]):
            joined.append(mask(self.text[start:end], is_cell=True))
        return joined

    def _ast_position(self, offset: int) -> tuple[int, int]:
        line = self.position(offset)[0]
        return line, len(self.masked[self.line_start(line) : offset].encode())
