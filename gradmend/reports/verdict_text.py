"""A verdict and its evidence, for people."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from gradmend.terminal.output import Line, counted, width
from verifier import READINGS, Cause, ChangedLines, Ending, Observation, Outcome, Report, TensorResult, Verdict

MOST_ROWS = 16
_WANTS_CUDA = re.compile(
    r"cuda\.is_available|not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|CUDA device|torch\.cuda\.\w+Tensor"
)
_EXPLAINED_BY_OUTPUT = (
    *(Cause.NOT_FOUND, Cause.NO_PROBE, Cause.NO_TORCH, Cause.NO_GRADIENT, Cause.NO_REFERENCE),
    *(Cause.TIMED_OUT, Cause.KILLED, Cause.PROBE_FAILED),
)
_STYLES = {
    Verdict.CORRECTED: "bold yellow",
    Verdict.INCONCLUSIVE: "bold yellow",
    Verdict.MISMATCH: "bold red",
    Verdict.FAILED: "bold red",
}
_ROLES = {
    "write": "written at",
    "saved": "saved at",
    "view": "view made at",
    "module": "by the module made at",
    "made": "made at",
    "use": "used at",
    "backward": "backward at",
    "first": "freed at",
    "division": "divided at",
    "overflow": "overflowed at",
}
_CHANGES = {
    "appeared": "appeared",
    "vanished": "vanished",
    "shape": "has another shape",
    "dtype": "has another dtype",
    "nan": "has NaN or infinity on one side",
}


def verdict_text(report: Report) -> Iterator[Line]:
    yield verdict_line(report)
    yield from _scope(report)
    yield from _table(report.tensors)
    yield from fault_lines("Faults of the original", report.faults, readings=report.compared_with == "reference")
    yield from fault_lines("Faults still observed", report.remaining)
    yield from _changed_lines(report.changed_lines)
    yield from closing_lines(report)
    yield from touched_lines(report.touched)


def verdict_line(report: Report) -> Line:
    return [(str(report.verdict), _STYLES.get(report.verdict, "bold green")), f": {report.reason}"]


def closing_lines(report: Report) -> Iterator[Line]:
    yield from note_lines(report.notes)
    if report.verdict is Verdict.FAILED or report.cause in _EXPLAINED_BY_OUTPUT:
        outcomes = (report.reference, report.before) if report.cause is Cause.NO_REFERENCE else (report.after,)
        yield from output_lines(next((o for o in outcomes if o and not o.ran), None) or report.after or report.before)
    yield from advice_lines(report.advice, report.after or report.before)


def advice_lines(advice: str | None, outcome: Outcome | None) -> Iterator[Line]:
    if outcome and not outcome.ran and _WANTS_CUDA.search(outcome.output):
        yield [("try", "bold"), ": --cpu runs code that hard-codes CUDA on a machine without it"]
    if advice:
        first, *rest = advice.split("\n")
        yield [("try", "bold"), f": {first}"]
        yield from ([f"  {line}"] for line in rest)


def note_lines(notes: Iterable[str]) -> Iterator[Line]:
    for note in notes:
        yield [("note", "bold"), f": {note}"]


def touched_lines(paths: Sequence[str]) -> Iterator[Line]:
    if paths:
        yield [("warning", "bold yellow"), f": {counted(len(paths), 'real file')} changed while the program ran:"]
        yield from ([f"  {path}"] for path in paths)


def output_lines(outcome: Outcome | None) -> Iterator[Line]:
    if outcome and outcome.output:
        yield [("The end of the program's output:", "bold")]
        for line in outcome.output.split("\n"):
            yield [("  | ", "dim"), line]


def fault_lines(title: str, faults: Iterable[Observation], *, readings: bool = False) -> Iterator[Line]:
    entries = dict.fromkeys((_fault_line(fault), fault.reading if readings else None) for fault in faults)
    if entries:
        yield [(f"{title}:", "bold")]
    for text, reading in entries:
        yield [f"  {text}"]
        if reading:
            yield [f"    read as {reading}: {READINGS[reading]}"]


def scope_of(outcome: Outcome) -> str:
    steps = f"{counted(outcome.steps, 'step')} with " if outcome.steps else ""
    passes = counted(outcome.passes, "backward pass", "backward passes")
    end = {Ending.STOPPED: "after which --steps stopped it", Ending.FINISHED: "to the program's end"}
    return f"{steps}{passes}, {end.get(outcome.ending, 'up to the crash')}"


def _fault_line(fault: Observation) -> str:
    others = [
        f"{_ROLES[role]} {place}"
        for role, place in ({role: stack[0] for role, stack in fault.places.items()} | dict(fault.library)).items()
        if role != fault.main_role and role in _ROLES
    ]
    place = fault.library.get(fault.main_role)
    if place and fault.place:
        others.append(f"called from {fault.place}")
    details = f" ({', '.join(others)})" if others else ""
    return f"{place or fault.place or 'in a library'}: {fault.kind}: {fault.message}{details}"


def _scope(report: Report) -> Iterator[Line]:
    if report.compared_with and report.after and report.tensors:
        against = "the reference run" if report.compared_with == "reference" else "the original"
        yield [f"Compared with {against}: {scope_of(report.after)}."]


def _table(results: Sequence[TensorResult]) -> Iterator[Line]:
    if not results:
        return
    ranked = sorted(results, key=lambda result: (result.agrees, result.finite, -result.max_relative, result.name))
    rows = [("tensor", "", "absolute", "relative", "")] + [_row(result) for result in ranked[:MOST_ROWS]]
    widths = [max(width(row[column]) for row in rows) for column in range(len(rows[0]))]
    styles = ["bold", *("" if result.agrees else "red" for result in ranked)]
    for row, style in zip(rows, styles, strict=False):
        cells = (cell + " " * (size - width(cell)) for cell, size in zip(row, widths, strict=True))
        yield [(f"  {'  '.join(cells)}".rstrip(), style)]
    if rest := ranked[MOST_ROWS:]:
        differing = sum(not result.agrees for result in rest)
        yield [f"  and {len(rest):,} more, of which {differing:,} differ; --format json lists them all"]


def _row(result: TensorResult) -> tuple[str, str, str, str, str]:
    if result.agrees:
        remark = "agrees" if result.finite else "has NaN or infinity on both sides"
    else:
        remark = f"{_CHANGES.get(result.change or '', 'differs')} at {result.first_difference}"
    figures = ("-", "-") if result.change else (f"{result.max_absolute:.2g}", f"{result.max_relative:.2g}")
    return result.name, result.quantity, *figures, remark


def _changed_lines(changed: Sequence[ChangedLines]) -> Iterator[Line]:
    for title, ran in (("Changed lines that ran", True), ("Changed lines that never ran", False)):
        by_file: dict[str, list[str]] = {}
        for lines in changed:
            if lines.ran is ran:
                numbers = str(lines.first) if lines.first == lines.last else f"{lines.first}-{lines.last}"
                by_file.setdefault(lines.path, []).append(numbers)
        if by_file:
            yield [(f"{title}: ", "bold"), "; ".join(f"{path}:{','.join(found)}" for path, found in by_file.items())]
