"""What `check --run` and `fix --run` add to their usual summaries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from gradmend.reports.verdict_text import closing_lines, fault_lines, note_lines, output_lines, scope_of, verdict_line
from gradmend.running.loop import Judged, Result, Status
from gradmend.terminal.output import Line, counted
from gradmend.terminal.places import Place, Sources
from verifier import Inspection, Observation, Verdict

_STYLES = {Status.VERIFIED: "bold green", Status.UNCONFIRMED: "bold yellow", Status.REJECTED: "bold red"}


def inspection_text(inspection: Inspection, unreported: Sequence[Observation]) -> Iterator[Line]:
    yield from fault_lines("Also seen in the run", unreported)
    yield from note_lines(inspection.notes)
    outcome, problem = inspection.outcome, inspection.problem
    if problem:
        yield [("The run showed nothing", "bold yellow"), f": {problem.reason}."]
    elif outcome.ran:
        yield [f"Observed {scope_of(outcome)}."]
    else:
        error = outcome.error or f"exit status {outcome.status}"
        place = f" at {outcome.error_place}" if outcome.error_place else ""
        yield [("The run ended early", "bold yellow"), f", with {error}{place}. Nothing after that was observed."]
    if problem or not outcome.ran:
        yield from output_lines(outcome)
    if problem:
        yield [("try", "bold"), f": {problem.advice}"]


def result_text(result: Result, originals: Sources, unreported: Sequence[Observation]) -> Iterator[Line]:
    report = result.report
    if result.outcome.histories:
        yield [("Evidence, with places as they were before the fixes:", "bold")]
    for entry in sorted(result.fixes, key=lambda entry: entry.candidate.finding.span):
        yield _fix_line(entry, originals)
    if report is None:
        yield from inspection_text(result.inspection, unreported)
    else:
        yield from fault_lines("Also seen in the run", unreported)
        agrees = any(entry.status is Status.VERIFIED for entry in result.fixes)
        if report.compared_with == "reference":
            yield from fault_lines(
                "Readings confirmed" if agrees else "Readings taken",
                [f for f in report.faults if f.reading],
                readings=True,
            )
        yield verdict_line(report)
        if agrees and report.after:
            yield [f"This covers {scope_of(report.after)}."]
        if report.verdict is Verdict.FAILED and report.crash_unrelated:
            yield ["That crash is no autograd fault. The evidence goes up to it, and nothing after it ran."]
        yield from closing_lines(report)
    counts = Counter(entry.status for entry in result.fixes)
    if counts:
        parts = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        yield [(f"{counted(len(result.fixes), 'fix', 'fixes')}: {parts}.", "bold")]


def _fix_line(entry: Judged, originals: Sources) -> Line:
    finding = entry.candidate.finding
    place = Place.of(finding.span, originals(finding.span.path))
    kept = "" if entry.status is not Status.UNCONFIRMED else "kept, as it is safe: " if entry.applied else "left out: "
    reason = f" ({kept}{entry.reason})" if entry.reason else ""
    return [
        (f"{entry.status:<11}", _STYLES[entry.status]),
        f" {place}: {finding.code} {entry.candidate.fix.title}{reason}",
    ]
