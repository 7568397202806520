"""`fix --run`: fix, verify, and decide for each fix whether it is verified, rejected or unconfirmed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from codemods.findings import Effect, Finding, Guess
from codemods.fixing import Outcome, Proposal
from gradmend.engine import Engine
from gradmend.running.attempt import Accepted, Attempt, Candidate, Refusal, Verdicts
from gradmend.running.trials import Trials
from gradmend.running.workspace import Workspace, touches
from verifier import Assumption, ChangedLines, Inspection, Lines, Problem, Report, Session, Verdict


class Status(StrEnum):
    VERIFIED = "verified"
    UNCONFIRMED = "unconfirmed"
    REJECTED = "rejected"


@dataclass(frozen=True)
class Judged:
    candidate: Candidate
    status: Status
    applied: bool
    reason: str | None = None


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    fixes: list[Judged]
    report: Report | None  # of the original against all the fixes applied
    inspection: Inspection  # of the text that results


def fix_and_verify(
    engine: Engine, workspace: Workspace, session: Session, approve: Callable[[Proposal], bool] | None = None
) -> Result:
    """Changes texts in memory only."""
    original = workspace.version()
    first = session.inspect(original)
    preserve = all(engine.settings.for_file(path).preserve_results for path in engine.paths)
    trials = None if first.problem else Trials(session, original, preserve)
    verdicts = Verdicts()
    while True:  # each turn refuses at least one more fix
        attempt = Attempt(engine, workspace, trials, verdicts, approve)
        if attempt.run():
            assume = [*attempt.assumptions, *([Assumption("as-written")] if preserve else [])]
            report = session.verify(original, attempt.version, assume) if trials and attempt.accepted else None
            judged = [_judge(accepted, engine, workspace, report, first.problem) for accepted in attempt.accepted]
            refusals = list(_second_thoughts(judged, None if preserve else report))
            if not refusals:
                break
            verdicts.refused.update({refusal.candidate.key: refusal for refusal in refusals})
        attempt.undo()
    attempt.outcome.remaining = [_explained(finding, attempt, verdicts) for finding in attempt.findings]
    # One line for each finding that is left: a candidate that lost to another is of no interest.
    left = set(map(attempt.key_of, attempt.findings))
    lost = {key: refusal for (key, _), refusal in reversed(verdicts.refused.items()) if key in left}
    judged += [
        Judged(refusal.candidate, Status.REJECTED if refusal.disproved else Status.UNCONFIRMED, False, refusal.reason)
        for refusal in lost.values()
    ]
    return Result(attempt.outcome, judged, report, session.inspect(attempt.version) if trials else first)


def _judge(
    accepted: Accepted, engine: Engine, workspace: Workspace, report: Report | None, problem: Problem | None
) -> Judged:
    doubt = problem.reason if problem else _doubt(accepted, engine, workspace, report)
    return Judged(accepted.candidate, Status.UNCONFIRMED if doubt else Status.VERIFIED, True, doubt)


def _doubt(accepted: Accepted, engine: Engine, workspace: Workspace, report: Report | None) -> str | None:
    assert report is not None
    fix = accepted.candidate.fix
    if not fix.path.endswith(".py"):
        return "only a .py file can be seen to run"
    if report.agreement is None or not report.agreement.verified:
        return report.reason
    crashed = report.verdict is Verdict.FAILED
    if crashed and not report.crash_unrelated:
        return report.reason
    changed = [
        lines
        for span in accepted.spans
        for lines in _changed_at(workspace.lines(span, engine.source(span.path)), report)
    ]
    if not changed or not all(lines.ran for lines in changed):
        return "its lines never ran"
    # Running without an error is evidence enough only for a safe fix, or where the original raised.
    raised = any(
        touches(accepted.candidate.lines, fault) and not fault.details.get("silent") for fault in report.faults
    )
    needs_gradient = crashed or fix.effect is Effect.CORRECTS or not (fix.safe or raised)
    if needs_gradient and not all(lines.before_gradient for lines in changed):
        return "no gradient was computed after its lines ran"
    return None


def _changed_at(span: Lines, report: Report) -> list[ChangedLines]:
    """The changed statements on these lines; for a removal or a comment, the nearest one."""
    in_file = [lines for lines in report.changed_lines if lines.path == span.path]
    gaps = [max(lines.first - span.last, span.first - lines.last, 0) for lines in in_file]
    return [lines for lines, gap in zip(in_file, gaps, strict=True) if gap == min(gaps)]


def _second_thoughts(judged: list[Judged], report: Report | None) -> Iterator[Refusal]:
    """The fixes that passed their trials, and still must not be written."""
    guesses = [entry for entry in judged if entry.status is Status.UNCONFIRMED and not entry.candidate.fix.safe]
    for entry in guesses:
        yield Refusal(entry.candidate, f"{entry.reason}; it rests on a guess", False)
    if guesses or report is None or report.verdict is not Verdict.MISMATCH:
        return
    # Half a repair would turn a crash into numbers that are wrong.
    left = {fault.kind for fault in report.remaining}
    for entry in judged:
        is_part = any(fault.kind in left and touches(entry.candidate.lines, fault) for fault in report.faults)
        if entry.candidate.fix.effect is not Effect.KEEPS and (is_part or not left):
            yield Refusal(entry.candidate, f"it mends only part of the fault: {report.reason}", True)


def _explained(finding: Finding, attempt: Attempt, verdicts: Verdicts) -> Finding:
    key = attempt.key_of(finding)
    refusals = [refusal for (refused, _), refusal in verdicts.refused.items() if refused == key]
    reason = refusals[0].reason if refusals else attempt.unmade.get(key)
    if reason is None:
        return finding
    tried = {refusal.candidate.fix.title for refusal in refusals}
    untried = tuple(fix for fix in finding.fixes if fix.guess is Guess.INTENT and fix.title not in tried)
    return replace(finding, fixes=untried, advice=f"not fixed: {reason}")
