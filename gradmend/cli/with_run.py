"""`verify`, `check --run` and `fix --run`."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path

from codemods.findings import Finding
from gradmend.cli.check import Format, report
from gradmend.cli.fix import deliver, reviewer
from gradmend.cli.run_options import RunOptions
from gradmend.engine import Engine
from gradmend.errors import UsageError
from gradmend.files.reading import WriteError
from gradmend.reports.fix_text import inspections_text, result_text
from gradmend.reports.migration import outlook
from gradmend.reports.verdict_json import verdict_json
from gradmend.reports.verdict_text import touched_lines, verdict_text
from gradmend.running.claims import touches
from gradmend.running.loop import Result, Status, fix_and_verify
from gradmend.running.trials import Trials
from gradmend.running.workspace import Workspace
from gradmend.terminal.output import Line, print_lines
from gradmend.terminal.progress import counting_runs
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


def verify(before: str, after: str, running: RunOptions, output_format: str, *, preserve_results: bool) -> int:
    with usage_errors():
        old, new = resolve_versions(before, after)
    with open_session(running, [old.root, new.root]) as session:
        judged = session.verify(old, new)
    if output_format == "json":
        sys.stdout.write(verdict_json(judged))
    else:
        print_lines(verdict_text(judged), sys.stdout)
    return int(not judged.verified or (preserve_results and judged.verdict is Verdict.CORRECTED))


def check(engine: Engine, running: RunOptions, output_format: Format) -> int:
    workspace = Workspace(engine)
    with open_session(running, [workspace.root]) as session:
        inspections = inspect(session, workspace)
        each = [session.only([command]) for command in inspections]
        observations = Trials(each, workspace.version(), False).observations(workspace.version())
        touched = session.touched()
    findings = engine.checker.findings(workspace.for_rules(observations))
    unreported = unreported_faults(inspections.values(), findings, engine, workspace)
    crashed = any(map(is_incomplete, inspections.values()))
    status = report(engine, findings, output_format, has_more=bool(unreported) or crashed)
    more = outlook(engine, findings, was_run=True, on_cpu=running.cpu)
    print_lines([*inspections_text(inspections, unreported), *more, *touched_lines(touched)], sys.stderr)
    return max(status, int(crashed or bool(touched) or is_beyond_rules(unreported, engine, workspace)))


def fix(engine: Engine, running: RunOptions, *, diff: bool, interactive: bool, verified_only: bool) -> int:
    workspace = Workspace(engine)
    approve = reviewer(engine) if interactive else None
    with open_session(running, [workspace.root], shows_progress=not interactive) as session:
        inspect(session, workspace)
        with writable():
            result = fix_and_verify(engine, workspace, session, approve, verified_only=verified_only)
        touched = session.touched()
    more = outlook(engine, result.outcome.remaining, result.outcome.applied, was_run=True, on_cpu=running.cpu)
    return conclude(engine, workspace, result, touched, diff=diff, more=more)


def conclude(
    engine: Engine,
    workspace: Workspace,
    result: Result,
    touched: Sequence[str],
    *,
    diff: bool,
    more: Iterable[Line] = (),
) -> int:
    """Delivers the fixes, prints their evidence, and returns the exit status."""
    histories = result.outcome.histories
    inspections = [*result.inspections.values(), *result.false_starts.values()]
    unreported = unreported_faults(
        [*result.inspections.values(), *result.driven], result.outcome.remaining, engine, workspace
    )
    crashed = any(map(is_incomplete, inspections))
    status = deliver(engine, result.outcome, diff=diff, has_more=bool(unreported) or crashed)
    lines = result_text(
        result,
        lambda path: histories[path].original if path in histories else engine.source(path),
        unreported,
        "" if diff else _verify_later(workspace),
    )
    print_lines([*lines, *more, *touched_lines(touched)], sys.stderr)
    unconfirmed = any(entry.applied and entry.status is Status.UNCONFIRMED for entry in result.fixes)
    return max(status, int(unconfirmed or crashed or bool(touched) or is_beyond_rules(unreported, engine, workspace)))


def inspect(session: Session, workspace: Workspace) -> dict[str, Inspection]:
    inspections = {}
    for command in session.commands:
        inspections[command] = inspection = session.only([command]).inspect(workspace.version())
        if inspection.problem and inspection.problem.cause is Cause.NOT_FOUND:
            raise UsageError(f"{inspection.problem.reason}\n{inspection.problem.advice}")
    return inspections


def is_incomplete(inspection: Inspection) -> bool:
    return inspection.problem is not None or not inspection.outcome.ran


def unreported_faults(
    inspections: Iterable[Inspection], findings: Sequence[Finding], engine: Engine, workspace: Workspace
) -> list[Observation]:
    """The faults that no finding speaks of, and those in a library, whose lines no finding can show."""
    lines = [span for finding in findings for span in workspace.places(finding, engine.source)]
    faults = (fault for inspection in inspections for fault in inspection.faults)
    return [fault for fault in faults if fault.main_role in fault.library or not touches(lines, fault)]


def is_beyond_rules(unreported: Sequence[Observation], engine: Engine, workspace: Workspace) -> bool:
    """One in a file that is being checked has no finding only if the user has turned that off."""
    checked = set(map(workspace.relative, engine.paths))
    return any(fault.library or not fault.place or fault.place.path not in checked for fault in unreported)


def _verify_later(workspace: Workspace) -> str:
    if any((folder / ".git").exists() for folder in (workspace.root, *workspace.root.parents)):
        return "gradmend verify HEAD . --run CMD (once they are committed, name the commit before them)"
    return "gradmend verify ORIGINAL . --run CMD, where ORIGINAL is a copy from before the fixes"


@contextmanager
def open_session(running: RunOptions, roots: Sequence[Path], *, shows_progress: bool = True) -> Iterator[Session]:
    first, *more = dict.fromkeys(running.run or [""])
    with usage_errors(), ending_politely(), counting_runs(shows_progress) as on_run:
        options = options_of(running, Options())
        with Session(first, roots, options, on_run, more_commands=more) as session:
            print_warnings(session.warnings)
            yield session


def options_of(running: RunOptions, defaults: Options) -> Options:
    given = {field.name: getattr(running, field.name) for field in fields(Options)}
    given["assume"] = tuple(Assumption.parse(text) for texts in running.assume or () for text in texts.split(","))
    return replace(defaults, **{name: value for name, value in given.items() if value is not None})


def print_warnings(warnings: Iterable[str]) -> None:
    print_lines(([("warning", "bold yellow"), f": {warning}"] for warning in warnings), sys.stderr)


@contextmanager
def writable() -> Iterator[None]:
    try:
        yield
    except WriteError as error:
        raise UsageError(f"{error}. Nothing was written; run it again") from None


@contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except VerifierError as error:
        raise UsageError(str(error)) from None


@contextmanager
def ending_politely() -> Iterator[None]:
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
