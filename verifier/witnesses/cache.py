"""The runs of one command, each made once however many verdicts need it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from verifier.execution.command import Command
from verifier.execution.runner import Runner, Variation, Watches
from verifier.options import Assumption
from verifier.records.run import Run
from verifier.versions import Version
from verifier.witnesses.lenient import Reference, find_reference

AS_WRITTEN = Variation()


class RunCache:
    def __init__(self, runner: Runner, command: Command, on_run: Callable[[str], None]) -> None:
        self.runner = runner
        self.command = command
        self._on_run = on_run
        self._runs: dict[object, Run] = {}

    def run(
        self,
        version: Version,
        label: str,
        *,
        plan: Mapping[str, str] | None = None,
        watches: Watches | None = None,
        variation: Variation = AS_WRITTEN,
    ) -> Run:
        """`label` names the run to the user."""
        unwatched = (version.identity, None if plan is None else frozenset(plan.items()), variation)
        key = (*unwatched, repr(watches)) if watches else unwatched
        if key not in self._runs:
            self._on_run(label)
            self._runs[key] = self.runner.run(self.command, version, plan, watches or {}, variation)
            self._runs.setdefault(unwatched, self._runs[key])
        return self._runs[key]

    def unobserved(self, version: Version) -> Run:
        return self.run(version, "without the probe", variation=Variation(unobserved=True))

    def reference(self, version: Version, assume: Sequence[Assumption], way: int = 0) -> Reference:
        return find_reference(lambda plan: self.run(version, "reference run", plan=plan), assume, way)
