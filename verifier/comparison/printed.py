"""Compares what the project's code printed: all that the original said must be said again, in its order."""

from __future__ import annotations

import collections
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from verifier.comparison.evidence import OtherResult
from verifier.comparison.tolerance import Tolerance
from verifier.records.recording import Line, Recording

# How a tensor is shown, addresses, and times of day are no results.
_DECORATION = re.compile(
    r"\btensor\(|, (?:grad_fn=<.*?>|requires_grad=True|dtype=torch\.\w+|device='.*?')|0x[0-9a-f]+|\d+:\d\d(?::[\d.]+)?"
)
_NUMBER = re.compile(r"-?(?:\d+\.\d*|\.\d+|\d+)(?:e[-+]?\d{1,3})?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|[^\W\d]\w*")

Unsteady = set[tuple[Line, int | None]]  # a line of the program, and a token of what it prints; None for all of them


@dataclass(frozen=True)
class _Printed:
    line: Line
    text: str
    tokens: tuple[str, ...]
    progress: float


def unsteady_tokens(first: Recording, second: Recording) -> Unsteady:
    """What differs between two runs of one version."""
    by_line: dict[Line, tuple[list[_Printed], list[_Printed]]] = collections.defaultdict(lambda: ([], []))
    for side, run in enumerate((first, second)):
        for printed in _lines(run):
            by_line[printed.line][side].append(printed)
    found: Unsteady = set()
    for line, (ones, others) in by_line.items():
        if [len(one.tokens) for one in ones] != [len(other.tokens) for other in others]:
            found.add((line, None))
            continue
        for one, other in zip(ones, others, strict=True):
            for index, (a, b) in enumerate(zip(one.tokens, other.tokens, strict=True)):
                if a != b:
                    found.add((line, index if _NUMBER.fullmatch(a) else None))
    return found


def other_output(
    expected: Recording, actual: Recording, tolerance: Tolerance, unsteady: Unsteady, *, is_exact: bool, horizon: float
) -> Iterator[OtherResult]:
    """With `is_exact`, no rounding has moved a last digit. From the `horizon` on, `actual` may be cut off."""
    lines, start = _lines(actual), 0
    for old in _lines(expected):
        if (old.line, None) in unsteady:
            continue
        matches = (
            index
            for index in range(start, len(lines))
            if len(old.tokens) == len(lines[index].tokens)
            and all(
                a == b or (old.line, place) in unsteady or _are_one_number(a, b, tolerance, is_exact)
                for place, (a, b) in enumerate(zip(old.tokens, lines[index].tokens, strict=True))
            )
        )
        found = next(matches, None)
        if found is not None:
            start = found + 1
        elif old.progress < horizon and not actual.is_muted:
            instead = f", but `{_short(lines[start])}`" if start < len(lines) else ""
            yield "output", f"it does not print or write `{_short(old)}` as the original did{instead}", None
            return


def _lines(run: Recording) -> list[_Printed]:
    parts, pending = [], ""
    for index, (line, text, progress) in enumerate(run.printed, 1):
        *whole, pending = re.split(r"[\r\n]", pending + text + "\n" * (index == len(run.printed)))
        parts += [(line, part, progress) for part in whole]
    for line, text in run.written:  # as if each step had written one line
        rows = text.splitlines()
        parts += [(line, row, run.progress - (len(rows) - index)) for index, row in enumerate(rows, 1)]
    found = (_Printed(line, text, tuple(_TOKEN.findall(_DECORATION.sub("", text))), at) for line, text, at in parts)
    return [printed for printed in found if printed.tokens]


def _are_one_number(first: str, second: str, tolerance: Tolerance, is_exact: bool) -> bool:
    if not (_NUMBER.fullmatch(first) and _NUMBER.fullmatch(second)) or not re.search("[.e]", first + second):
        return False
    steps = {10.0 ** min(int(Decimal(text).as_tuple().exponent), 300) for text in (first, second)}
    # A whole number is printed as `1.` or `1.0`, which is no reason to let 1.4 pass for it.
    slack = min(max(steps), 0.01) * 1.001 if len(steps) > 1 or not is_exact else 0.0
    return tolerance.are_close(float(first), float(second), slack)


def _short(printed: _Printed) -> str:
    return textwrap.shorten(printed.text, 80, placeholder="...")
