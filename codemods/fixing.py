"""Applies fixes, round after round, until none is left. It changes texts in memory only."""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from codemods.checking import Checker, Failure
from codemods.findings import Edit, Finding, Fix, Span
from codemods.observations import Observation
from codemods.runs import Respelling
from codemods.source.edits import EditError, Shifts, inverse, overlap
from codemods.source.limits import TOO_DEEP, is_too_deep
from codemods.source.recovery.masking import PARSE_ERRORS
from codemods.source.text import Source

MAX_PASSES = 50

_BARE_WORD = re.compile(r"(?<![.\w])[^\W\d]\w*")

Choose = Callable[[Finding], Fix | None]


class FixError(Exception):
    """The fix cannot be made in this text. The message says why."""


@dataclass(frozen=True)
class Proposal:
    """A fix, as edits of the text in which it was found."""

    finding: Finding
    fix: Fix
    source: Source
    edits: tuple[Edit, ...]

    @cached_property
    def new_words(self) -> frozenset[str]:
        """Those of its text that are no name of the file's yet."""
        return frozenset(word for edit in self.edits for word in _BARE_WORD.findall(edit.text)) - _names(self.source)

    @cached_property
    def new_names(self) -> frozenset[str]:
        """The variables that it introduces."""
        if not self.new_words:  # as for most fixes, which then cost no parse
            return frozenset()
        try:
            nodes = ast.walk(self.source.edited(self.edits).tree)
        except EditError:
            return frozenset()
        bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        return frozenset(bound - _names(self.source))


def propose(finding: Finding, fix: Fix, source: Source) -> Proposal:
    from codemods.rewrites.render import RewriteError, edits_for  # LibCST is slow to import

    if _is_too_deep(source):  # LibCST would overflow the stack
        raise FixError(TOO_DEEP)
    try:
        edits = tuple(edits_for(fix, source))
    except RewriteError as error:
        raise FixError(str(error)) from None
    return Proposal(finding, fix, source, edits)


def merged_edits(proposals: Iterable[Proposal]) -> list[Edit]:
    """Their edits in order, tidied. One that several share, such as an added import, counts once."""
    from codemods.rewrites.tidy import tidied

    proposals = list(proposals)
    edits: list[Edit] = []
    known: set[Edit] = set()
    for proposal in proposals:
        edits += [edit for edit in proposal.edits if edit not in known]
        known.update(proposal.edits)
    edits.sort(key=lambda edit: (edit.start, edit.end))
    return tidied(proposals[0].source, edits) if proposals else []


def conflict(first: Proposal, second: Proposal) -> bool:
    """Whether they touch the same text, or each took the same unused name for a variable of its own."""
    if _touch(first, second):
        return True
    may_clash = set(first.edits) != set(second.edits) and not first.new_words.isdisjoint(second.new_words)
    return may_clash and not first.new_names.isdisjoint(second.new_names)


def _touch(first: Proposal, second: Proposal) -> bool:
    ours, theirs = set(first.edits), set(second.edits)
    return any(overlap(one, other) for one in ours - theirs for other in theirs - ours)


class Batch:
    """Proposals for one text, no two of which conflict. Each is compared only with those near it."""

    def __init__(self) -> None:
        self.proposals: list[Proposal] = []
        self._by_line: dict[int, dict[Edit, Proposal]] = {}
        self._by_words: dict[tuple[str, frozenset[str]], Proposal] = {}  # the first speaks for all that are like it

    def admits(self, proposal: Proposal) -> bool:
        near = (other for line, _ in _lines_of(proposal) for other in self._by_line.get(line, {}).values())
        if any(_touch(proposal, other) for other in near):
            return False
        sharing = (other for other in self._by_words.values() if other.new_words & proposal.new_words)
        return not any(other.new_names & proposal.new_words and conflict(proposal, other) for other in sharing)

    def add(self, proposal: Proposal) -> None:
        self.proposals.append(proposal)
        self._by_words.setdefault((proposal.fix.title, proposal.new_words), proposal)
        for line, edit in _lines_of(proposal):
            self._by_line.setdefault(line, {}).setdefault(edit, proposal)


def _lines_of(proposal: Proposal) -> Iterator[tuple[int, Edit]]:
    for edit in proposal.edits:
        first, last = (proposal.source.position(offset)[0] for offset in (edit.start, edit.end))
        yield from ((line, edit) for line in range(first, last + 1))


def applicable(source: Source, proposals: Iterable[Proposal]) -> list[Proposal]:
    """Those that `apply_checked` accepts. They are tried many at a time, since each trial parses the whole text."""
    batches: list[Batch] = []
    for proposal in (proposal for proposal in proposals if _changes_text(proposal)):
        batch = next((batch for batch in batches if batch.admits(proposal)), None)
        if batch is None:
            batches.append(batch := Batch())
        batch.add(proposal)
    kept, pending = [], [batch.proposals for batch in batches]
    while pending:
        try:
            apply_checked(source, merged_edits(tried := pending.pop()))
            kept += tried
        except FixError:
            pending += [tried[::2], tried[1::2]] if len(tried) > 1 else []
    return kept


def _changes_text(proposal: Proposal) -> bool:
    return any(proposal.source.text[edit.start : edit.end] != edit.text for edit in proposal.edits)


def apply_checked(source: Source, edits: Sequence[Edit]) -> Source:
    """The edited source, if it differs, and is as readable as it was."""
    try:
        edited = source.edited(edits)
    except EditError as error:
        raise FixError(str(error)) from None
    if edited.text == source.text:
        raise FixError("the rewrite would change nothing")
    if _skipped(edited) != _skipped(source):
        raise FixError("the result would not parse, or would alter a statement that could not be read")
    if not _compiles(edited) and _compiles(source):
        raise FixError("the result would not compile")
    return edited


@dataclass
class History:
    """The edits of one file, round by round, so that a place can be followed from one version to another."""

    original: Source
    current: Source
    steps: list[tuple[Shifts, Shifts]] = field(default_factory=list)  # each round's edits, and their inverse

    def advance(self, edited: Source, edits: list[Edit]) -> None:
        self.steps.append((Shifts(edits), Shifts(inverse(self.current.text, edits))))
        self.current = edited

    def back(self, span: Span, version: int | None = None) -> Span:
        """The place in the original of a span of that version, or of the current one."""
        for _, undoing in reversed(self.steps[:version]):
            span = _moved(span, undoing)
        return span

    def forward(self, span: Span) -> Span:
        """The place in the current text of a span of the original."""
        for edits, _ in self.steps:
            span = _moved(span, edits)
        return span


@dataclass(frozen=True)
class Applied:
    finding: Finding  # at its place in the original text
    fix: Fix


@dataclass
class Outcome:
    histories: dict[str, History] = field(default_factory=dict)  # of the files that changed
    applied: list[Applied] = field(default_factory=list)
    remaining: list[Finding] = field(default_factory=list)  # at their places in the fixed texts

    def in_original(self, finding: Finding) -> Finding:
        """A finding of the fixed texts, moved to its place in the original ones."""

        def back(span: Span) -> Span:
            return self.histories[span.path].back(span) if span.path in self.histories else span

        related = tuple(replace(place, span=back(place.span)) for place in finding.related)
        return replace(finding, span=back(finding.span), related=related)


class Fixer:
    """Fixes the checker's files, overlaying each new text on it. `approve` may decline a fix for good."""

    def __init__(self, checker: Checker, choose: Choose, approve: Callable[[Proposal], bool] | None = None) -> None:
        self.outcome = Outcome()
        self._checker = checker
        self._choose = choose
        self._approve = approve
        self._answers: dict[tuple[str, Span], bool] = {}
        self._refusals: dict[tuple[str, Span], str] = {}

    def run(self, observations: Iterable[Observation] = ()) -> Outcome:
        """Fixes to a fixed point. `observations` serve the first round only, as edits move their positions."""
        findings = self._checker.findings(observations)
        while self.apply(findings, is_all=True):
            findings = self._checker.findings()
        return self.finish(findings)

    def apply(self, findings: Iterable[Finding], *, is_all: bool = False) -> bool:
        """One round over findings of the present texts; a fix that overlaps another waits. True if any changed.

        If `is_all` says that no other fix is to be made, a file that is only respelt need not be interpreted again.
        """
        if self._restore_failed():
            return True
        by_path: dict[str, list[tuple[Finding, Fix]]] = {}
        for finding in findings:
            if fix := self._choose(finding):
                by_path.setdefault(fix.path, []).append((finding, fix))
        batches = [batch for path, chosen in by_path.items() if (batch := self._prepare(path, chosen))]
        # Places are traced back before any history moves on, since a finding may point into other files.
        self.outcome.applied += [
            Applied(self.outcome.in_original(proposal.finding), proposal.fix)
            for _, proposals in batches
            for proposal in proposals
        ]
        for edited, proposals in batches:
            self._advance(edited, proposals, is_all and all(fix.respells for _, fix in by_path[edited.path]))
        return self._restore_failed() or bool(batches)

    def finish(self, findings: Iterable[Finding]) -> Outcome:
        """The outcome, with `findings` as what remains. One whose fix could not be made says why."""
        self.outcome.remaining = [
            replace(finding, fixes=(), advice=f"not fixed: {reason}")
            if self._refusals and (reason := self._refusals.get(self._key(finding)))
            else finding
            for finding in findings
        ]
        return self.outcome

    def _prepare(self, path: str, chosen: list[tuple[Finding, Fix]]) -> tuple[Source, list[Proposal]] | None:
        source = self._checker.project.source(path)
        if path not in self._checker.selected or source is None:
            for finding, _ in chosen:
                self._refusals[self._key(finding)] = "the change belongs in a file that is not being fixed"
            return None
        if path in self._checker.failures:
            return None
        accepted = Batch()
        for finding, fix in chosen:
            if self._answers and self._answers.get(self._key(finding)) is False:
                continue
            try:
                proposal = propose(finding, fix, source)
                if accepted.admits(proposal) and self._is_approved(proposal):
                    accepted.add(proposal)
            except FixError as error:
                self._refusals[self._key(finding)] = str(error)
            except Exception as error:
                self._checker.failures[path] = Failure.of(error)
                return None
        return self._combine(source, accepted.proposals) if accepted.proposals else None

    def _is_approved(self, proposal: Proposal) -> bool:
        if self._approve is None:
            return True
        apply_checked(proposal.source, proposal.edits)  # nobody is asked about a fix that cannot be made
        answer = self._answers[self._key(proposal.finding)] = self._approve(proposal)
        return answer

    def _combine(self, source: Source, proposals: list[Proposal]) -> tuple[Source, list[Proposal]] | None:
        try:
            return apply_checked(source, merged_edits(proposals)), proposals
        except FixError:
            pass
        edited, kept = source, list[Proposal]()
        for proposal in proposals:
            try:
                edited = apply_checked(source, merged_edits([*kept, proposal]))
                kept.append(proposal)
            except FixError as error:
                self._refusals[self._key(proposal.finding)] = str(error)
        return (edited, kept) if kept else None

    def _advance(self, edited: Source, proposals: list[Proposal], is_respelt: bool) -> None:
        source, edits = proposals[0].source, merged_edits(proposals)
        history = self.outcome.histories.setdefault(edited.path, History(source, source))
        history.advance(edited, edits)
        self._checker.overlay(edited, Respelling(source, edited, edits) if is_respelt else None)
        if len(history.steps) > MAX_PASSES:
            codes = ", ".join(sorted({proposal.finding.code for proposal in proposals}))
            self._checker.failures[edited.path] = Failure(f"the fixes of {codes} did not settle in {MAX_PASSES} passes")

    def _restore_failed(self) -> bool:
        """A file in which gradmend failed, in whichever round, is left as it was. True if any had changed."""
        failed = self._checker.failures.keys() & self.outcome.histories.keys()
        for path in failed:
            self._checker.overlay(self.outcome.histories.pop(path).original)
        self.outcome.applied = [applied for applied in self.outcome.applied if applied.fix.path not in failed]
        return bool(failed)

    def _key(self, finding: Finding) -> tuple[str, Span]:
        return finding.code, self.outcome.in_original(finding).span


def _moved(span: Span, shifts: Shifts) -> Span:
    return Span(span.path, *shifts.of_range(span.start, span.end))


@lru_cache(maxsize=1)  # a file's fixes are made one after another
def _is_too_deep(source: Source) -> bool:
    return is_too_deep(source.tree)


@lru_cache(maxsize=1)
def _names(source: Source) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(source.tree) if isinstance(node, ast.Name))


def _skipped(source: Source) -> Counter[tuple[str, bool]]:
    return Counter(("".join(source.text[part.start : part.end].split()), part.is_magic) for part in source.skipped)


def _compiles(source: Source) -> bool:
    """The parser lets through a repeated keyword argument, or a `break` outside its loop. Nothing is executed."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source.masked, "<fixed>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except PARSE_ERRORS:
        return False
    return True
