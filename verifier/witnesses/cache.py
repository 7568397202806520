"""The runs of one command, each made once however many verdicts need it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from verifier.execution.runner import Runner, Watches
from verifier.options import Assumption
from verifier.records.run import Run
from verifier.versions import Version
from verifier.witnesses.lenient import Reference, find_reference


class RunCache:
    def __init__(self, runner: Runner, on_run: Callable[[str], None]) -> None:
        self.runner = runner
        self._on_run = on_run
        self._runs: dict[object, Run] = {}

    def plain(self, version: Version, label: str, watches: Watches | None = None) -> Run:
        unwatched = (version.identity, None)
        key = (*unwatched, repr(watches)) if watches else unwatched
        run = self._once(key, label, lambda: self.runner.run(version, watches=watches))
        self._runs.setdefault(unwatched, run)
        return run

    def lenient(self, version: Version, plan: Mapping[str, str]) -> Run:
        key = (version.identity, frozenset(plan.items()))
        return self._once(key, "reference run", lambda: self.runner.run(version, plan=plan))

    def reference(self, version: Version, assume: Sequence[Assumption], way: int = 0) -> Reference:
        return find_reference(lambda plan: self.lenient(version, plan), assume, way)

    def again(self, version: Version, plan: Mapping[str, str] | None) -> Run:
        """A second run, to see whether the first repeats."""
        key = (version.identity, None if plan is None else frozenset(plan.items()), "again")
        return self._once(key, "the original again", lambda: self.runner.run(version, plan=plan))

    def _once(self, key: object, label: str, run: Callable[[], Run]) -> Run:
        if key not in self._runs:
            self._on_run(label)
            self._runs[key] = run()
        return self._runs[key]
