"""What runs on made-up inputs can confirm of a fix, which is less than a run of the program can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from codemods.findings import Guess
from gradmend.engine import Engine
from gradmend.running.attempt import Accepted
from gradmend.running.claims import touches
from gradmend.running.loop import NO_AGREEMENT, NOT_NEEDED, NOT_RUN, NOT_SEEN, Judged, Status, doubt_of
from gradmend.running.workspace import Workspace
from verifier import Assumption, Report, Version
from verifier.exercising.exerciser import Exerciser
from verifier.exercising.unit_session import UnitSession

NOT_REACHED = "no made-up inputs reached its lines"
PARTLY_REACHED = "the made-up inputs ran only a part of what it changes"
NOT_SHOWN = "the made-up inputs did not show the fault that it is for"
INTENT = "it depends on what the code is meant to do, which no inputs can show"
CALLERS = "it depends on what the real callers pass"
DIFFERENCES = "finite differences disagree with its gradient"


@dataclass(frozen=True)
class Drivers:
    engine: Engine
    workspace: Workspace
    exerciser: Exerciser
    sessions: Sequence[UnitSession]

    def reports(self, before: Version, after: Version, assume: Sequence[Assumption]) -> list[Report]:
        return list(self.exerciser.each(lambda session: session.verify(before, after, assume), self.sessions))

    def judge(self, accepted: Accepted, reports: Sequence[Report], before: Version, after: Version) -> Judged:
        """One driver that confirms it is enough, since the trials have refused what any spoke against."""
        candidate, reasons = accepted.candidate, []
        for session, report in zip(self.sessions, reports, strict=True):
            doubt = self._doubt(accepted, session, report, before, after)
            if doubt is None:
                agree = session.differences(after).agree
                against = "the reference run" if report.compared_with == "reference" else "the original"
                evidence = f"agrees with {against}{' and with finite differences' if agree else ''}"
                return Judged(candidate, Status.VERIFIED, True, None, (session.driver.call, evidence))
            reasons.append(doubt)
        reason = min(reasons, key=lambda doubt: (doubt == NOT_REACHED, doubt == NOT_SHOWN), default=NOT_REACHED)
        is_asked_for = self.engine.settings.for_file(candidate.fix.path).unsafe_fixes
        return replace(Judged(candidate, Status.UNCONFIRMED, True, reason), is_asked_for=is_asked_for)

    def _doubt(
        self, accepted: Accepted, session: UnitSession, report: Report, before: Version, after: Version
    ) -> str | None:
        candidate, doubt = accepted.candidate, doubt_of(accepted, self.engine, self.workspace, report)
        if doubt == NOT_NEEDED and any(touches(candidate.lines, fault) for fault in session.inspect(before).faults):
            return doubt
        if doubt == NO_AGREEMENT:
            is_reached = any(session.driver.runs(lines.path, lines.first) for lines in candidate.lines)
            return f"with {session.driver.unit.name}, {report.reason}" if is_reached else NOT_REACHED
        if doubt == NOT_RUN:
            own = candidate.lines[0]
            return PARTLY_REACHED if session.driver.runs(own.path, own.first) else NOT_REACHED
        if doubt:
            return NOT_SHOWN if doubt in (NOT_NEEDED, NOT_SEEN) else doubt
        if missing := session.stand_ins(before):
            return f"its numbers depend on a stand-in for {', '.join(missing)}, which is missing"
        if candidate.fix.guess is Guess.INTENT:
            return INTENT
        if candidate.fix.guess is Guess.FACT and not accepted.has_mended:
            return CALLERS
        if change := session.unseen_change(before, after, has_mended=accepted.has_mended):
            return change
        differences = session.differences(after)
        return (
            DIFFERENCES if differences.agree is False and not (differences.by_design or differences.functions) else None
        )
