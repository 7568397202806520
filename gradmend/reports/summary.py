"""The closing lines of `check` and `fix`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from codemods.findings import Effect, Finding, Fix, Severity, Span
from gradmend.engine import Engine
from gradmend.terminal.output import Line, counted
from gradmend.terminal.places import DisplayPosition, Sources


def check_summary(engine: Engine, findings: Sequence[Finding], *, has_more: bool = False) -> Iterator[Line]:
    """`has_more` says that a run showed a fault or a crash, which the report is about to give."""
    files = counted(len(engine.paths), "file")
    if not engine.paths:
        yield ["No Python files or notebooks to check."]
    elif not findings and has_more:
        yield [f"No rule has a finding in {files}, but see what the run showed:"]
    elif not findings and engine.checker.failures:
        yield ["Nothing found in the files that could be checked."]
    elif not findings:
        yield [(f"Nothing found in {files}.", "green")]
    else:
        yield [(f"Found {_by_severity(findings)} in {files}:", "bold")]
        yield from _by_rule(findings)
        yield from _next_steps(engine, findings)


def fix_summary(
    engine: Engine,
    fixed: Sequence[tuple[Finding, Fix, Span]],
    remaining: Sequence[Finding],
    sources: Sources,
    *,
    is_preview: bool,
    has_more: bool = False,
) -> Iterator[Line]:
    """`fixed` has each fix with its finding, and the place to show for it."""
    if not fixed and not remaining:
        yield from check_summary(engine, (), has_more=has_more)
        return
    if fixed:
        files = counted(len({fix.path for _, fix, _ in fixed}), "file")
        yield [(f"{'Would fix' if is_preview else 'Fixed'} {counted(len(fixed), 'finding')} in {files}:", "bold green")]
        yield from _by_rule(finding for finding, _, _ in fixed)
    if corrections := [entry for entry in fixed if entry[1].effect is Effect.CORRECTS]:
        changes = counted(len(corrections), "fix changes", "fixes change")
        yield [(f"{changes} what the program computes", "bold yellow"), " (--preserve-results leaves such fixes out):"]
        for finding, fix, span in sorted(corrections, key=lambda entry: entry[2]):
            yield [f"  {DisplayPosition.of(span, sources(span.path))}: {finding.code} {fix.title}"]
    if remaining:
        yield [(f"{'Left' if fixed else 'Nothing fixed. Left'}: {_by_severity(remaining)}:", "bold")]
        yield from _by_rule(remaining)
        yield from _next_steps(engine, remaining)


def _by_severity(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    *first, last = (counted(counts[severity], severity) for severity in Severity if counts[severity])
    return f"{', '.join(first)} and {last}" if first else last


def _by_rule(findings: Iterable[Finding]) -> Iterator[Line]:
    counts = Counter((finding.code, finding.name) for finding in findings)
    digits = len(str(max(counts.values())))
    for (code, name), count in sorted(counts.items()):
        yield [f"  {count:>{digits}}  ", (code, "bold"), f" {name}"]


def _next_steps(engine: Engine, findings: Iterable[Finding]) -> Iterator[Line]:
    steps = Counter(_next_step(engine, finding) for finding in findings)
    for step, count in sorted(steps.items(), key=lambda item: item[0][0]):
        yield [step[1].format(count), "."]


def _next_step(engine: Engine, finding: Finding) -> tuple[int, str]:
    offered = engine.offered_fix(finding)
    if engine.choose_fix(finding):
        return 0, "`gradmend fix` can fix {:,}"
    if offered is None:
        return 3, "{:,} to do by hand; `gradmend explain RULE` says more"
    if offered.effect is Effect.CORRECTS and engine.settings.for_file(finding.span.path).preserve_results:
        return 2, "{:,} can only be fixed by changing results, which --preserve-results rules out"
    return 1, "`gradmend fix --unsafe-fixes` can fix {:,}, on a guess: review its diff"
