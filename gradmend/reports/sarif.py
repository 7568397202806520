"""`--format sarif`, version 2.1.0."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from codemods.findings import Finding, Fix, Severity, Span
from codemods.fixing import FixError, apply_checked, propose
from codemods.rules import all_rules
from codemods.source.edits import edits_between
from codemods.source.encoding import UnreadableError
from codemods.source.text import Source
from gradmend import __version__
from gradmend.engine import Engine
from gradmend.reports.saved_places import SavedPlaces
from gradmend.reports.text import describe_fix
from gradmend.terminal.places import DisplayPosition, shown_path

Json = dict[str, object]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.HINT: "note"}
_ROOT = "%SRCROOT%"


def sarif_report(engine: Engine, findings: Sequence[Finding]) -> str:
    rules = [
        {
            "id": code,
            "name": rule.name,
            "shortDescription": _message(rule.summary),
            "help": {"text": _braced(rule.page()), "markdown": _braced(rule.page())},
        }
        for code, rule in all_rules().items()
    ]
    places = SavedPlaces(engine)
    results = [_result(engine, places, finding) for finding in findings]
    notifications = [{"level": "error", "message": _message(problem)} for problem in engine.problems()]
    run = {
        "tool": {"driver": {"name": "gradmend", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not notifications, "toolExecutionNotifications": notifications}],
        "originalUriBaseIds": {_ROOT: {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "newlineSequences": ["\r\n", "\n", "\r"],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _result(engine: Engine, places: SavedPlaces, finding: Finding) -> Json:
    def location(span: Span) -> Json:
        return {"physicalLocation": {"artifactLocation": _artifact(span.path), "region": _region(places.place(span))}}

    text = f"{finding.message} ({finding.advice})" if finding.advice else finding.message
    fix = engine.offered_fix(finding)
    return {
        "ruleId": finding.code,
        "level": _LEVELS[finding.severity],
        "message": _message(places.message(finding.span, text)),
        "locations": [location(finding.span)],
        "relatedLocations": [
            {"id": number, **location(related.span), "message": _message(places.message(related.span, related.message))}
            for number, related in enumerate(finding.related, 1)
        ],
        "fixes": _fixes(engine, finding, fix) if fix else [],
    }


def _fixes(engine: Engine, finding: Finding, fix: Fix) -> list[Json]:
    source = engine.source(fix.path)
    try:
        edits = propose(finding, fix, source).edits
        fixed = apply_checked(source, edits)
        if source.is_notebook:
            file = engine.disk.file(fix.path)
            source, edits = Source(fix.path, file.text), tuple(edits_between(file.text, file.text_with(fixed)))
    except (FixError, UnreadableError):
        return []
    replacements = [
        {
            "deletedRegion": _region(DisplayPosition.of(Span(fix.path, edit.start, edit.end), source)),
            "insertedContent": {"text": edit.text},
        }
        for edit in edits
    ]
    return [
        {
            "description": _message(describe_fix(fix)),
            "artifactChanges": [{"artifactLocation": _artifact(fix.path), "replacements": replacements}],
            "properties": {"effect": fix.effect, "applicability": fix.applicability},
        }
    ]


def _artifact(path: str) -> Json:
    if os.path.isabs(relative := shown_path(path)):
        return {"uri": Path(path).as_uri()}
    return {"uri": quote(os.fsencode(relative.replace(os.sep, "/"))), "uriBaseId": _ROOT}


def _region(place: DisplayPosition) -> Json:
    return dict(zip(("startLine", "startColumn", "endLine", "endColumn"), (*place.start, *place.end), strict=True))


def _message(text: str) -> Json:
    """In SARIF, `[a](b)` is a link even in plain text."""
    return {"text": _braced(text).replace("](", "\\](")}


def _braced(text: str) -> str:
    """In SARIF, `{0}` is a placeholder."""
    return text.replace("{", "{{").replace("}", "}}")
