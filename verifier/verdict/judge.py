"""Decides the verdict. In doubt it is `inconclusive`, with the reason and what to try."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from verifier.comparison.evidence import Comparison
from verifier.comparison.tolerance import Level
from verifier.diffs.change import Change
from verifier.observations import HEALTH, Observation
from verifier.options import READINGS, Assumption, Lines, Options
from verifier.records.run import Run
from verifier.report import Cause, Problem, Report, Verdict
from verifier.verdict import doubts
from verifier.verdict.coverage import changed_lines
from verifier.verdict.problems import describe_failure, find_problem, no_gradient, probe_notes, some, spoiled_by_probe
from verifier.versions import Version
from verifier.witnesses.alignment import Aligner, Settled
from verifier.witnesses.cache import RunCache
from verifier.witnesses.lenient import Reference
from verifier.witnesses.readings import ALWAYS, AS_WRITTEN, moved

MOST_ALTERNATIVES = 6  # other readings that are tried before a mismatch is declared
AS_FAR = "; as far as the run went, "


@dataclass(frozen=True)
class Evidence:
    settled: Settled
    reference: Reference | None = None  # None: compared with the original's plain run

    @property
    def comparison(self) -> Comparison:
        return self.settled.comparison

    @property
    def against(self) -> str:
        return "the reference run" if self.reference else "the original"


class Judge:
    def __init__(self, runs: RunCache, options: Options, before: Version, after: Version) -> None:
        self._runs = runs
        self._options = options
        self._change = Change(before, after, runs.runner.layouts[after.root].copied)

    @cached_property
    def _old(self) -> Run:
        return self._runs.run(self._change.before, "before")

    @cached_property
    def _new(self) -> Run:
        return self._runs.run(self._change.after, "after", watches=self._change.watches)

    def decide(self, *, explore: bool) -> Report:
        """`explore` spends further runs on explaining a verdict: other readings, and the faults that remain."""
        if problem := find_problem(self._old, "the original", self._options):
            return Report(Verdict.INCONCLUSIVE, problem.reason, problem.advice, problem.cause, before=self._old.outcome)
        if problem := find_problem(self._new, "the new version", self._options):
            return self._inconclusive(problem)
        if not self._new.outcome.ran:
            return self._failed()
        if self._old.outcome.ran and self._first(None).comparison.agrees:
            return self._accept(self._settled(None), explore)
        reference = self._best_reference(self._options.assume)
        witnesses: list[Reference | None] = [reference] if reference.faults and not self._unusable(reference) else []
        witnesses += [None] if self._old.outcome.ran else []
        found = []
        for witness in witnesses:
            found.append(self._settled(witness))
            if found[-1].comparison.agrees:
                return self._accept(found[-1], explore)
        if evidence := self._with_health_restored(reference):
            return self._accept(evidence, explore)
        return self._refuse(min(found, key=lambda entry: entry.comparison.level, default=None), reference, explore)

    def _with_health_restored(self, reference: Reference) -> Evidence | None:
        """A fault that raises nothing is excused only if the new version has mended it, so each way is tried."""
        assume = self._options.assume
        ways = () if Assumption(AS_WRITTEN) in assume else _restorations(reference)
        for _, more in zip(range(MOST_ALTERNATIVES), ways, strict=False):
            other = self._best_reference((*assume, *more))
            if self._may_confirm(other) and (evidence := self._settled(other)).comparison.agrees:
                return evidence
        return None

    def _aligner(self, reference: Reference | None) -> Aligner:
        return Aligner(self._runs, self._options, self._change, reference.plan if reference else None)

    def _first(self, reference: Reference | None) -> Evidence:
        return Evidence(self._aligner(reference).first(), reference)

    def _settled(self, reference: Reference | None) -> Evidence:
        return Evidence(self._aligner(reference).settle(), reference)

    def _best_reference(self, assume: Sequence[Assumption]) -> Reference:
        """A reading can have several ways to be taken, and any of them counts."""
        first = self._runs.reference(self._change.before, assume)
        ways = (self._runs.reference(self._change.before, assume, way) for way in range(first.ways))
        return next(filter(self._may_confirm, ways), first) if first.ways > 1 else first

    def _may_confirm(self, reference: Reference) -> bool:
        usable = bool(reference.faults) and not self._unusable(reference)
        return usable and self._first(reference).comparison.level < Level.DIFFERENT

    def _unusable(self, reference: Reference) -> Problem | None:
        outcome = reference.run.outcome
        if problem := find_problem(reference.run, "the reference run", self._options):
            return problem
        if reference.doubt:
            why = reference.doubt
        elif problem := spoiled_by_probe(reference.run, self._old):
            return problem
        elif not outcome.ran:
            why = f"even under lenient semantics it {describe_failure(outcome)}"
        elif not reference.faults and not self._old.outcome.ran:
            why = f"it {describe_failure(self._old.outcome)}, and no autograd fault explains that"
        else:
            return None
        advice = next((event["advice"] for event in reference.run.events("unreliable")), None)
        advice = advice or "mend that in the original by hand, and verify the rest of the change against it"
        return Problem(Cause.NO_REFERENCE, f"the original gives no reference to compare with: {why}", advice)

    def _accept(self, evidence: Evidence, explore: bool) -> Report:
        problem = doubts.not_repeatable(evidence.settled) or doubts.against_accepting(evidence.comparison)
        if problem and problem.cause is Cause.OTHER_RESULTS:
            return replace(self._inconclusive(problem, evidence), remaining=self._remaining() if explore else ())
        if problem or not evidence.comparison.gradients:
            return self._inconclusive(problem or no_gradient(self._new), evidence)
        ran = self._old.outcome.ran
        verdict = Verdict.MATCH if evidence.reference is None else Verdict.CORRECTED if ran else Verdict.REPAIRED
        report = self._report(verdict, _success_reason(verdict, evidence), evidence)
        report = replace(report, agreement=verdict, remaining=self._remaining() if explore else ())
        return qualified(report, doubts.never_stepped(self._new) or doubts.unused_settings(self._new))

    def _refuse(self, evidence: Evidence | None, reference: Reference, explore: bool) -> Report:
        problem = evidence and doubts.not_repeatable(evidence.settled)
        problem = problem or (self._other_reading(reference) if explore else None) or self._unusable(reference)
        if not problem and evidence:
            problem = doubts.within_rounding(evidence.comparison)
            problem = problem or doubts.misaligned(evidence.comparison, is_repair=evidence.reference is not None)
            if not problem and evidence.reference is None:
                problem = doubts.same_weights(evidence.settled, self._first(None).comparison)
        if problem:
            return self._inconclusive(problem, evidence, reference)
        assert evidence is not None
        reason = f"the new version differs from {evidence.against}, first at: {evidence.comparison.first_difference}"
        remaining = self._remaining() if explore else ()
        advice = "the new version still has faults, which may be the cause" if remaining else None
        return replace(self._report(Verdict.MISMATCH, reason, evidence, reference), remaining=remaining, advice=advice)

    def _other_reading(self, reference: Reference) -> Problem | None:
        for _, other in zip(range(MOST_ALTERNATIVES), _alternatives(reference), strict=False):
            if self._may_confirm(self._best_reference((*self._options.assume, other))):
                reason = f"the new version agrees only with another reading of the original: {READINGS[other.reading]}"
                return Problem(Cause.OTHER_READING, reason, f"if that is what you mean, pass --assume {other}")
        return None

    def _failed(self) -> Report:
        """The numbers before the crash still say something, and the report gives that as its `agreement`."""
        new = self._new.outcome
        reason = f"the new version {describe_failure(new)}"
        is_suspect = self._crashes_alike(self._old) and not new.autograd_error
        if is_suspect and (problem := spoiled_by_probe(self._old, self._runs.unobserved(self._change.before))):
            return self._inconclusive(problem)
        if not new.passes:
            shared = self._crashes_alike(self._old)
            reason = f"the original also crashes here: each version {describe_failure(new)}" if shared else reason
            return self._report(Verdict.FAILED, reason)
        evidence, agreement = self._first(None), Verdict.MATCH
        if not evidence.comparison.agrees or not self._crashes_alike(self._old):
            reference = self._runs.reference(self._change.before, self._options.assume)
            if reference.doubt or not reference.faults or not _reaches(reference.run, self._new):
                return self._report(Verdict.FAILED, reason)
            is_same = evidence.comparison.agrees or not self._old.outcome.passes
            evidence, agreement = self._first(reference), Verdict.REPAIRED if is_same else Verdict.CORRECTED
        if evidence.comparison.other_results or not (evidence.comparison.agrees or evidence.comparison.is_blatant):
            evidence = self._settled(evidence.reference)
        report = self._report(Verdict.FAILED, reason, evidence)
        if evidence.comparison.level is Level.DIFFERENT:
            return replace(report, agreement=Verdict.MISMATCH)
        if not (evidence.comparison.agrees and evidence.comparison.gradients):
            return report
        if problem := doubts.against_accepting(evidence.comparison):
            return replace(report, reason=f"{reason}; and until then {problem.reason}")
        if not self._crashes_alike(evidence.reference.run if evidence.reference else self._old):
            return replace(
                report, reason=f"{reason}; until then it agrees with {evidence.against}", agreement=agreement
            )
        reason = f"{reason}, as {evidence.against} does; until then the two agree"
        return replace(report, reason=reason, agreement=agreement, crash_unrelated=self._is_unrelated())

    def _is_unrelated(self) -> bool:
        """A crash that the leniencies get past is an autograd fault, whatever its error says."""
        if self._new.outcome.autograd_error:
            return False
        return self._crashes_alike(self._runs.reference(self._change.before, self._options.assume).run)

    def _crashes_alike(self, run: Run) -> bool:
        """Whether a run of the original ends as the new version does, by the same error at the same statement."""
        old, new = run.outcome, self._new.outcome
        if old.ran or (old.passes, old.steps, old.status) != (new.passes, new.steps, new.status):
            return False
        if (old.error or "").partition(":")[0] != (new.error or "").partition(":")[0]:
            return False
        if old.error_place is None or new.error_place is None:
            return old.error_place is new.error_place
        return self._change.stands_for(old.error_place, new.error_place)

    def _remaining(self) -> tuple[Observation, ...]:
        before, after = self._change.before, self._change.after
        return self._runs.reference(after, moved(self._options.assume, before, after)).faults

    def _inconclusive(
        self, problem: Problem, evidence: Evidence | None = None, reference: Reference | None = None
    ) -> Report:
        report = self._report(Verdict.INCONCLUSIVE, problem.reason, evidence, reference)
        return replace(report, advice=problem.advice, cause=problem.cause)

    def _report(
        self, verdict: Verdict, reason: str, evidence: Evidence | None = None, reference: Reference | None = None
    ) -> Report:
        comparison = evidence.comparison if evidence else Comparison()
        reference = reference or (evidence.reference if evidence else None)
        compared = evidence.settled.actual if evidence else self._new
        return Report(
            verdict,
            reason,
            compared_with=None if evidence is None else "reference" if evidence.reference else "before",
            first_difference=comparison.first_difference,
            tensors=comparison.tensors,
            changed_lines=changed_lines(self._change, compared, comparison.last_gradient),
            faults=reference.faults if reference else (),
            notes=(*comparison.notes, *probe_notes(self._new, *([reference.run] if reference else []))),
            before=self._old.outcome,
            after=self._new.outcome,
            reference=reference.run.outcome if reference else None,
        )


def qualified(report: Report, problem: Problem | None = None) -> Report:
    """A report that agrees as far as it went is still inconclusive if it did not go far enough."""
    if problem is None and (idle := [f"{lines.path}:{lines.first}" for lines in report.changed_lines if not lines.ran]):
        advice = "give a command that reaches them, or raise --steps"
        problem = Problem(Cause.LINES_NOT_RUN, f"changed lines never ran ({some(idle)})", advice)
    if problem is None:
        return report
    reason = f"{problem.reason}{AS_FAR}{report.reason}"
    return replace(report, verdict=Verdict.INCONCLUSIVE, cause=problem.cause, reason=reason, advice=problem.advice)


def _success_reason(verdict: Verdict, evidence: Evidence) -> str:
    if evidence.reference is None:
        return "both versions ran and agree"
    faults = some([f"{fault.kind} at {fault.place or 'a library call'}" for fault in evidence.reference.faults])
    past = "raised" if verdict is Verdict.REPAIRED else "gave other numbers"
    return f"the original {past} ({faults}), and the new version agrees with the reference run"


def _restorations(reference: Reference) -> Iterator[tuple[Assumption, ...]]:
    """All the faults of gradient health at once, and then one at a time."""
    each = dict.fromkeys(
        Assumption(reading, (Lines(at.path, at.line, at.line),))
        for fault, taken in reference.taken
        for reading in fault.choices
        if fault.observation.kind in HEALTH and taken == AS_WRITTEN != reading and (at := fault.observation.place)
    )
    yield from [tuple(each)] if each else []
    yield from ((assumption,) for assumption in each if len(each) > 1)


def _alternatives(reference: Reference) -> Iterator[Assumption]:
    """Each other reading everywhere, and then at one place at a time."""
    others = [
        (reading, fault.observation.place)
        for fault, taken in reference.taken
        for reading in fault.choices
        if reading not in (taken, ALWAYS) and fault.observation.details.get("reaches_loss", True)
    ]
    yield from dict.fromkeys(Assumption(reading) for reading, _ in others)
    if len(others) > 1:
        yield from dict.fromkeys(
            Assumption(reading, (Lines(at.path, at.line, at.line),)) for reading, at in others if at
        )


def _reaches(reference: Run, new: Run) -> bool:
    return reference.outcome.passes >= new.outcome.passes and reference.outcome.steps >= new.outcome.steps
