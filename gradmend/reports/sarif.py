"""`--format sarif`, version 2.1.0."""

from __future__ import annotations

import inspect
import json
import os
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

from codemods.findings import Edit, Finding, Severity, Span
from codemods.fixing import FixError, Proposal, applicable, propose
from codemods.rules import all_rules
from codemods.rules.base import Rule
from codemods.source.edits import edits_between
from codemods.source.notebook import json_edits
from gradmend import __version__
from gradmend.engine import Engine
from gradmend.reports.fingerprints import Fingerprints
from gradmend.reports.saved_places import SavedPlaces
from gradmend.reports.text import describe_fix
from gradmend.terminal.places import DisplayPosition, shown_path

Json = dict[str, object]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.HINT: "note"}
_ROOT = "%SRCROOT%"
_LONGEST_DESCRIPTION = 1000  # GitHub takes 1,024 characters


def sarif_report(engine: Engine, findings: Sequence[Finding]) -> str:
    rules = list(map(_rule, all_rules().values()))
    notifications = [{"level": "error", "message": _message(problem)} for problem in engine.problems()]
    run = {
        "tool": {"driver": {"name": "gradmend", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not notifications, "toolExecutionNotifications": notifications}],
        "originalUriBaseIds": {_ROOT: {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "newlineSequences": ["\r\n", "\n", "\r"],
        "results": _results(engine, findings),
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(rule: type[Rule]) -> Json:
    reason = " ".join(inspect.cleandoc(rule.__doc__ or "").partition("\n\n")[0].split())
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": _message(rule.summary),
        "fullDescription": _message(textwrap.shorten(f"{rule.summary} {reason}", _LONGEST_DESCRIPTION)),
        "help": {"text": _braced(rule.page()), "markdown": _braced(rule.page())},
    }


def _results(engine: Engine, findings: Sequence[Finding]) -> list[Json]:
    places = SavedPlaces(engine)
    fingerprints = cache(lambda path: Fingerprints(places.saved(path).text))
    fixes = {proposal.finding: [_fix(places, proposal)] for proposal in _proposals(engine, places, findings)}

    def location(span: Span) -> Json:
        return {"physicalLocation": {"artifactLocation": _artifact(span.path), "region": _region(places.place(span))}}

    def result(finding: Finding) -> Json:
        span, text = finding.span, f"{finding.message} ({finding.advice})" if finding.advice else finding.message
        fingerprint = fingerprints(span.path).of_line(places.place(span).start[0])
        return {
            "ruleId": finding.code,
            "level": _LEVELS[finding.severity],
            "message": _message(places.message(span, text)),
            "locations": [location(span)],
            "partialFingerprints": {"primaryLocationLineHash": fingerprint},
            "relatedLocations": [
                {"id": number, **location(other.span), "message": _message(places.message(other.span, other.message))}
                for number, other in enumerate(finding.related, 1)
            ],
            "fixes": fixes.get(finding, []),
        }

    return list(map(result, findings))


def _proposals(engine: Engine, places: SavedPlaces, findings: Sequence[Finding]) -> Iterator[Proposal]:
    """The offered fixes that can be made."""
    by_path: dict[str, list[Proposal]] = {}
    for finding in findings:
        if (fix := engine.offered_fix(finding)) and places.saved(fix.path).text:
            with suppress(FixError):
                by_path.setdefault(fix.path, []).append(propose(finding, fix, engine.source(fix.path)))
    for path, proposals in by_path.items():
        yield from applicable(engine.source(path), proposals)


def _fix(places: SavedPlaces, proposal: Proposal) -> Json:
    fix, edits, saved = proposal.fix, list(proposal.edits), places.saved(proposal.fix.path)
    if proposal.source.is_notebook:
        edits = [
            Edit(cell.start + edit.start, cell.start + edit.end, edit.text)
            for cell in json_edits(saved.text, proposal.source.edited(edits))
            for edit in edits_between(saved.text[cell.start : cell.end], cell.text)
        ]
    replacements = [
        {
            "deletedRegion": _region(DisplayPosition.of(Span(fix.path, edit.start, edit.end), saved)),
            "insertedContent": {"text": edit.text},
        }
        for edit in edits
    ]
    return {
        "description": _message(describe_fix(fix)),
        "artifactChanges": [{"artifactLocation": _artifact(fix.path), "replacements": replacements}],
        "properties": {"effect": fix.effect, "applicability": fix.applicability},
    }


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
