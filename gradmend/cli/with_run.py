"""`verify`, `check --run` and `fix --run`."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from gradmend.errors import UsageError
from gradmend.reports.verdict_text import touched_lines, verdict_text
from gradmend.terminal.output import print_lines
from verifier import (
    Assumption,
    Cause,
    Inspection,
    Observation,
    Options,
    Session,
    Verdict,
    VerifierError,
    resolve_versions,
)

if TYPE_CHECKING:
    from codemods.findings import Finding
    from gradmend.cli.check import Format
    from gradmend.cli.run_options import RunOptions
    from gradmend.engine import Engine
    from gradmend.running.workspace import Workspace


def verify(before: str, after: str, running: RunOptions, output_format: str, *, preserve_results: bool) -> int:
    with _usage_errors():
        old, new = resolve_versions(before, after)
    with _session(running, [old.root, new.root]) as session:
        report = session.verify(old, new)
    if output_format == "json":
        from gradmend.reports.verdict_json import verdict_json

        sys.stdout.write(verdict_json(report))
    else:
        print_lines(verdict_text(report), sys.stdout)
    return int(not report.verified or (preserve_results and report.verdict is Verdict.CORRECTED))


def check(engine: Engine, running: RunOptions, output_format: Format) -> int:
    from gradmend.cli.check import report
    from gradmend.reports.fix_text import inspection_text
    from gradmend.running.workspace import Workspace

    workspace = Workspace(engine)
    with _session(running, [workspace.root]) as session:
        inspection = _inspect(session, workspace)
        touched = session.touched()
    findings = engine.checker.findings(workspace.for_rules(inspection.observations))
    status = report(engine, findings, output_format)
    print_lines(
        [*inspection_text(inspection, _unreported(inspection, findings, engine, workspace)), *touched_lines(touched)],
        sys.stderr,
    )
    return max(status, int(_is_incomplete(inspection)))


def fix(engine: Engine, running: RunOptions, *, diff: bool, interactive: bool) -> int:
    from gradmend.cli.fix import deliver, reviewer
    from gradmend.reports.fix_text import result_text
    from gradmend.running.loop import Status, fix_and_verify
    from gradmend.running.workspace import Workspace

    workspace = Workspace(engine)
    approve = reviewer(engine) if interactive else None
    with _session(running, [workspace.root], shows_progress=not interactive) as session:
        _inspect(session, workspace)
        result = fix_and_verify(engine, workspace, session, approve)
        touched = () if result.report else session.touched()
    histories = result.outcome.histories
    unreported = _unreported(result.inspection, result.outcome.remaining, engine, workspace)
    status = deliver(engine, result.outcome, diff=diff)
    lines = result_text(
        result, lambda path: histories[path].original if path in histories else engine.source(path), unreported
    )
    print_lines([*lines, *touched_lines(touched)], sys.stderr)
    unconfirmed = any(entry.applied and entry.status is Status.UNCONFIRMED for entry in result.fixes)
    return max(status, int(unconfirmed or _is_incomplete(result.inspection)))


def _inspect(session: Session, workspace: Workspace) -> Inspection:
    inspection = session.inspect(workspace.version())
    if inspection.problem and inspection.problem.cause is Cause.NOT_FOUND:
        raise UsageError(f"{inspection.problem.reason}\n{inspection.problem.advice}")
    return inspection


def _is_incomplete(inspection: Inspection) -> bool:
    return inspection.problem is not None or not inspection.outcome.ran


def _unreported(
    inspection: Inspection, findings: Sequence[Finding], engine: Engine, workspace: Workspace
) -> list[Observation]:
    """The faults that no finding speaks of, such as one in a file that is not being checked."""
    from gradmend.running.workspace import touches

    spans = [span for finding in findings for span in (finding.span, *(related.span for related in finding.related))]
    lines = [workspace.lines(span, engine.source(span.path)) for span in spans]
    return [fault for fault in inspection.faults if not touches(lines, fault)]


@contextmanager
def _session(running: RunOptions, roots: Sequence[Path], *, shows_progress: bool = True) -> Iterator[Session]:
    given = {field.name: getattr(running, field.name) for field in fields(Options)}
    with _usage_errors(), _ending_politely(), _progress(shows_progress) as on_run:
        given["assume"] = tuple(Assumption.parse(text) for texts in running.assume or () for text in texts.split(","))
        options = Options(**{name: value for name, value in given.items() if value is not None})
        with Session(running.run or "", roots, options, on_run) as session:
            yield session


@contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except VerifierError as error:
        raise UsageError(str(error)) from None


@contextmanager
def _ending_politely() -> Iterator[None]:
    """A kill or a closed terminal cleans up as Ctrl-C does."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    ordinary = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]  # not under nohup
    for number in ordinary:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in ordinary:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _progress(wanted: bool) -> Iterator[Callable[[str], None]]:
    """One line on a terminal that says which run is under way. No thread redraws it, since the pool may still fork."""
    if not (wanted and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield lambda _: None
        return
    count = 0

    def show(label: str) -> None:
        nonlocal count
        count += 1
        print(f"\r\x1b[KRun {count}: {label}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
