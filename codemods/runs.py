"""What the rules made of each entry point, as plain data, and how much of it outlasts an edit."""

from __future__ import annotations

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from codemods.analysis.locality import LocalEdit
from codemods.findings import Edit, Finding, Fix, Span
from codemods.rules.base import Claim, FunctionKey
from codemods.source.edits import Shifts
from codemods.source.text import Source

Keys = tuple[FunctionKey, ...]


@dataclass(frozen=True)
class Run:
    entry: FunctionKey
    kind: str  # how the entry was run, and for which rules
    in_full: bool
    claims: tuple[Claim, ...]
    has_shortcuts: bool
    is_program: bool
    trains: bool
    called: Keys
    covered: Keys  # the functions of which a run on their own would add nothing
    read: Keys | None  # the functions that it depends on; None if it may depend on any
    own: FunctionKey | None  # the function that its trace began in


@dataclass(frozen=True)
class Kept:
    """The runs of a file's last survey that still hold."""

    runs: tuple[Run, ...]
    files: frozenset[str]  # all that they read
    is_whole: bool = True  # a new survey would make just these

    def after(self, edit: LocalEdit | Respelling) -> Kept:
        is_local = isinstance(edit, LocalEdit)
        runs = (run for run in self.runs if not isinstance(edit, LocalEdit) or _outlasts(run, edit))
        return Kept(tuple(_moved(run, edit) for run in runs), self.files, self.is_whole and not is_local)


class Respelling:
    """Edits after which every trace is what it was, at other offsets."""

    def __init__(self, old: Source, new: Source, edits: list[Edit]) -> None:
        self.path, self.shifts = old.path, Shifts(edits)
        self._old, self._new = old, new

    def line_now(self, line: int) -> int:
        """Of a line that is not replaced whole."""
        return line and self._new.position(self.shifts.of(self._old.line_start(line)))[0]


def _outlasts(run: Run, edit: LocalEdit) -> bool:
    """A finding in the edited file is made anew, since its fix and its advice may depend on any part of that file."""
    if run.read is None or any(path == edit.path and line in edit.lines for path, line in (run.entry, *run.read)):
        return False
    return not any(edit.path in _paths(claim.finding) for claim in run.claims if claim.finding)


def _paths(finding: Finding) -> list[str]:
    return [finding.span.path, *(place.span.path for place in finding.related), *(fix.path for fix in finding.fixes)]


def _moved(run: Run, edit: LocalEdit | Respelling) -> Run:
    def key(old: FunctionKey) -> FunctionKey:
        return (old[0], edit.line_now(old[1])) if old[0] == edit.path else old

    def span(old: Span) -> Span:
        return Span(old.path, *edit.shifts.of_range(old.start, old.end)) if old.path == edit.path else old

    def fix(old: Fix) -> Fix:
        return replace(old, rewrites=_with_ranges(old.rewrites, edit.shifts)) if old.path == edit.path else old

    def finding(old: Finding) -> Finding:
        related = tuple(replace(place, span=span(place.span)) for place in old.related)
        return replace(old, span=span(old.span), related=related, fixes=tuple(map(fix, old.fixes)))

    def claim(old: Claim) -> Claim:
        place, assumes = (old.key[0], span(old.key[1])), old.assumes and key(old.assumes)
        return replace(old, key=place, finding=old.finding and finding(old.finding), assumes=assumes)

    return replace(
        run,
        entry=key(run.entry),
        claims=tuple(map(claim, run.claims)),
        called=tuple(map(key, run.called)),
        covered=tuple(map(key, run.covered)),
        read=run.read and tuple(map(key, run.read)),
        own=run.own and key(run.own),
    )


def _with_ranges(part: Any, shifts: Shifts) -> Any:
    """In a rewrite, each pair of numbers is a range."""
    match part:
        case (int(start), int(end)):
            return shifts.of_range(start, end)
        case tuple():
            return tuple(_with_ranges(item, shifts) for item in part)
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{one.name: _with_ranges(getattr(part, one.name), shifts) for one in fields(part)})
    return part
