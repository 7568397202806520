"""`--exercise`: chooses the units to drive, and gathers what their runs show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from codemods.findings import Finding, Severity
from gradmend.engine import Engine
from gradmend.running.claims import touches
from gradmend.running.workspace import Workspace
from verifier import Lines, Observation, Version
from verifier.exercising.exerciser import Exercised, Exerciser, Project
from verifier.exercising.unit_session import UnitSession

WITNESSES = 2  # drivers for each place: its own unit's, and one that calls that unit


@dataclass(frozen=True)
class Survey:
    project: Project
    entries: list[Exercised]
    places: list[tuple[Lines, ...]]  # of each finding that was to be reached

    @property
    def sessions(self) -> list[UnitSession]:
        return [session for entry in self.entries for session in entry.sessions]

    def observations(self, version: Version) -> list[Observation]:
        found: list[Observation] = []
        for session in self.sessions:
            found += [seen for seen in session.inspect(version).observations if seen not in found]
        return found

    def witnesses(self) -> list[UnitSession]:
        """The smallest drivers that reach a finding or show a fault."""
        by_place: dict[object, list[UnitSession]] = defaultdict(list)
        for session in sorted(self.sessions, key=lambda session: session.driver.size):
            if session.driver.found.get("is_old_function"):  # its fix changes how it is called
                continue
            places = (lines for found in self.places for lines in found if session.driver.runs(lines.path, lines.first))
            faults = session.inspect(self.project.version).observations
            for key in {*places, *((f.kind, *(stack[0] for stack in f.places.values())) for f in faults)}:
                by_place[key].append(session)
        return list(dict.fromkeys(session for found in by_place.values() for session in found[:WITNESSES]))


def survey(
    engine: Engine, workspace: Workspace, exerciser: Exerciser, findings: Sequence[Finding], *, every_layer: bool = True
) -> Survey:
    """Drives the units that hold these findings, and the other modules and autograd functions if asked."""
    project = exerciser.read(workspace.version())
    places = [workspace.places(finding, engine.source) for finding in findings]
    wanted: dict[str, set[int]] = defaultdict(set)
    for own, *_ in places:
        wanted[own.path].add(own.first)
    paths = [workspace.relative(path) for path in engine.paths] if every_layer else list(wanted)
    layers = [
        unit
        for path in paths
        for unit in project.units.layers(path)
        if every_layer or any(unit.holds(path, line) for line in wanted[path])
    ]
    proven = [lines for finding, lines in zip(findings, places, strict=True) if finding.severity is not Severity.HINT]
    project.proven |= {(own.path, line) for own, *_ in proven for line in range(own.first, own.last + 1)}
    found = Survey(project, exerciser.exercise(project, layers, wanted), places)
    for session in found.sessions:
        _trust_reading(session, project.version, [span for lines in proven for span in lines])
    return found


def _trust_reading(session: UnitSession, version: Version, lines: Sequence[Lines]) -> None:
    """Reading has seen the callers. Where it finds the fault too, the inputs are not its cause."""
    faults = session.inspect_all(version).observations
    unread = {fault.kind for fault in faults if not touches(lines, fault)}
    session.driver = replace(session.driver, trusted=frozenset(fault.kind for fault in faults) - unread)
