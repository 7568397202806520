"""The questions of a `Session`, asked of one driver."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from verifier.execution.command import Command
from verifier.execution.runner import Runner
from verifier.exercising.blame import blamed
from verifier.exercising.drivers import FOLDER, Driver
from verifier.observations import Observation, Place
from verifier.options import Assumption, Options
from verifier.records.run import Run
from verifier.report import Inspection, Outcome, Report
from verifier.session import Session
from verifier.versions import Version
from verifier.witnesses.cache import RunCache

_MAIN = b"""import json
from _gradmend_probe.exercise.main import main

with open(__file__.removesuffix("main.py") + "job.json", "rb") as file:
    main(json.load(file))
"""
_NO_EFFECTS: dict[str, Any] = {"written": [], "unread": [], "graphs": {}}


@dataclass(frozen=True)
class Differences:
    """What finite differences say of the gradient."""

    agree: bool | None  # None: they say nothing, as at a kink or for a large unit
    by_design: bool = False  # a hook, a cut or a surrogate gradient would explain a disagreement
    functions: tuple[Place, ...] = ()  # the hand-written `backward`s that took part


def command_for(
    python: str, path: str, job: Mapping[str, Any], files: Mapping[str, bytes], steps: int | None = None
) -> Command:
    """`path` is that of the unit's file."""
    own = {f"{FOLDER}/main.py": _MAIN, f"{FOLDER}/job.json": json.dumps(job).encode()}
    # TorchScript hides its operations from the probe. One thread each, since the units run side by side.
    variables = {"PYTORCH_JIT": "0", "OMP_NUM_THREADS": "1"}
    return Command(job["name"], (python, f"{FOLDER}/main.py"), variables, {**own, **files}, steps, path)


class UnitSession(Session):
    """It shares its runner with the other units, and runs again only for a change to a file that its driver loads."""

    def __init__(
        self,
        driver: Driver,
        python: str,
        place: tuple[str, Sequence[str]],
        runner: Runner,
        options: Options,
    ) -> None:
        """`place` is the name of the unit's module, and the folders to import from."""
        self.driver = driver
        self._options, self._runner = options, runner
        job = {"name": driver.unit.name, "module": place[0], "search_path": place[1], "driver": driver.path}
        files = {driver.path: driver.text([])}

        def runs(task: str) -> RunCache:
            return RunCache(runner, command_for(python, driver.unit.path, {**job, "task": task}, files), lambda _: None)

        self._caches, self._witness = [runs("run")], runs("differences")

    def verify(
        self, before: Version, after: Version, assume: Sequence[Assumption] = (), *, explore: bool = True
    ) -> Report:
        return super().verify(self._narrowed(before), self._narrowed(after), assume, explore=explore)

    def verify_whole(self, before: Version, after: Version) -> Report:
        """With the changed lines of every file, and only the faults that are not the inputs' doing."""
        report, stand_ins = super().verify(before, after), self.stand_ins(before)
        faults = tuple(blamed(seen, replace(self.driver, unsure=frozenset()), ()) or seen for seen in report.faults)
        left = tuple(filter(None, (blamed(seen, self.driver, stand_ins) for seen in report.remaining)))
        return replace(report, faults=faults, remaining=left)

    def inspect(self, version: Version) -> Inspection:
        inspection, stand_ins = self.inspect_all(version), self.stand_ins(version)
        found = [fault for seen in inspection.observations if (fault := blamed(seen, self.driver, stand_ins))]
        if self.driver.found.get("is_function") and not stand_ins and not found:
            differences = self.differences(version)
            for place in differences.functions[:1] if differences.agree is False else ():
                found.append(Observation("wrong-backward", {"method": (place,)}, {"by_design": differences.by_design}))
        return replace(inspection, observations=tuple(found))

    def inspect_all(self, version: Version) -> Inspection:
        """Whoever is to blame."""
        return super().inspect(self._narrowed(version))

    def means_the_same(self, before: Version, after: Version, assume: Sequence[Assumption] = ()) -> bool | None:
        return super().means_the_same(self._narrowed(before), self._narrowed(after), assume)

    def outcome(self, version: Version) -> Outcome:
        return super().outcome(self._narrowed(version))

    def touched(self) -> tuple[str, ...]:
        """The exerciser looks once for all its units."""
        return ()

    def stand_ins(self, version: Version) -> list[str]:
        """The missing packages that its numbers may depend on."""
        used = [name for event in self._reference(version).events("stand-ins") for name in event["packages"]]
        return sorted({*used, *self.driver.found.get("stand_ins", ())})

    def unseen_change(self, before: Version, after: Version, *, has_mended: bool) -> str | None:
        """Why agreeing gradients may not be the whole story. A repair may well change which graphs are kept."""
        old, new = (next(iter(self._reference(v).events("effects")), _NO_EFFECTS) for v in (before, after))
        if old["written"] != new["written"]:
            return "it changes whether the caller's tensor is written to, which the caller may rely on"
        if new["unread"]:
            return f"it returns a {new['unread'][0]}, which could not be compared"
        kept = (name for name, leaves in old["graphs"].items() if new["graphs"].get(name, leaves) != leaves)
        if not has_mended and (name := next(kept, None)):
            return f"it changes the graph of {name}, which a caller may train on"
        return None

    def differences(self, version: Version) -> Differences:
        if not self.driver.found.get("trains"):
            for event in self._witness.unobserved(self._narrowed(version)).events("differences"):
                functions = tuple(Place(*place) for place in event.get("functions", ()))
                return Differences(event["agrees"], event.get("by_design", False), functions)
        return Differences(None)

    def _reference(self, version: Version) -> Run:
        return self._caches[0].reference(self._narrowed(version), self._options.assume).run

    def _narrowed(self, version: Version) -> Version:
        files = self.driver.files
        kept = {path: text for path, text in version.replaced.items() if files is None or path in files}
        return replace(version, replaced=kept, cwd=".")
