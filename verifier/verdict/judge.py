"""Decides the verdict. In doubt it is `inconclusive`, with the reason and what to try."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from verifier.comparison.compare import Comparison, compare
from verifier.diffs.changed_code import corresponding_lines
from verifier.observations import Observation
from verifier.options import READINGS, Assumption, Lines, Options
from verifier.records.run import Run
from verifier.report import Cause, Outcome, Problem, Report, Verdict
from verifier.verdict.coverage import Coverage
from verifier.verdict.problems import find_problem, no_gradient, version_notes
from verifier.versions import Version
from verifier.witnesses.cache import RunCache
from verifier.witnesses.lenient import Reference
from verifier.witnesses.readings import ALWAYS, moved

MOST_ALTERNATIVES = 6  # other readings that are tried before a mismatch is declared


@dataclass(frozen=True)
class Evidence:
    comparison: Comparison
    reference: Reference | None = None  # None: compared with the original's plain run


class Judge:
    def __init__(self, runs: RunCache, options: Options, before: Version, after: Version) -> None:
        self._runs = runs
        self._options = options
        self._before = before
        self._after = after
        self._coverage = Coverage(before, after, runs.runner.layouts[after.root])

    @cached_property
    def _old(self) -> Run:
        return self._runs.plain(self._before, "before")

    @cached_property
    def _new(self) -> Run:
        return self._runs.plain(self._after, "after", self._coverage.watches)

    def decide(self, *, explore: bool) -> Report:
        """`explore` spends further runs on explaining a verdict: other readings, and the faults that remain."""
        if problem := find_problem(self._old, "the original", self._options):
            return Report(Verdict.INCONCLUSIVE, problem.reason, problem.advice, problem.cause, before=self._old.outcome)
        if problem := find_problem(self._new, "the new version", self._options):
            return self._inconclusive(problem)
        if not self._new.outcome.ran:
            return self._failed()
        plain = Evidence(compare(self._old, self._new, self._options)) if self._old.outcome.ran else None
        if plain and plain.comparison.agrees:
            return self._accept(Verdict.MATCH, plain, explore)
        lenient = self._against_reference(self._options.assume)
        reference = lenient.reference
        assert reference is not None
        if self._confirms(lenient):
            return self._accept(Verdict.CORRECTED if plain else Verdict.REPAIRED, lenient, explore)
        evidence = plain if plain and (not reference.faults or self._unusable(reference)) else lenient
        if problem := self._unrepeatable(plain, reference):
            return self._inconclusive(problem, evidence, reference)
        if explore and (problem := self._other_reading(reference)):
            return self._inconclusive(problem, evidence, reference)
        if problem := self._unusable(reference):
            return self._inconclusive(problem, plain, reference)
        return self._mismatch(evidence, reference, explore)

    def _against_reference(self, assume: Sequence[Assumption]) -> Evidence:
        """A reading can have several ways to be taken, and any of them counts."""
        found = []
        for way in range(self._runs.reference(self._before, assume).ways):
            reference = self._runs.reference(self._before, assume, way)
            found.append(Evidence(compare(reference.run, self._new, self._options, lenient=True), reference))
            if self._confirms(found[-1]):
                return found[-1]
        return found[0]

    def _confirms(self, evidence: Evidence) -> bool:
        reference = evidence.reference
        return bool(reference and reference.faults and not self._unusable(reference) and evidence.comparison.agrees)

    def _unusable(self, reference: Reference) -> Problem | None:
        outcome = reference.run.outcome
        if problem := find_problem(reference.run, "the reference run", self._options):
            return problem
        if reference.doubt:
            why = reference.doubt
        elif not outcome.ran:
            why = f"even under lenient semantics it {_describe_failure(outcome)}"
        elif not reference.faults and not self._old.outcome.ran:
            why = f"it {_describe_failure(self._old.outcome)}, and no autograd fault explains that"
        else:
            return None
        advice = "mend that in the original by hand, and verify the rest of the change against it"
        return Problem(Cause.NO_REFERENCE, f"the original gives no reference to compare with: {why}", advice)

    def _accept(self, verdict: Verdict, evidence: Evidence, explore: bool) -> Report:
        comparison = evidence.comparison
        if not comparison.gradients:
            return self._inconclusive(no_gradient(self._new), evidence)
        if problem := _not_finite(comparison) or (self._other_results(comparison) if not evidence.reference else None):
            report = self._inconclusive(problem, evidence)
            return replace(report, tensors=(*report.tensors, *comparison.other_variables))
        report = self._report(verdict, self._praise(verdict, evidence), evidence)
        report = replace(report, agreement=verdict, remaining=self._remaining() if explore else ())
        idle = [f"{lines.path}:{lines.first}" for lines in report.changed_lines if not lines.ran]
        if not idle:
            return report
        reason = f"changed lines never ran ({_some(idle)}); as far as the run went, {report.reason}"
        advice = "give a command that reaches them, or raise --steps"
        return replace(report, verdict=Verdict.INCONCLUSIVE, cause=Cause.LINES_NOT_RUN, reason=reason, advice=advice)

    def _praise(self, verdict: Verdict, evidence: Evidence) -> str:
        if evidence.reference is None:
            return "both versions ran and agree"
        faults = _some([f"{fault.kind} at {fault.place or 'a library call'}" for fault in evidence.reference.faults])
        past = "raised" if verdict is Verdict.REPAIRED else "gave other numbers"
        return f"the original {past} ({faults}), and the new version agrees with the reference run"

    def _other_results(self, comparison: Comparison) -> Problem | None:
        if not comparison.other_variables:
            return None
        unsteady = compare(self._old, self._runs.again(self._before, None), self._options).other_variables
        names = [v.name for v in comparison.other_variables if all(v.name != other.name for other in unsteady)]
        if not names:
            return None
        reason = f"the gradients agree, but the script ends with other values in {_some(names)}"
        return Problem(Cause.OTHER_RESULTS, reason, "check that nothing relies on the old values")

    def _unrepeatable(self, plain: Evidence | None, reference: Reference) -> Problem | None:
        if not plain and not reference.run.outcome.ran:
            return None
        first = self._old if plain else reference.run
        second = self._runs.again(self._before, None if plain else reference.plan)
        repeat = compare(first, second, self._options)
        if repeat.agrees and second.outcome.ran:
            return None
        reason = (
            f"the original does not repeat even when seeded: two runs differ at {repeat.first_difference or 'the end'}"
        )
        advice = "look for the clock, threads, unseeded generators or nondeterministic kernels; or raise --rtol"
        return Problem(Cause.NOT_REPEATABLE, reason, advice)

    def _other_reading(self, reference: Reference) -> Problem | None:
        for _, other in zip(range(MOST_ALTERNATIVES), _alternatives(reference), strict=False):
            if self._confirms(self._against_reference((*self._options.assume, other))):
                reason = f"the new version agrees only with another reading of the original: {READINGS[other.reading]}"
                return Problem(Cause.OTHER_READING, reason, f"if that is what you mean, pass --assume {other}")
        return None

    def _mismatch(self, evidence: Evidence, reference: Reference, explore: bool) -> Report:
        against = "the reference run" if evidence.reference else "the original"
        reason = f"the new version differs from {against}, first at: {evidence.comparison.first_difference}"
        remaining = self._remaining() if explore else ()
        advice = "the new version still has faults, which may be the cause" if remaining else None
        report = self._report(Verdict.MISMATCH, reason, evidence, reference)
        return replace(report, remaining=remaining, advice=advice)

    def _failed(self) -> Report:
        """The numbers before the crash still say something, and the report gives that as its `agreement`."""
        reason = f"the new version {_describe_failure(self._new.outcome)}"
        if not self._new.outcome.passes:
            return self._report(Verdict.FAILED, reason)
        evidence = Evidence(compare(self._old, self._new, self._options))
        agreement = Verdict.MATCH
        if not evidence.comparison.agrees or not self._crashes_alike(self._old):
            reference = self._runs.reference(self._before, self._options.assume)
            if reference.doubt or not reference.faults or not _reaches(reference.run, self._new):
                return self._report(Verdict.FAILED, reason)
            agreement = (
                Verdict.REPAIRED if evidence.comparison.agrees or not self._old.outcome.passes else Verdict.CORRECTED
            )
            evidence = Evidence(compare(reference.run, self._new, self._options, lenient=True), reference)
        report = self._report(Verdict.FAILED, reason, evidence)
        if not evidence.comparison.agrees:
            return replace(report, agreement=Verdict.MISMATCH)
        if not evidence.comparison.gradients or _not_finite(evidence.comparison):
            return report
        against = "the reference run" if evidence.reference else "the original"
        if evidence.reference and not self._crashes_alike(evidence.reference.run):
            return replace(report, reason=f"{reason}; until then it agrees with {against}", agreement=agreement)
        reason = f"{reason}, as {against} does; until then the two agree"
        return replace(report, reason=reason, agreement=agreement, crash_unrelated=True)

    def _crashes_alike(self, run: Run) -> bool:
        """Whether a run of the original ends as the new version does, by the same error at the same statement."""
        old, new = run.outcome, self._new.outcome
        if old.ran or (old.passes, old.steps, old.status) != (new.passes, new.steps, new.status):
            return False
        if (old.error or "").partition(":")[0] != (new.error or "").partition(":")[0]:
            return False
        if old.error_place is None or new.error_place is None:
            return old.error_place is new.error_place
        path = old.error_place.path
        texts = (self._before.read(path) or b"", self._after.read(path) or b"")
        ranges = corresponding_lines(*texts, old.error_place.line, old.error_place.line)
        return path == new.error_place.path and any(first <= new.error_place.line <= last for first, last in ranges)

    def _remaining(self) -> tuple[Observation, ...]:
        assume = moved(self._options.assume, self._before, self._after)
        return self._runs.reference(self._after, assume).faults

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
        return Report(
            verdict,
            reason,
            compared_with=None if evidence is None else "reference" if evidence.reference else "before",
            first_difference=comparison.first_difference,
            tensors=comparison.tensors,
            changed_lines=self._coverage.lines(self._new, comparison.last_gradient),
            faults=reference.faults if reference else (),
            notes=(*comparison.notes, *version_notes(self._new)),
            before=self._old.outcome,
            after=self._new.outcome,
            reference=reference.run.outcome if reference else None,
        )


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


def _not_finite(comparison: Comparison) -> Problem | None:
    names = [result.name for result in comparison.tensors if not result.finite and result.quantity.endswith("gradient")]
    if not names:
        return None
    reason = f"both runs have NaN or infinity in the gradients of {_some(names)}, and agreeing on that proves nothing"
    return Problem(Cause.NOT_FINITE, reason, "lower --steps to stop before it appears, or find its cause first")


def _describe_failure(outcome: Outcome) -> str:
    if outcome.error is None:
        return f"exited with status {outcome.status}"
    return f"raised {outcome.error}" + (f" (at {outcome.error_place})" if outcome.error_place else "")


def _some(items: Sequence[str], most: int = 3) -> str:
    distinct = list(dict.fromkeys(items))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most} more" if len(distinct) > most else "")
