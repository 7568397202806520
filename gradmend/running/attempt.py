"""Fixes in rounds, each on a fresh observation of the program, keeping only what the runs do not speak against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from codemods.findings import Edit, Effect, Finding, Fix, Guess, Span
from codemods.fixing import MAX_PASSES, Fixer, FixError, Proposal, apply_checked, conflict, merged_edits, propose
from gradmend.engine import Engine
from gradmend.files.reading import WriteError
from gradmend.running.trials import Trials
from gradmend.running.workspace import Workspace
from verifier import READINGS, Assumption, Lines, Version

MOST_FIXES_OF_ONE_FINDING = 3  # several faults can share a place, but one that keeps coming back was not fixed

FindingKey = tuple[str, Span]  # its code, and its place in the original
FixKey = tuple[FindingKey, tuple[tuple[Span, str], ...]]  # with its edits, at their places in the original


@dataclass(frozen=True)
class Candidate:
    proposal: Proposal
    finding: Finding  # at its place in the original
    lines: tuple[Lines, ...]  # of that finding and its related places
    key: FixKey

    @property
    def fix(self) -> Fix:
        return self.proposal.fix

    @property
    def assumption(self) -> Assumption | None:
        if self.fix.reading is None or self.fix.reading not in READINGS:
            return None
        # Only the user can vouch for an intent, which they did by asking for unsafe fixes.
        return Assumption(self.fix.reading, self.lines, tentative=self.fix.guess is not Guess.INTENT)


@dataclass(frozen=True)
class Refusal:
    candidate: Candidate
    reason: str
    disproved: bool  # otherwise it is a guess that nothing confirmed


@dataclass
class Verdicts:
    """What outlasts an attempt."""

    refused: dict[FixKey, Refusal] = field(default_factory=dict)
    approved: dict[FindingKey, bool] = field(default_factory=dict)


@dataclass
class Accepted:
    candidate: Candidate
    spans: list[Span]  # of its edits, in the present text


class Attempt:
    """One way from the original to a fixed point. It leaves its texts overlaid on the engine's checker."""

    def __init__(
        self,
        engine: Engine,
        workspace: Workspace,
        trials: Trials | None,
        verdicts: Verdicts,
        approve: Callable[[Proposal], bool] | None,
    ) -> None:
        """Without `trials` the program cannot be run, and only what is safe is applied."""
        self._engine = engine
        self._workspace = workspace
        self._trials = trials
        self._verdicts = verdicts
        self._approve = approve
        self._chosen: dict[Finding, Fix] = {}
        self._fixer = Fixer(engine.checker, self._chosen.get)
        self._counts: Counter[FindingKey] = Counter()
        self.outcome = self._fixer.outcome
        self.accepted: list[Accepted] = []
        self.findings: list[Finding] = []
        self.unmade: dict[FindingKey, str] = {}  # why a finding's rewrite could not be made

    @property
    def version(self) -> Version:
        return self._version_with(())

    @property
    def assumptions(self) -> list[Assumption]:
        return [accepted.candidate.assumption for accepted in self.accepted if accepted.candidate.assumption]

    def run(self) -> bool:
        """False if an earlier fix turned out to be futile, and the work must start again without it."""
        for _ in range(MAX_PASSES):
            observations = self._trials.session.inspect(self.version).observations if self._trials else ()
            self.findings = self._engine.checker.findings(self._workspace.for_rules(observations))
            if self._refuse_futile():
                return False
            while batch := self._next_batch():
                if kept := self._sift([], batch):
                    self._apply(kept)
                    break
            else:
                break
        return True

    def undo(self) -> None:
        for history in self.outcome.histories.values():
            self._engine.checker.overlay(history.original)

    def key_of(self, finding: Finding) -> FindingKey:
        return finding.code, self.outcome.in_original(finding).span

    def _refuse_futile(self) -> bool:
        for key in map(self.key_of, self.findings):
            if self._counts[key] >= MOST_FIXES_OF_ONE_FINDING:
                first = next(accepted.candidate for accepted in self.accepted if accepted.candidate.key[0] == key)
                self._verdicts.refused[first.key] = Refusal(first, "the fault is still there afterwards", True)
                return True
        return False

    def _next_batch(self) -> list[Candidate]:
        """Fixes that keep the numbers come last, when the program is likeliest to run and have numbers to keep."""
        candidates = [candidate for finding in self.findings if (candidate := next(self._candidates(finding), None))]
        changing = [candidate for candidate in candidates if candidate.fix.effect is not Effect.KEEPS]
        for group in (changing, candidates):
            batch: list[Candidate] = []
            for candidate in group:
                rivals = (other for other in batch if other.fix.path == candidate.fix.path)
                if not any(conflict(candidate.proposal, other.proposal) for other in rivals) and self._is_approved(
                    candidate
                ):
                    batch.append(candidate)
            if batch:
                return batch
        return []

    def _candidates(self, finding: Finding) -> Iterator[Candidate]:
        key, checker = self.key_of(finding), self._engine.checker
        for fix in finding.fixes:
            source = checker.project.source(fix.path)
            if not self._is_allowed(finding, fix):
                continue
            if fix.path not in checker.selected or fix.path in checker.failures or source is None:
                self.unmade[key] = "the change belongs in a file that is not being fixed"
                continue
            try:
                proposal = propose(finding, fix, source)
                self._engine.change(apply_checked(source, proposal.edits))
            except (FixError, WriteError) as error:
                self.unmade[key] = str(error)
                continue
            history = self.outcome.histories.get(fix.path)
            spans = [Span(fix.path, edit.start, edit.end) for edit in proposal.edits]
            edits = zip(
                map(history.back, spans) if history else spans, (edit.text for edit in proposal.edits), strict=True
            )
            fix_key = (key, tuple(edits))
            if self._verdicts.approved.get(key, True) and fix_key not in self._verdicts.refused:
                original = self.outcome.in_original(finding)
                yield Candidate(proposal, original, self._lines_of(original), fix_key)

    def _is_allowed(self, finding: Finding, fix: Fix) -> bool:
        settings = self._engine.settings.for_file(finding.span.path)
        if settings.preserve_results and fix.effect is Effect.CORRECTS:
            return False
        return fix.safe or (self._trials is not None and (fix.guess is Guess.FACT or settings.unsafe_fixes))

    def _is_approved(self, candidate: Candidate) -> bool:
        key = candidate.key[0]
        if self._approve and key not in self._verdicts.approved:
            self._verdicts.approved[key] = self._approve(candidate.proposal)
        return self._verdicts.approved.get(key, True)

    def _lines_of(self, original: Finding) -> tuple[Lines, ...]:
        histories = self.outcome.histories
        return tuple(
            self._workspace.lines(
                span, histories[span.path].original if span.path in histories else self._engine.source(span.path)
            )
            for span in (original.span, *(related.span for related in original.related))
        )

    def _sift(self, kept: list[Candidate], batch: list[Candidate]) -> list[Candidate]:
        """`kept`, and those of `batch` that can join them. A set that fails is halved, to find the fix at fault."""
        objection = self._objection([*kept, *batch])
        if objection is None:
            return [*kept, *batch]
        if len(batch) == 1:
            self._verdicts.refused[batch[0].key] = Refusal(batch[0], objection, True)
            return kept
        half = len(batch) // 2
        return self._sift(self._sift(kept, batch[:half]), batch[half:])

    def _objection(self, batch: Sequence[Candidate]) -> str | None:
        try:
            version = self._version_with(batch)
        except (FixError, WriteError) as error:
            return str(error)
        if self._trials is None:
            return None
        keeps = all(candidate.fix.effect is Effect.KEEPS for candidate in batch)
        assume = [*self.assumptions, *(candidate.assumption for candidate in batch if candidate.assumption)]
        objection = self._trials.against_keeping(self.version, version) if keeps else None
        return objection or self._trials.against(self.version, version, assume)

    def _version_with(self, batch: Sequence[Candidate]) -> Version:
        sources = {path: history.current for path, history in self.outcome.histories.items()}
        for path in {candidate.fix.path for candidate in batch}:
            proposals = [candidate.proposal for candidate in batch if candidate.fix.path == path]
            sources[path] = apply_checked(proposals[0].source, merged_edits(proposals))
        return self._workspace.version(sources.values())

    def _apply(self, batch: Sequence[Candidate]) -> None:
        self._chosen.clear()
        self._chosen.update({candidate.proposal.finding: candidate.fix for candidate in batch})
        self._fixer.apply(list(self._chosen))
        self._counts.update({candidate.key[0] for candidate in batch})
        for path in {candidate.fix.path for candidate in batch}:
            edits = merged_edits(candidate.proposal for candidate in batch if candidate.fix.path == path)
            for accepted in self.accepted:
                accepted.spans = [_after(span, edits) if span.path == path else span for span in accepted.spans]
            for candidate in batch:
                if candidate.fix.path == path:
                    spans = [_after(Span(path, edit.start, edit.end), edits) for edit in candidate.proposal.edits]
                    self.accepted.append(Accepted(candidate, spans))


def _after(span: Span, edits: Sequence[Edit]) -> Span:
    """The span once the edits are made, grown to take in those that touch it."""
    start, end, shift = span.start, span.end, 0
    new_start = new_end = None
    for edit in edits:
        if edit.start > end:
            break
        if edit.end >= start and new_start is None:
            new_start = min(start, edit.start) + shift
        shift += len(edit.text) - (edit.end - edit.start)
        if edit.end >= start:
            new_end = max(end, edit.end) + shift
    return Span(
        span.path, start + shift if new_start is None else new_start, end + shift if new_end is None else new_end
    )
