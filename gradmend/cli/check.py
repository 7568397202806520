"""`gradmend check`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TextIO

from codemods.findings import Finding, Severity
from gradmend.engine import Engine
from gradmend.reports.migration import outlook
from gradmend.reports.summary import check_summary
from gradmend.reports.text import framed, headline
from gradmend.terminal.output import print_error, print_lines
from gradmend.terminal.places import Sources

Format = Literal["text", "concise", "json", "sarif", "github"]


def check(engine: Engine, output_format: Format = "text") -> int:
    findings = engine.checker.findings()
    status = report(engine, findings, output_format)
    print_lines(outlook(engine, findings) if output_format == "text" else (), sys.stderr)
    return status


def report(
    engine: Engine,
    findings: Sequence[Finding],
    output_format: Format,
    *,
    has_more: bool = False,
    more_json: Mapping[str, object] | None = None,
) -> int:
    """Prints the findings and their summary, and returns the exit status."""
    match output_format:
        case "text":
            print_findings(engine, findings, engine.source, sys.stdout)
        case "concise":
            print_lines((headline(finding, engine.source) for finding in findings), sys.stdout)
        case "json":
            from gradmend.reports.json_format import json_report

            print(json_report(engine, findings, more_json), end="", flush=True)
        case "sarif":
            from gradmend.reports.sarif import sarif_report

            print(sarif_report(engine, findings), end="", flush=True)
        case "github":
            from gradmend.reports.github import github_report

            print(github_report(engine, findings), end="", flush=True)
    if engine.paths or not engine.errors:
        print_lines(check_summary(engine, findings, has_more=has_more), sys.stderr)
    return close(engine, findings)


def print_findings(engine: Engine, findings: Iterable[Finding], sources: Sources, stream: TextIO) -> None:
    print_lines(
        (line for finding in findings for line in framed(finding, engine.offered_fix(finding), sources)), stream
    )


def close(engine: Engine, remaining: Iterable[Finding]) -> int:
    """Prints what went wrong with any file, and returns the exit status."""
    if os.environ.get("GRADMEND_DEBUG"):
        sys.stderr.writelines(failure.trace for failure in engine.checker.failures.values())
    problems = engine.problems()
    for problem in problems:
        print_error(problem)
    return 2 if problems else int(any(finding.severity is not Severity.HINT for finding in remaining))
