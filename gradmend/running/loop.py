"""`fix --run`: fix, verify, and decide for each fix whether it is verified, rejected or unconfirmed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Protocol

from codemods.findings import Effect, Finding, Guess
from codemods.fixing import Outcome, Proposal
from gradmend.engine import Engine
from gradmend.running.attempt import Accepted, Attempt, Candidate, Refusal, Verdicts
from gradmend.running.claims import touches
from gradmend.running.trials import Trials
from gradmend.running.workspace import Workspace
from verifier import Assumption, Cause, ChangedLines, Ending, Inspection, Lines, Report, Session, Verdict, Version
from verifier.exercising.exerciser import Exerciser

NO_RUN = "no run got as far as a gradient"
NOT_RUN = "its lines never ran"
NOT_SEEN = "the run did not show the fault that it is for, as far as it went"
NOT_NEEDED = "the repair does not need it: the run shows no fault that it mends"
NO_AGREEMENT = "the verdict below confirms nothing"
_DECISIVE_FIRST = (NO_AGREEMENT, None, NOT_SEEN, NOT_NEEDED, NOT_RUN)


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
    made_up: tuple[str, str] | None = None  # the call that verified it, if no command did, and what that showed
    is_asked_for: bool = False  # it is written though it is a guess that nothing confirmed


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    fixes: list[Judged]
    report: Report | None  # of the original against all the fixes applied
    inspections: dict[str, Inspection]  # by command, of the text that results
    false_starts: dict[str, Inspection]  # of the original, by each command that could verify nothing
    driven: Sequence[Inspection] = ()  # of the text that results, on made-up inputs


class Drivers(Protocol):
    """Runs on made-up inputs, which judge the fixes that no command reaches."""

    @property
    def sessions(self) -> Sequence[Session]: ...

    @property
    def exerciser(self) -> Exerciser: ...

    def reports(self, before: Version, after: Version, assume: Sequence[Assumption]) -> list[Report]: ...

    def judge(self, accepted: Accepted, reports: Sequence[Report], before: Version, after: Version) -> Judged: ...


def fix_and_verify(
    engine: Engine,
    workspace: Workspace,
    session: Session | None,
    approve: Callable[[Proposal], bool] | None = None,
    *,
    verified_only: bool = False,
    drivers: Drivers | None = None,
) -> Result:
    """Changes texts in memory only."""
    original = workspace.version()
    each = {command: session.only([command]) for command in session.commands} if session else {}
    first = {command: single.inspect(original) for command, single in each.items()}
    false_starts = {command: seen for command, seen in first.items() if _is_false_start(seen, engine, workspace)}
    usable = {command: single for command, single in each.items() if command not in false_starts}
    preserve = all(engine.settings.for_file(path).preserve_results for path in engine.paths)
    driven = drivers.sessions if drivers else ()
    trials = Trials([*usable.values(), *driven], original, preserve) if usable or driven else None
    if trials and drivers and not usable:  # a command has the machine to itself
        trials = replace(trials, each=drivers.exerciser.each)
    verdicts = Verdicts()
    while True:  # each turn refuses at least one more fix
        attempt = Attempt(engine, workspace, trials, verdicts, approve)
        if attempt.run():
            assume = [*attempt.assumptions, *([Assumption("as-written")] if preserve else [])]
            reports = [
                single.verify(original, attempt.version, assume) for single in usable.values() if attempt.accepted
            ]
            judged = [_judge(accepted, engine, workspace, reports) for accepted in attempt.accepted]
            further = drivers.reports(original, attempt.version, assume) if drivers and attempt.accepted else []
            for index, accepted in enumerate(attempt.accepted):
                if drivers and judged[index].reason in (NO_RUN, NOT_RUN):
                    judged[index] = drivers.judge(accepted, further, original, attempt.version)
            refusals = list(_late_refusals(judged, () if preserve else [*reports, *further], verified_only))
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
    report = next(iter(reports), None)
    if session and reports[1:]:
        report = session.only(usable).verify(original, attempt.version, assume)
    left_over = [single.inspect(attempt.version) for single in driven]
    return Result(attempt.outcome, judged, report, _inspections(usable, attempt), false_starts, left_over)


def _inspections(sessions: Mapping[str, Session], attempt: Attempt) -> dict[str, Inspection]:
    return {command: session.inspect(attempt.version) for command, session in sessions.items()}


def _is_false_start(inspection: Inspection, engine: Engine, workspace: Workspace) -> bool:
    """Whether further runs could show nothing: it dies before any gradient, at a line that no fix is for."""
    if inspection.problem:  # without a gradient nothing is verified, but a wrong fix still shows in the results
        return not (inspection.problem.cause is Cause.NO_GRADIENT and inspection.faults)
    if inspection.outcome.passes or inspection.outcome.ran:
        return False
    place = inspection.outcome.error_place
    spans = [finding.span for finding in engine.checker.findings() if _repairs(finding)]
    lines = [workspace.lines(span, engine.source(span.path)) for span in spans]
    return not any(place and span.path == place.path and span.first <= place.line <= span.last for span in lines)


def _repairs(finding: Finding) -> bool:
    return any(fix.effect is Effect.REPAIRS for fix in finding.fixes)


def _judge(accepted: Accepted, engine: Engine, workspace: Workspace, reports: Sequence[Report]) -> Judged:
    """One command that confirms it is enough, unless another reached its lines and could not."""
    doubts = [doubt_of(accepted, engine, workspace, report) for report in reports] or [NO_RUN]
    doubt = min(doubts, key=lambda doubt: (*_DECISIVE_FIRST, doubt).index(doubt))
    return Judged(accepted.candidate, Status.UNCONFIRMED if doubt else Status.VERIFIED, True, doubt)


def doubt_of(accepted: Accepted, engine: Engine, workspace: Workspace, report: Report) -> str | None:
    candidate = accepted.candidate
    changed = [
        lines
        for span in accepted.spans
        for lines in _changed_at(workspace.lines(span, engine.source(span.path)), report)
    ]
    ran = bool(changed) and all(lines.ran for lines in changed)
    crashed = report.verdict is Verdict.FAILED
    if not ran and report.after and (report.after.ran or report.crash_unrelated):
        return NOT_RUN
    if report.agreement is None or not report.agreement.verified or (crashed and not report.crash_unrelated):
        return NO_AGREEMENT
    was_cut_short = report.after is not None and report.after.ending is Ending.STOPPED
    if report.touched or (report.cause is Cause.NEVER_STEPPED and was_cut_short):
        return NO_AGREEMENT
    if candidate.fix.effect is not Effect.KEEPS and not accepted.has_mended:
        was_seen = any(touches(candidate.lines, fault) for fault in report.faults)  # and another fix mended it
        return NOT_NEEDED if was_seen or not (was_cut_short or crashed) else NOT_SEEN
    # A run that ends early has not shown what becomes of a value that no gradient depends on.
    needs_gradient = crashed or not (candidate.fix.safe or accepted.has_mended)
    if needs_gradient and not all(lines.before_gradient for lines in changed):
        return "no gradient was computed after its lines ran"
    return None


def _changed_at(span: Lines, report: Report) -> list[ChangedLines]:
    """The changed statements on these lines; for a removal or a comment, the nearest one."""
    in_file = [lines for lines in report.changed_lines if lines.path == span.path]
    gaps = [max(lines.first - span.last, span.first - lines.last, 0) for lines in in_file]
    return [lines for lines, gap in zip(in_file, gaps, strict=True) if gap == min(gaps)]


def _late_refusals(judged: list[Judged], reports: Sequence[Report], verified_only: bool) -> Iterator[Refusal]:
    """The fixes that passed their trials, and still must not be written."""
    unconfirmed = [entry for entry in judged if entry.status is Status.UNCONFIRMED]
    unwanted = [
        entry
        for entry in unconfirmed
        if verified_only or not (entry.candidate.fix.safe or entry.is_asked_for) or entry.reason == NOT_NEEDED
    ]
    for entry in unwanted:
        reason = next((r.reason for r in reports if not r.verified), "") if entry.reason == NO_AGREEMENT else ""
        guess = "" if entry.candidate.fix.safe else "; it rests on a guess"
        yield Refusal(entry.candidate, f"{reason or entry.reason}{guess}", False)
    for report in () if unwanted else reports:
        # Half a repair would turn a crash into numbers that are wrong.
        left = {fault.kind for fault in report.remaining}
        for entry in judged if report.verdict is Verdict.MISMATCH or report.cause is Cause.OTHER_RESULTS else ():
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
