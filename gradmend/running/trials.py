"""Tries fixes on top of those accepted so far, and says what speaks against them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from verifier import Assumption, Cause, Ending, Observation, Report, Session, Verdict, Version

_NO_EVIDENCE = (Cause.NOT_REPEATABLE, Cause.NOT_FINITE, Cause.NO_GRADIENT, Cause.ROUNDING, Cause.PROBE_FAILED)


@dataclass(frozen=True)
class Trials:
    sessions: Sequence[Session]  # one for each command
    original: Version
    preserve_results: bool
    each: Callable[[Callable[[Session], Any], Sequence[Session]], Iterable[Any]] = map  # may ask several at a time

    def observations(self, version: Version) -> list[Observation]:
        found: list[Observation] = []
        for inspection in self.each(lambda session: session.inspect(version), self.sessions):
            found += [seen for seen in inspection.observations if seen not in found]
        # That one command never gave this call a graph says nothing about another.
        cutting = {seen.place for seen in found if seen.kind == "variable-cut"}
        return [seen for seen in found if seen.kind != "variable-no-graph" or seen.place not in cutting]

    def against_keeping(self, current: Version, candidate: Version) -> str | None:
        """Fixes that claim to keep the numbers must match the version before them, as far as that runs."""
        reports: Iterable[Report] = self.each(lambda one: one.verify(current, candidate, explore=False), self.sessions)
        for report in reports:
            if report.agreement in (Verdict.CORRECTED, Verdict.MISMATCH) and report.before and report.before.passes:
                return "it should have kept the program's numbers, and changed them"
            ran_before = report.before is not None and report.before.ran
            if ran_before and report.agreement is not Verdict.MATCH and report.cause not in _NO_EVIDENCE:
                return report.reason
        return None

    def against(self, current: Version, candidate: Version, assume: Sequence[Assumption]) -> str | None:
        """None if the candidate verifies, or if nothing shows it to be worse than the version before it."""
        objections = self.each(lambda session: self._against(session, current, candidate, assume), self.sessions)
        return next(filter(None, objections), None)

    def _against(
        self, session: Session, current: Version, candidate: Version, assume: Sequence[Assumption]
    ) -> str | None:
        report = session.verify(self.original, candidate, assume, explore=False)
        if self.preserve_results and report.agreement is Verdict.CORRECTED:
            return "it changes the program's numbers, which --preserve-results rules out"
        if _is_conclusive(report) or report.cause in _NO_EVIDENCE:
            return None
        if report.cause is Cause.OTHER_RESULTS and not session.inspect(candidate).faults:
            return report.reason
        if report.after is None or report.after.ending not in (Ending.FINISHED, Ending.STOPPED, Ending.RAISED):
            return report.reason
        # Faults that are still to be fixed may explain the verdict, so both versions are excused theirs.
        same = session.means_the_same(self.original, candidate, assume)
        earlier = session.outcome(current)
        if same is False and not report.after.ran and report.after.error == earlier.error:
            return "it changes what the program computes, even with the remaining faults excused"
        return report.reason if same is False or (earlier.ran and not report.after.ran) else None


def _is_conclusive(report: Report) -> bool:
    agrees = report.agreement is not None and report.agreement.verified
    return agrees and (report.verdict is not Verdict.FAILED or report.crash_unrelated)
