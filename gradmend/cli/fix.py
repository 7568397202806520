"""`gradmend fix`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import replace

from codemods.fixing import Fixer, Outcome, Proposal
from codemods.source.text import Source
from gradmend.cli.check import close, print_findings
from gradmend.engine import Engine
from gradmend.errors import UsageError
from gradmend.files.reading import Change, WriteError
from gradmend.files.writing import write
from gradmend.reports.diff import diff_lines, patch
from gradmend.reports.migration import outlook
from gradmend.reports.summary import fix_summary
from gradmend.terminal.output import print_lines


def fix(engine: Engine, *, diff: bool, interactive: bool) -> int:
    fixer = Fixer(engine.checker, engine.choose_fix, reviewer(engine) if interactive else None)
    outcome = fixer.run()
    status = deliver(engine, outcome, diff=diff)
    print_lines(outlook(engine, outcome.remaining, outcome.applied), sys.stderr)
    return status


def reviewer(engine: Engine) -> Callable[[Proposal], bool]:
    """Asks the user about each fix."""
    if engine.stdin_path:
        raise UsageError("--interactive reads its answers from standard input, so the code cannot come from there")
    from gradmend.cli.review import Review

    return Review(engine.source).approve


def deliver(engine: Engine, outcome: Outcome, *, diff: bool, has_more: bool = False) -> int:
    """Writes the fixed texts or prints their diff, reports what is left, and returns the exit status."""
    changes = []
    for path, history in sorted(outcome.histories.items()):
        try:
            change = engine.change(history.current)
            if not diff and not engine.stdin_path:
                write(change)
            changes.append(change)
        except WriteError as error:
            engine.errors.append((path, f"not fixed: {error}"))
    if diff:
        _print_diff(engine, changes)
    elif engine.stdin_path:
        sys.stdout.buffer.write(changes[0].data if changes else engine.disk.supplied[engine.stdin_path])
        sys.stdout.flush()

    # Places are shown in the text that the user now has.
    delivered = {change.path for change in changes}
    unwritten = replace(
        outcome,
        histories={path: history for path, history in outcome.histories.items() if diff or path not in delivered},
    )

    def sources(path: str) -> Source:
        return unwritten.histories[path].original if path in unwritten.histories else engine.source(path)

    fixed = []
    for applied in outcome.applied:
        span = applied.finding.span
        if span.path in outcome.histories and span.path not in unwritten.histories:
            span = outcome.histories[span.path].forward(span)
        if applied.fix.path in delivered:
            fixed.append((applied.finding, applied.fix, span))
    remaining = [unwritten.in_original(finding) for finding in outcome.remaining]
    print_findings(engine, remaining, sources, sys.stderr if diff or engine.stdin_path else sys.stdout)
    if fixed or remaining or not engine.errors:
        print_lines(fix_summary(engine, fixed, remaining, sources, is_preview=diff, has_more=has_more), sys.stderr)
    return max(close(engine, remaining), int(diff and bool(changes)))


def _print_diff(engine: Engine, changes: list[Change]) -> None:
    if sys.stdout.isatty():
        for change in changes:
            print_lines([*diff_lines(change.old.source, change.source), []], sys.stdout)
        return
    here = os.getcwd()
    base = here if all(change.path.startswith(os.path.join(here, "")) for change in changes) else engine.root
    sys.stdout.buffer.writelines(patch(change, base) for change in changes)
    sys.stdout.flush()
    if base != here:
        print_lines([[f"The patch's paths are relative to {base}."]], sys.stderr)
