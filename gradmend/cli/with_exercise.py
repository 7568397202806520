"""`check`, `fix` and `verify` with `--exercise`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from codemods.findings import Finding
from codemods.fixing import Proposal
from gradmend.cli import with_run
from gradmend.cli.check import Format, report
from gradmend.cli.fix import reviewer
from gradmend.cli.run_options import RunOptions
from gradmend.engine import Engine, default_jobs
from gradmend.reports.exercise_text import call_lines, exercised_json, exercised_text, saved_lines
from gradmend.reports.fix_text import inspections_text
from gradmend.reports.verdict_json import verdict_json
from gradmend.reports.verdict_text import touched_lines, verdict_text
from gradmend.running.driven import Drivers
from gradmend.running.exercising import survey
from gradmend.running.loop import NO_RUN, NOT_RUN, fix_and_verify
from gradmend.running.trials import Trials
from gradmend.running.workspace import Workspace
from gradmend.terminal.output import print_lines
from gradmend.terminal.progress import counting_runs
from verifier import Cause, Session, Verdict, resolve_versions
from verifier.exercising.changes import one_verdict, verify_units
from verifier.exercising.exerciser import DEFAULTS, Exercised, Exerciser


def check(engine: Engine, running: RunOptions, output_format: Format) -> int:
    workspace = Workspace(engine)
    version, inspections, observations = workspace.version(), {}, []
    if running.run:
        with with_run.open_session(running, [workspace.root]) as session:
            inspections = with_run.inspect(session, workspace)
            observations = Trials([session.only([one]) for one in inspections], version, False).observations(version)
    with _exerciser(running, [workspace.root], engine.jobs) as exerciser:
        found = survey(engine, workspace, exerciser, engine.checker.findings())
        observations += [seen for seen in found.observations(version) if seen not in observations]
        seen = {session: session.inspect(version) for session in found.witnesses()}
        saved, touched = exerciser.save(found.project, found.entries), exerciser.touched()
    findings = engine.checker.findings(workspace.for_rules(observations))
    unreported = with_run.unreported_faults([*inspections.values(), *seen.values()], findings, engine, workspace)
    crashed = any(map(with_run.is_incomplete, inspections.values()))
    more = {"exercised": exercised_json(found.entries, workspace.root)}
    status = report(engine, findings, output_format, has_more=bool(unreported) or crashed, more_json=more)
    calls = (session.driver.call for session, inspection in seen.items() if inspection.observations)
    lines = [*inspections_text(inspections, unreported), *call_lines("Faults were seen on made-up inputs", calls)]
    lines += [*exercised_text(found.entries, workspace.root), *saved_lines(saved), *touched_lines(touched)]
    print_lines(lines, sys.stderr)
    return max(status, int(crashed or bool(touched) or with_run.is_beyond_rules(unreported, engine, workspace)))


def fix(engine: Engine, running: RunOptions, *, diff: bool, interactive: bool, verified_only: bool) -> int:
    workspace = Workspace(engine)
    approve = _asking_once(reviewer(engine)) if interactive else None
    quiet, roots = interactive, [workspace.root]
    with (
        with_run.open_session(running, roots, shows_progress=not quiet) if running.run else nullcontext() as session,
        _exerciser(running, roots, engine.jobs, shows_progress=not quiet) as exerciser,
        with_run.writable(),
    ):
        findings = _unreached(engine, workspace, session, approve) if session else engine.checker.findings()
        found = survey(engine, workspace, exerciser, findings, every_layer=session is None)
        drivers = Drivers(engine, workspace, exerciser, found.witnesses())
        result = fix_and_verify(engine, workspace, session, approve, verified_only=verified_only, drivers=drivers)
        saved, touched = exerciser.save(found.project, found.entries), exerciser.touched()
    more = [*exercised_text(found.entries, workspace.root), *saved_lines(saved)]
    return with_run.conclude(engine, workspace, result, touched, diff=diff, more=more)


def verify(before: str, after: str, running: RunOptions, output_format: str, *, preserve_results: bool) -> int:
    with with_run.usage_errors():
        old, new = resolve_versions(before, after)
    entries: list[Exercised] = []
    reports, calls = {}, []
    if running.run:
        with with_run.open_session(running, [old.root, new.root]) as session:
            reports[" and ".join(session.commands)] = session.verify(old, new)
    if all(judged.cause is Cause.LINES_NOT_RUN for judged in reports.values()):
        with _exerciser(running, [old.root, new.root], default_jobs()) as exerciser:
            driven, entries = verify_units(exerciser, old, new)
        reports, calls = reports | driven, list(driven)
    judged = one_verdict(reports)
    if calls and judged.verified:
        judged = replace(judged, reason=f"verified on made-up inputs: {judged.reason}")
    if output_format == "json":
        sys.stdout.write(verdict_json(judged, exercised=exercised_json(entries, new.root), calls=calls))
    else:
        lines = [*verdict_text(judged), *call_lines("Made-up inputs", calls), *exercised_text(entries, new.root)]
        print_lines(lines, sys.stdout)
    return int(not judged.verified or (preserve_results and judged.verdict is Verdict.CORRECTED))


def _unreached(
    engine: Engine, workspace: Workspace, session: Session, approve: Callable[[Proposal], bool] | None
) -> list[Finding]:
    """The findings whose fixes the commands never ran. The runs that this takes are kept for the real attempt."""
    with_run.inspect(session, workspace)
    result = fix_and_verify(engine, workspace, session, approve)
    for history in result.outcome.histories.values():
        engine.checker.overlay(history.original)
    unreached = [e.candidate.finding for e in result.fixes if (e.reason or "").startswith((NOT_RUN, NO_RUN))]
    return unreached if result.inspections else engine.checker.findings()


def _asking_once(approve: Callable[[Proposal], bool]) -> Callable[[Proposal], bool]:
    answers: dict[object, bool] = {}

    def ask(proposal: Proposal) -> bool:
        key = (proposal.finding.span, proposal.fix.title)
        return answers[key] if key in answers else answers.setdefault(key, approve(proposal))

    return ask


@contextmanager
def _exerciser(
    running: RunOptions, roots: Sequence[Path], jobs: int, *, shows_progress: bool = True
) -> Iterator[Exerciser]:
    # A log would get a line for each unit.
    with (
        with_run.usage_errors(),
        with_run.ending_politely(),
        counting_runs(shows_progress and sys.stderr.isatty()) as show,
    ):
        options = replace(with_run.options_of(running, DEFAULTS), steps=DEFAULTS.steps, cpu=True)
        tests = Path(running.save_tests) if running.save_tests else None
        with Exerciser(roots, options, python=running.python, jobs=jobs, tests=tests, on_run=show) as exerciser:
            with_run.print_warnings(exerciser.warnings)
            yield exerciser
