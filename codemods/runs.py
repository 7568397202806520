"""What the rules made of each entry point, as plain data, and how much of it outlasts an edit."""

from __future__ import annotations

from collections.abc import Iterable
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
        if isinstance(edit, Respelling):
            return replace(self, runs=tuple(_renumbered(_shifted(run, edit), edit) for run in self.runs))
        runs = (_renumbered(run, edit) for run in self.runs if _outlasts(run, edit))
        return Kept(tuple(runs), self.files, False)


class Respelling:
    """Edits after which every trace is what it was, at other offsets."""

    def __init__(self, old: Source, new: Source, edits: list[Edit]) -> None:
        self.path, self.shifts = old.path, Shifts(edits)
        self._old, self._new = old, new

    def line_now(self, line: int) -> int:
        """Of a line that is not replaced whole."""
        return line and self._new.position(self.shifts.of(self._old.line_start(line)))[0]


def _outlasts(run: Run, edit: LocalEdit) -> bool:
    """A claim in the edited file is made anew, since its fix may depend on any part of that file."""
    if run.read is None or any(path == edit.path and line in edit.lines for path, line in (run.entry, *run.read)):
        return False
    return not any(edit.path in _paths(claim) for claim in run.claims)


def _paths(claim: Claim) -> Iterable[str]:
    yield claim.key[1].path
    if claim.finding:
        yield from (place.span.path for place in claim.finding.related)
        yield from (fix.path for fix in claim.finding.fixes)


def _renumbered(run: Run, edit: LocalEdit | Respelling) -> Run:
    def now(key: FunctionKey) -> FunctionKey:
        return (key[0], edit.line_now(key[1])) if key[0] == edit.path else key

    if isinstance(edit, LocalEdit) and not edit.growth:
        return run
    return replace(
        run,
        entry=now(run.entry),
        claims=tuple(replace(claim, assumes=now(claim.assumes)) if claim.assumes else claim for claim in run.claims),
        called=tuple(map(now, run.called)),
        covered=tuple(map(now, run.covered)),
        read=run.read and tuple(map(now, run.read)),
        own=run.own and now(run.own),
    )


def _shifted(run: Run, edit: Respelling) -> Run:
    def span(old: Span) -> Span:
        return Span(old.path, *edit.shifts.of_range(old.start, old.end)) if old.path == edit.path else old

    def fix(old: Fix) -> Fix:
        return replace(old, rewrites=_with_ranges(old.rewrites, edit.shifts)) if old.path == edit.path else old

    def finding(old: Finding) -> Finding:
        related = tuple(replace(place, span=span(place.span)) for place in old.related)
        return replace(old, span=span(old.span), related=related, fixes=tuple(map(fix, old.fixes)))

    claims = (
        replace(claim, key=(claim.key[0], span(claim.key[1])), finding=claim.finding and finding(claim.finding))
        for claim in run.claims
    )
    return replace(run, claims=tuple(claims))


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
