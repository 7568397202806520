"""Applying text edits, and finding the smallest ones between two texts."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from codemods.findings import Edit
from codemods.source.lines import split_lines


class EditError(ValueError):
    """The edits cannot be applied to this text."""


def overlap(first: Edit, second: Edit) -> bool:
    """Whether they concern the same text. An insertion concerns whatever it touches, another insertion too."""
    if first.start == first.end or second.start == second.end:
        return first.start <= second.end and second.start <= first.end
    return first.start < second.end and second.start < first.end


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """`text` with all the edits made. Insertions at one offset keep the order in which they were given."""
    pieces = []
    done = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        if not done <= edit.start <= edit.end <= len(text):
            raise EditError("the edits overlap or lie outside the text")
        pieces += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*pieces, text[done:]])


class Shifts:
    """Where offsets are once some sorted edits are made."""

    def __init__(self, edits: Sequence[Edit]) -> None:
        self._edits = edits
        self._growth = [0, *accumulate(len(edit.text) - (edit.end - edit.start) for edit in edits)]

    def of(self, offset: int) -> int:
        """Inside replaced text, that is the replacement's start."""
        passed = bisect_right(self._edits, offset, key=lambda edit: edit.end)
        return self._growth[passed] + (min(offset, self._edits[passed].start) if passed < len(self._edits) else offset)

    def of_range(self, start: int, end: int) -> tuple[int, int]:
        first = self.of(start)
        return first, max(first, self.of(end - 1) + 1) if end > start else first


def inverse(text: str, edits: Iterable[Edit]) -> list[Edit]:
    """The edits that take the sorted `edits` of `text` back."""
    undoing = []
    shift = 0
    for edit in edits:
        undoing.append(Edit(edit.start + shift, edit.start + shift + len(edit.text), text[edit.start : edit.end]))
        shift += len(edit.text) - (edit.end - edit.start)
    return undoing


def edits_between(old: str, new: str) -> list[Edit]:
    """Small edits that turn `old` into `new`. None of them parts a CRLF."""
    from difflib import SequenceMatcher

    old_lines, new_lines = split_lines(old), split_lines(new)
    starts = [0, *accumulate(map(len, old_lines))]
    edits = []
    for tag, first, last, new_first, new_last in SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        if tag == "replace" and last - first == new_last - new_first:
            pairs = zip(range(first, last), new_lines[new_first:new_last], strict=True)
            edits += [_narrowed(starts[row], old_lines[row], line) for row, line in pairs if old_lines[row] != line]
        elif tag != "equal":
            edits.append(
                _narrowed(starts[first], old[starts[first] : starts[last]], "".join(new_lines[new_first:new_last]))
            )
    return edits


def _narrowed(start: int, old: str, new: str) -> Edit:
    head = shared_start(old, new)
    if old[:head].endswith("\r"):
        head -= 1
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    if tail and old[-tail] == "\n" and "\r" in (old[-tail - 1 : -tail], new[-tail - 1 : -tail]):
        tail -= 1
    return Edit(start + head, start + len(old) - tail, new[head : len(new) - tail])


def shared_start(first: str, second: str) -> int:
    """The length of the prefix that they have in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(first), len(second)))
