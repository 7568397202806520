"""`--format github`: the workflow commands that GitHub Actions shows as annotations."""

from __future__ import annotations

from collections.abc import Sequence

from codemods.findings import Finding, Severity
from gradmend.engine import Engine
from gradmend.reports.saved_places import SavedPlaces
from gradmend.reports.text import describe_fix
from gradmend.terminal.output import printable
from gradmend.terminal.places import DisplayPosition

_COMMANDS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.HINT: "notice"}


def github_report(engine: Engine, findings: Sequence[Finding]) -> str:
    places = SavedPlaces(engine)
    return "".join(_annotation(engine, places, finding) for finding in findings)


def _annotation(engine: Engine, places: SavedPlaces, finding: Finding) -> str:
    place = places.place(finding.span)
    properties = {"title": f"{finding.code} {finding.name}", "file": place.path}
    properties |= {"line": str(place.start[0]), "endLine": str(place.end[0])}
    if place.start[0] == place.end[0]:  # GitHub takes columns only within one line
        properties |= {"col": str(place.start[1]), "endColumn": str(place.end[1])}
    lines = [places.message(finding.span, finding.message)]
    lines += [
        f"{DisplayPosition.of(other.span, engine.source(other.span.path))}: {other.message}"
        for other in finding.related
    ]
    fix = engine.offered_fix(finding)
    lines += filter(None, [describe_fix(fix) if fix else None, finding.advice])
    listed = ",".join(
        f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    return f"::{_COMMANDS[finding.severity]} {listed}::{'%0A'.join(map(_escaped, lines))}\n"


def _escaped(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
