"""Finds a driver for each unit and runs it, several at a time, all forked from one import of torch."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from verifier.errors import VerifierError
from verifier.execution.runner import ForUnits, Runner, Variation
from verifier.exercising import drivers
from verifier.exercising.blame import may_be_reset
from verifier.exercising.drivers import Driver, SavedDrivers
from verifier.exercising.hints import Hints
from verifier.exercising.sources import Sources
from verifier.exercising.unit_session import UnitSession, command_for
from verifier.exercising.units import Unit, Units
from verifier.observations import HEALTH
from verifier.options import Options
from verifier.records.run import Run
from verifier.report import Cause, Ending, Outcome
from verifier.verdict.problems import describe_failure, find_problem
from verifier.versions import Version

DEFAULTS = Options(steps=4, timeout=60, cpu=True)  # a driver takes two steps; a unit's own loop is cut short
_PRELOADS = ("torch", "torch._dynamo", "numpy.random", "_gradmend_probe.attach", "_gradmend_probe.exercise.main")
_NOT_CLEARED = (*HEALTH, "variable-no-graph", "changed-meaning")  # facts, or judged by their details
_KEPT_BETWEEN_STEPS = ("carried-state", "stale-forward")
_NO_LIMIT = 10**9  # a search counts the steps of each trial itself

Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Exercised:
    unit: Unit
    sessions: tuple[UnitSession, ...] = ()  # one for each driver that runs
    reason: str | None = None  # why no gradient was computed and no fault seen

    @property
    def ran(self) -> bool:
        return self.reason is None


class Project:
    """What the search reads in one version."""

    def __init__(self, version: Version, files: Iterable[str], folder: Path | None) -> None:
        self.version = replace(version, cwd=".")
        self.sources = Sources(self.version, files)
        self.units = Units(self.sources)
        self.hints = Hints(self.sources)
        self.saved = SavedDrivers(self.sources, folder)
        self.proven: set[tuple[str, int]] = set()  # the lines at which reading, which sees the callers, has a fault


class Exerciser:
    """Use it in a `with` block. It executes the project's code, and is no sandbox."""

    def __init__(
        self,
        roots: Sequence[Path],
        options: Options = DEFAULTS,
        *,
        python: str | None = None,
        jobs: int = 1,
        tests: Path | None = None,
        on_run: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`tests` is the folder that drivers are saved to."""
        self._python = find_python(python)
        self._options = options
        self._tests = tests and tests.resolve()
        self._on_run = on_run
        self._runner = Runner([], options, roots, ForUnits(_PRELOADS, jobs))
        self._threads = ThreadPoolExecutor(jobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._runner.close(self._threads.shutdown)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._runner.warnings

    def touched(self) -> tuple[str, ...]:
        return self._runner.touched()

    def read(self, version: Version) -> Project:
        return Project(version, self._runner.layouts[version.root].copied, self._tests)

    def each(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
        return self._threads.map(work, items)

    def exercise(
        self, project: Project, layers: Iterable[Unit], wanted: Mapping[str, Collection[int]]
    ) -> list[Exercised]:
        """These layers, and then the functions around each wanted line that no layer ran."""
        found = self._drive_all(project, layers, wanted)
        tried = [entry.unit for entry in found]
        left = [
            (path, line)
            for path, lines in wanted.items()
            for line in lines
            if not any(session.driver.runs(path, line) for entry in found for session in entry.sessions)
        ]
        functions = {unit for place in left if (unit := project.units.around(*place)) and not _is_part_of(unit, tried)}
        return sorted([*found, *self._drive_all(project, functions, wanted)], key=lambda entry: entry.unit)

    def save(self, project: Project, entries: Iterable[Exercised]) -> list[Path]:
        """Writes each new driver to the folder for tests."""
        new = [session.driver for entry in entries for session in entry.sessions if not session.driver.saved]
        root, folders = project.version.root, (project.units.import_of(driver.unit.path)[1] for driver in new)
        pairs = zip(new, folders, strict=True)
        return [drivers.save(d, [root / f for f in found], self._tests) for d, found in pairs if self._tests]

    def _drive_all(
        self, project: Project, units: Iterable[Unit], wanted: Mapping[str, Collection[int]]
    ) -> list[Exercised]:
        def drive(unit: Unit) -> Exercised:
            lines = [line for line in wanted.get(unit.path, ()) if unit.holds(unit.path, line)]
            return Exercised(unit, (), unit.obstacle) if unit.obstacle else self._drive(project, unit, lines)

        return list(self.each(drive, sorted(unit for unit in units if unit.path not in project.saved.paths)))

    def _drive(self, project: Project, unit: Unit, lines: Sequence[int]) -> Exercised:
        self._on_run(f"{unit.name} in {unit.path}")
        found, reason = project.saved.of(unit), None
        if not found:
            run = self._ask(project, unit, {"task": "search", "wanted": lines})
            found = [_driver(unit, event) for event in run.events("driver")]
            reason = next((event["reason"] for event in run.events("not-driven")), None) or self._ending(run.outcome)
        sessions, has_run = [], False
        for session in (self._cleared(project, driver) for driver in found):
            inspection = session.inspect(project.version)
            if inspection.faults or (inspection.outcome.passes and not inspection.problem):
                sessions.append(session)
                has_run = has_run or session.driver.has_gradient or bool(inspection.faults)
                cut = session.driver.found.get("cut")
                reason = "nothing that it returns has a gradient" + (f"; a graph is cut at {cut}" if cut else "")
            elif not sessions:
                is_probe = inspection.problem and inspection.problem.cause is Cause.PROBE_FAILED
                reason = (
                    inspection.problem.reason if inspection.problem and is_probe else self._ending(inspection.outcome)
                )
        return Exercised(unit, tuple(sessions), None if has_run else reason)

    def _cleared(self, project: Project, driver: Driver) -> UnitSession:
        """With the inputs that show the fewest faults, other than those that reading has found."""
        session = self._session(project, driver)
        faults = session.inspect_all(project.version).observations
        faults = tuple(seen for seen in faults if seen.kind not in _NOT_CLEARED)
        if driver.saved or not (faults or any(driver.runs(*place) for place in project.proven)):
            return session
        job = {"task": "clear", "state": driver.found["state"], "ignored": _NOT_CLEARED}
        job["proven"] = sorted(project.proven)
        run = self._ask(project, driver.unit, {**job, "is_outermost": project.units.is_outermost(driver.unit)})
        better = next((_driver(driver.unit, event) for event in run.events("driver")), None)
        better = better or replace(driver, unsure=frozenset(seen.kind for seen in faults))
        kept = (seen for seen in faults if seen.kind in _KEPT_BETWEEN_STEPS and not driver.found["trains"])
        resettable = {seen.kind for seen in kept if may_be_reset(seen, driver.unit, project.sources)}
        better = replace(better, unsure=better.unsure | resettable)
        better = replace(better, found={**better.found, "has_gradient": driver.has_gradient})
        session = session if better.found["body"] == driver.found["body"] else self._session(project, better)
        session.driver = better
        return session

    def _session(self, project: Project, driver: Driver) -> UnitSession:
        return UnitSession(driver, self._python, project.units.import_of(driver.unit.path), self._runner, self._options)

    def _ask(self, project: Project, unit: Unit, job: Mapping[str, Any]) -> Run:
        module, search_path = project.units.import_of(unit.path)
        job = {**job, "name": unit.name, "module": module, "search_path": search_path, "hints": project.hints.of(unit)}
        command = command_for(self._python, unit.path, job, {}, _NO_LIMIT)
        run = self._runner.run(command, project.version, {}, {}, Variation())
        problem = find_problem(run, "the search", self._options)
        if problem and problem.cause is Cause.NO_TORCH:
            raise VerifierError(f"{self._python} has no torch. Name your project's interpreter with --python PATH")
        if problem and problem.cause in (Cause.NOT_FOUND, Cause.NO_PROBE, Cause.OLD_TORCH):
            why = problem.reason if problem.cause is Cause.OLD_TORCH else "it is no Python of 3.9 or newer"
            raise VerifierError(f"cannot exercise with {self._python}: {why}. Name another with --python PATH")
        return run

    def _ending(self, outcome: Outcome) -> str:
        if outcome.ending is Ending.TIMED_OUT:
            return f"it hangs or takes over {self._options.timeout:g} seconds"
        if outcome.ending is Ending.KILLED:
            return f"it crashes the interpreter (signal {-(outcome.status or 0)})"
        if outcome.error is None:
            return f"it exits the interpreter with status {outcome.status}"
        return f"it {describe_failure(outcome)}"


def find_python(given: str | None) -> str:
    """The one that is named, or else the active environment's."""
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    active = [os.path.join(prefix, folder, "python") for prefix in prefixes for folder in ("bin", "Scripts", "")]
    own = [sys.executable] if importlib.util.find_spec("torch") else []
    names = (
        [given, *(os.path.join(given, folder, "python") for folder in ("bin", "Scripts"))]
        if given
        else [*active, *own, "python", "python3"]
    )
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        raise VerifierError(
            f"cannot find the Python {given!r}" if given else "cannot find a Python; give --python PATH"
        )
    return os.path.abspath(found)


def _driver(unit: Unit, event: Mapping[str, Any]) -> Driver:
    return Driver(unit, event["call"], event, frozenset(event["unsure"]))


def _is_part_of(unit: Unit, layers: Iterable[Unit]) -> bool:
    """Whether driving its class was already the way to run it."""
    is_entry = unit.name.rpartition(".")[2] in ("__init__", "forward", "backward", "__call__")
    return is_entry and any(layer.holds(unit.path, unit.line) for layer in layers)
