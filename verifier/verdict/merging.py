"""One verdict from those of several commands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from verifier.report import Cause, ChangedLines, Report, Verdict
from verifier.verdict.judge import AS_FAR, qualified

_WORST_FIRST = (Verdict.MISMATCH, Verdict.FAILED, Verdict.INCONCLUSIVE, Verdict.CORRECTED, Verdict.REPAIRED)


def merged(reports: Mapping[str, Report]) -> Report:
    """By command. It is the worst of them, except that a changed line need only run in one."""
    if len(reports) == 1:
        return next(iter(reports.values()))
    own = {command: _whatever_ran(report) for command, report in reports.items()}
    command = min(own, key=lambda command: (*_WORST_FIRST, Verdict.MATCH).index(own[command].verdict))
    lines: dict[tuple[str, int, int], tuple[bool, bool]] = {}
    for entry in (entry for report in own.values() for entry in report.changed_lines):
        ran, before_gradient = lines.get(key := (entry.path, entry.first, entry.last), (False, False))
        lines[key] = (ran or entry.ran, before_gradient or entry.before_gradient)
    report = replace(
        own[command],
        reason=f"with `{command}`, {own[command].reason}",
        changed_lines=tuple(ChangedLines(*key, *flags) for key, flags in lines.items()),
        faults=tuple(fault for report in own.values() for fault in report.faults),
        remaining=tuple(fault for report in own.values() for fault in report.remaining),
        notes=(
            *(
                f"with `{other}`, it is {report.verdict}: {report.reason}"
                for other, report in own.items()
                if other != command
            ),
            *dict.fromkeys(note for report in own.values() for note in report.notes),
        ),
    )
    return qualified(report) if report.verified else report


def _whatever_ran(report: Report) -> Report:
    if report.cause is not Cause.LINES_NOT_RUN or report.agreement is None:
        return report
    return replace(report, verdict=report.agreement, cause=None, advice=None, reason=report.reason.partition(AS_FAR)[2])
