"""The `primaryLocationLineHash` by which GitHub follows an alert while lines are added above it."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from codemods.source.lines import line_starts

_WINDOW = 100  # UTF-16 code units, counted from the start of the line, without spaces and tabs
_BASE = 37


class Fingerprints:
    """Of one file. They are those of GitHub's upload action, which warns of any other."""

    def __init__(self, text: str) -> None:
        self._text = text.replace("\r\n", "\n").replace("\r", "\n").replace(" ", "").replace("\t", "") + "\uffff"

    def of_line(self, line: int) -> str:
        start, occurrence = self._lines[min(line, len(self._lines)) - 1]
        units = self._text[start : start + _WINDOW].ljust(_WINDOW, "\0").encode("utf-16-be", "surrogatepass")
        total = 0
        for at in range(0, 2 * _WINDOW, 2):
            total = (total * _BASE + int.from_bytes(units[at : at + 2])) % 2**64
        return f"{total:x}:{occurrence}"

    @cached_property
    def _lines(self) -> list[tuple[int, int]]:
        """Where each starts, and how many so far have had its window."""
        seen, lines = Counter[str](), []
        for start in line_starts(self._text):
            seen[window := self._text[start : start + _WINDOW]] += 1
            lines.append((start, seen[window]))
        return lines
