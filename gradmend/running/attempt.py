"""Fixes in rounds, each on a fresh observation of the program, keeping only what the runs do not speak against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from codemods.findings import Edit, Effect, Finding, Fix, Guess, Span
from codemods.fixing import MAX_PASSES, Fixer, FixError, Proposal, apply_checked, conflict, merged_edits, propose
from codemods.source.text import Source
from gradmend.engine import Engine
from gradmend.files.reading import WriteError
from gradmend.running.claims import Claim, find_claim
from gradmend.running.trials import Trials
from gradmend.running.workspace import Workspace, spans_of
from verifier import READINGS, Assumption, Lines, Observation, Version

MOST_FIXES_OF_ONE_FINDING = 3  # several faults can share a place, but one that keeps coming back was not fixed
STILL_THERE = "the fault is still there afterwards"

FindingKey = tuple[str, Span]  # its code, and its place in the original
FixKey = tuple[FindingKey, tuple[tuple[Span, str], ...]]  # with its edits, at their places in the original


@dataclass(frozen=True)
class Candidate:
    proposal: Proposal
    finding: Finding  # at its place in the original
    lines: tuple[Lines, ...]  # of that finding and its related places
    key: FixKey
    claim: Claim  # on the faults of the version that it is made for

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
    has_mended: bool  # a fault that was seen before it, and is gone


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
        self._seen: Sequence[Observation] = ()  # in the present version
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
            self._seen = self._trials.observations(self.version) if self._trials else ()
            self.findings = self._engine.checker.findings(self._workspace.for_rules(self._seen))
            if self._refuse_futile(self.findings, MOST_FIXES_OF_ONE_FINDING):
                return False
            while batch := self._next_batch():
                if kept := self._sift([], batch):
                    self._apply(kept)
                    break
            else:
                return not self._refuse_futile([finding for finding in self.findings if finding.observed], 1)
        return True

    def try_alone(self, finding: Finding) -> Refusal | None:
        """Applies this finding's first fix and no other, unless a run speaks against it."""
        self._seen, self.findings = self._trials.observations(self.version) if self._trials else (), [finding]
        candidate = next(self._candidates(finding), None)
        if candidate is None:
            raise WriteError(self.unmade.get(self.key_of(finding), "the settings rule this fix out"))
        if self._sift([], [candidate]):
            self._apply([candidate])
        return self._verdicts.refused.get(candidate.key)

    def undo(self) -> None:
        for history in self.outcome.histories.values():
            self._engine.checker.overlay(history.original)

    def key_of(self, finding: Finding) -> FindingKey:
        return finding.code, self.outcome.in_original(finding).span

    def _refuse_futile(self, findings: Sequence[Finding], fixes: int) -> bool:
        for key in map(self.key_of, findings):
            if self._counts[key] >= fixes:
                first = next(accepted.candidate for accepted in self.accepted if accepted.candidate.key[0] == key)
                self._verdicts.refused[first.key] = Refusal(first, STILL_THERE, True)
                return True
        return False

    def _next_batch(self) -> list[Candidate]:
        """Fixes that keep the numbers come last, when the program is likeliest to run and have numbers to keep."""
        candidates = [candidate for finding in self.findings if (candidate := next(self._candidates(finding), None))]
        changing = [candidate for candidate in candidates if candidate.fix.effect is not Effect.KEEPS]
        for group in (changing, candidates):
            batch: list[Candidate] = []
            for candidate in group:
                if not any(_are_rivals(candidate, other) for other in batch) and self._is_approved(candidate):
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
                claim = Claim() if fix.effect is Effect.KEEPS else self._claim(finding)
                yield Candidate(proposal, original, self._workspace.places(original, self._original), fix_key, claim)

    def _claim(self, finding: Finding) -> Claim:
        """A finding that was only read has no right to a fault that has a finding of its own."""

        def claim(finding: Finding, seen: Sequence[Observation]) -> Claim:
            return find_claim(self._workspace.places(finding, self._engine.source), seen, was_observed=finding.observed)

        others = [other for other in self.findings if other.observed and not finding.observed]
        taken = [fault for other in others if other.code != finding.code for fault in claim(other, self._seen).faults]
        return claim(finding, [seen for seen in self._seen if seen not in taken])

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

    def _original(self, path: str) -> Source:
        histories = self.outcome.histories
        return histories[path].original if path in histories else self._engine.source(path)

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
        objection = objection or self._trials.against(self.version, version, assume)
        if objection or keeps:
            return objection
        is_futile = any(entry.claim.is_sure and entry.claim.faults and not self._mends(entry, batch) for entry in batch)
        return STILL_THERE if is_futile else None

    def _mends(self, candidate: Candidate, batch: Sequence[Candidate]) -> bool:
        """Whether a fault that the candidate claims is gone once the batch is applied."""
        if self._trials is None or not candidate.claim.faults:
            return False
        sources, edits = self._sources_with(batch), _edits_of(batch)
        spans = (_after(span, edits.get(span.path, ())) for span in spans_of(candidate.proposal.finding))
        lines = [self._workspace.lines(s, sources.get(s.path) or self._engine.source(s.path)) for s in spans]
        return candidate.claim.is_mended(lines, self._trials.observations(self._version_with(batch)))

    def _version_with(self, batch: Sequence[Candidate]) -> Version:
        return self._workspace.version(self._sources_with(batch).values())

    def _sources_with(self, batch: Sequence[Candidate]) -> dict[str, Source]:
        sources = {path: history.current for path, history in self.outcome.histories.items()}
        present = {candidate.fix.path: candidate.proposal.source for candidate in batch}
        return sources | {path: apply_checked(present[path], edits) for path, edits in _edits_of(batch).items()}

    def _apply(self, batch: Sequence[Candidate]) -> None:
        mending = [candidate for candidate in batch if self._mends(candidate, batch)]
        self._chosen.clear()
        self._chosen.update({candidate.proposal.finding: candidate.fix for candidate in batch})
        self._fixer.apply(list(self._chosen))
        self._counts.update({candidate.key[0] for candidate in batch})
        for path, edits in _edits_of(batch).items():
            for accepted in self.accepted:
                accepted.spans = [_after(span, edits) if span.path == path else span for span in accepted.spans]
            for candidate in batch:
                if candidate.fix.path == path:
                    spans = [_after(Span(path, edit.start, edit.end), edits) for edit in candidate.proposal.edits]
                    self.accepted.append(Accepted(candidate, spans, candidate in mending))


def _are_rivals(one: Candidate, other: Candidate) -> bool:
    """Two fixes for one fault are tried in turn, since the second may not be needed."""
    overlap = one.fix.path == other.fix.path and conflict(one.proposal, other.proposal)
    return overlap or one.claim.shares_a_fault(other.claim)


def _edits_of(batch: Sequence[Candidate]) -> dict[str, Sequence[Edit]]:
    paths = {candidate.fix.path for candidate in batch}
    return {path: merged_edits(entry.proposal for entry in batch if entry.fix.path == path) for path in paths}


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
