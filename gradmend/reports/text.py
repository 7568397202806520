"""Findings for people: with code frames, or a line each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from codemods.findings import Effect, Finding, Fix, Severity, Span
from codemods.source.text import Source
from gradmend.terminal.output import Line, printable, width
from gradmend.terminal.places import DisplayPosition, Sources, lines_above

SEVERITY_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "bold yellow", Severity.HINT: "bold cyan"}
_MARGIN = "bold blue"
_WIDEST = 160  # characters of a source line


@dataclass(frozen=True)
class _Mark:
    span: Span
    symbol: str
    style: str
    label: str = ""


def headline(finding: Finding, sources: Sources) -> Line:
    place = DisplayPosition.of(finding.span, sources(finding.span.path))
    label = f"{finding.severity} {finding.code}"
    return [(f"{place}:", "bold"), " ", (label, SEVERITY_STYLES[finding.severity]), " ", finding.message]


def describe_fix(fix: Fix) -> str:
    return f"fix{cautions(fix)}: {fix.title}"


def cautions(fix: Fix) -> str:
    """What to know before accepting the fix, in brackets after a space; or nothing."""
    notes = ["changes results"] * (fix.effect is Effect.CORRECTS) + ["unsafe"] * (not fix.safe)
    return f" ({', '.join(notes)})" if notes else ""


def framed(finding: Finding, fix: Fix | None, sources: Sources) -> Iterator[Line]:
    """The headline, the code at the finding and at its related places, and what to do."""
    yield headline(finding, sources)
    marks = [_Mark(finding.span, "^", SEVERITY_STYLES[finding.severity])]
    marks += [_Mark(related.span, "-", _MARGIN, related.message) for related in finding.related]
    groups: dict[tuple[str, int | None], list[_Mark]] = {}
    digits = 1
    for mark in marks:
        if (source := sources(mark.span.path)).text:
            place = DisplayPosition.of(mark.span, source)
            groups.setdefault((mark.span.path, place.cell), []).append(mark)
            digits = max(digits, len(str(place.start[0])))
    margin = " " * digits
    for group in groups.values():
        source = sources(group[0].span.path)
        if group[0] is not marks[0]:
            yield [(f"{margin}::: ", _MARGIN), str(DisplayPosition.of(group[0].span, source))]
        yield from _frame(source, group, margin)
    if finding.observed:
        yield [(f"{margin} = ", _MARGIN), "seen in the run"]
    if fix:
        yield [(f"{margin} = ", _MARGIN), describe_fix(fix)]
    if finding.advice and not (fix and fix.safe):
        yield [(f"{margin} = ", _MARGIN), finding.advice]
    yield []


def _frame(source: Source, marks: list[_Mark], margin: str) -> Iterator[Line]:
    by_line: dict[int, list[_Mark]] = {}
    for mark in sorted(marks, key=lambda mark: mark.span.start):
        by_line.setdefault(source.position(mark.span.start)[0], []).append(mark)
    above = lines_above(source, marks[0].span.start)

    def numbered(line: int, first: int) -> Line:
        text = source.line_text(line)
        shown = "..." * (first > 0) + _shown(text[first : first + _WIDEST]) + "..." * (len(text) > first + _WIDEST)
        return [(f"{line - above:>{len(margin)}} |", _MARGIN), f" {shown}".rstrip()]

    yield [(f"{margin} |", _MARGIN)]
    previous = None
    for line, on_line in by_line.items():
        if previous is not None and line - previous > 1:
            yield numbered(line - 1, 0) if line - previous == 2 else [("...", _MARGIN)]
        text, start = source.line_text(line), source.line_start(line)
        window = None
        for mark in on_line:
            column = mark.span.start - start
            if window is None or column >= window + _WIDEST:
                window = 0 if column < _WIDEST - 20 else column - 40
                yield numbered(line, window)
            indent = width("..." * (window > 0) + _shown(text[window:column]))
            length = width(_shown(text[column : min(mark.span.end - start, window + _WIDEST)]))
            underline = f"{mark.symbol * max(length, 1)} {mark.label}".rstrip()
            yield [(f"{margin} | ", _MARGIN), " " * indent, (underline, mark.style)]
        previous = line


def _shown(code: str) -> str:
    return printable(code.replace("\t", "    "))
