"""`--format json`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from codemods.findings import Finding, Fix, Span
from gradmend.engine import Engine
from gradmend.terminal.places import DisplayPosition


def json_report(engine: Engine, findings: Sequence[Finding], more: Mapping[str, object] | None = None) -> str:
    def place(span: Span) -> dict[str, object]:
        at = DisplayPosition.of(span, engine.source(span.path))
        start, end = ({"line": line, "column": column} for line, column in (at.start, at.end))
        return {"path": at.path, **({"cell": at.cell} if at.cell else {}), "start": start, "end": end}

    entries = [
        {
            "code": finding.code,
            "name": finding.name,
            "severity": finding.severity,
            **place(finding.span),
            "message": finding.message,
            "related": [{**place(related.span), "message": related.message} for related in finding.related],
            "fix": _fix(engine.offered_fix(finding)),
            "advice": finding.advice,
            "observed": finding.observed,
        }
        for finding in findings
    ]
    return json.dumps({"version": 1, "files": len(engine.paths), "findings": entries, **(more or {})}, indent=2) + "\n"


def _fix(fix: Fix | None) -> dict[str, object] | None:
    if fix is None:
        return None
    return {"title": fix.title, "effect": fix.effect, "applicability": fix.applicability, "reading": fix.reading}
