"""What `check --run` and `fix --run` add to their usual summaries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gradmend.reports.verdict_text import (
    advice_lines,
    closing_lines,
    fault_lines,
    note_lines,
    output_lines,
    scope_of,
    verdict_line,
)
from gradmend.running.loop import Judged, Result, Status
from gradmend.terminal.output import Line, counted
from gradmend.terminal.places import DisplayPosition, Sources
from verifier import Inspection, Observation, Verdict

_STYLES = {Status.VERIFIED: "bold green", Status.UNCONFIRMED: "bold yellow", Status.REJECTED: "bold red"}
_MEND_FIRST = "make the command get as far as its first backward pass, and run this again"


def inspections_text(inspections: Mapping[str, Inspection], unreported: Sequence[Observation]) -> Iterator[Line]:
    yield from fault_lines("Also seen in the run", unreported)
    for command, inspection in inspections.items():
        yield from _heading(command, len(inspections))
        yield from _inspection_lines(inspection)


def result_text(
    result: Result, originals: Sources, unreported: Sequence[Observation], verify_later: str
) -> Iterator[Line]:
    """`verify_later` is the command that would judge the written fixes, if any are written."""
    report, commands = result.report, len(result.inspections) + len(result.false_starts)
    if result.outcome.histories:
        yield [("Evidence, with places as they were before the fixes:", "bold")]
    yield from _fix_lines(result.fixes, originals)
    if report is None:
        yield from inspections_text(result.inspections, unreported)
    else:
        yield from fault_lines("Also seen in the run", unreported)
        agrees = any(entry.status is Status.VERIFIED and not entry.made_up for entry in result.fixes)
        if report.compared_with == "reference":
            readings = [fault for fault in report.faults if fault.reading]
            yield from fault_lines("Readings confirmed" if agrees else "Readings taken", readings, readings=True)
        yield verdict_line(report)
        if agrees and report.after:
            yield [f"This covers {scope_of(report.after)}."]
        if report.verdict is Verdict.FAILED and report.crash_unrelated:
            yield ["That crash is no autograd fault. The evidence goes up to it, and nothing after it ran."]
        yield from closing_lines(report)
    for command, inspection in result.false_starts.items():
        yield from _heading(command, commands)
        yield from _inspection_lines(inspection, "Nothing can be verified: the original also crashes here")
    counts = Counter(entry.status for entry in result.fixes)
    if counts:
        parts = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        yield [(f"{counted(len(result.fixes), 'fix', 'fixes')}: {parts}.", "bold")]
    if any(entry.applied and entry.status is Status.UNCONFIRMED for entry in result.fixes):
        if verify_later:
            yield [f"To verify the rest later, with a command that reaches them: {verify_later}"]
        yield ["--verified-only leaves unconfirmed fixes out."]


def _heading(command: str, commands: int) -> Iterator[Line]:
    if commands > 1:
        yield [(f"With `{command}`:", "bold")]


def _inspection_lines(inspection: Inspection, crash: str = "The run ended early") -> Iterator[Line]:
    yield from note_lines(inspection.notes)
    outcome, problem = inspection.outcome, inspection.problem
    if problem:
        yield [("The run showed nothing", "bold yellow"), f": {problem.reason}."]
    elif outcome.ran:
        yield [f"Observed {scope_of(outcome)}{', with its faults excused' if inspection.faults else ''}."]
        return
    else:
        error = outcome.error or f"exit status {outcome.status}"
        place = f" at {outcome.error_place}" if outcome.error_place else ""
        when = "Nothing after that was observed." if outcome.passes else "No gradient had been computed."
        yield [(crash, "bold yellow"), f", with {error}{place}. {when}"]
    yield from output_lines(outcome)
    yield from advice_lines(problem.advice if problem else None if outcome.passes else _MEND_FIRST, outcome)


def _fix_lines(fixes: Sequence[Judged], originals: Sources) -> Iterator[Line]:
    """What was verified comes first, and each reason is given once."""
    groups: dict[tuple[Status, str, str | None], list[Judged]] = {}
    for entry in sorted(fixes, key=lambda e: (list(Status).index(e.status), not e.applied, e.candidate.finding.span)):
        kept = f"Kept, as {'safe' if entry.candidate.fix.safe else 'asked for'}, though not confirmed"
        groups.setdefault((entry.status, kept if entry.applied else "Left out", entry.reason), []).append(entry)
    for (status, heading, reason), entries in groups.items():
        if reason:
            yield [(heading, "bold"), f": {reason}"]
        for entry in entries:
            finding = entry.candidate.finding
            place = DisplayPosition.of(finding.span, originals(finding.span.path))
            yield [(f"{status:<11}", _STYLES[status]), f" {place}: {finding.code} {entry.candidate.fix.title}"]
            if entry.made_up:
                yield [f"{'':<12}verified on made-up inputs: ", (entry.made_up[0], "dim")]
                yield [f"{'':<12}{entry.made_up[1]}"]
