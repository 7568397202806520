"""Several questions about one project and command, answered with as few runs as will do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from verifier.comparison.compare import compare
from verifier.execution.command import Command
from verifier.execution.runner import Runner
from verifier.options import Assumption, Options
from verifier.report import Inspection, Outcome, Report
from verifier.verdict.judge import Judge
from verifier.verdict.problems import find_problem, no_gradient, version_notes
from verifier.versions import Version
from verifier.witnesses.cache import RunCache
from verifier.witnesses.lenient import Reference
from verifier.witnesses.readings import moved


class Session:
    """Use it in a `with` block, whose end removes the shadow trees. It executes the command, and is no sandbox."""

    def __init__(
        self,
        command: str | Sequence[str],
        roots: Sequence[Path],
        options: Options | None = None,
        on_run: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`roots` are those of all the versions to come. `on_run` is told the name of each run as it starts."""
        self._options = options or Options()
        self._runner = Runner(Command.parse(command), self._options, roots)
        self._runs = RunCache(self._runner, on_run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    def verify(
        self, before: Version, after: Version, assume: Sequence[Assumption] = (), *, explore: bool = True
    ) -> Report:
        """Without `explore`, no run is spent on other readings or on the faults that remain, and files go unchecked."""
        options = replace(self._options, assume=(*self._options.assume, *assume))
        report = Judge(self._runs, options, before, after).decide(explore=explore)
        return replace(report, touched=self.touched()) if explore else report

    def inspect(self, version: Version) -> Inspection:
        reference = self._runs.reference(version, self._options.assume)
        run = reference.run
        problem = find_problem(run, "the program", self._options)
        if problem is None and run.outcome.ran and not run.outcome.passes and not reference.doubt:
            problem = no_gradient(run)
        return Inspection(reference.observations, run.outcome, problem, tuple(version_notes(run)))

    def means_the_same(self, before: Version, after: Version, assume: Sequence[Assumption] = ()) -> bool | None:
        """Whether the two reference runs agree; None if the original's does not get far enough to tell.

        This verifies nothing, since `after` runs leniently too. It tells a harmless edit from a harmful one while
        other faults still keep the program from running.
        """
        assume = (*self._options.assume, *assume)
        new = self._runs.reference(after, moved(assume, before, after))
        ways = range(self._runs.reference(before, assume).ways)
        answers = {_agree(self._runs.reference(before, assume, way), new, self._options) for way in ways}
        return True if True in answers else None if None in answers else False

    def outcome(self, version: Version) -> Outcome:
        """How the version ends when it runs as it is."""
        return self._runs.plain(version, "before").outcome

    def touched(self) -> tuple[str, ...]:
        """The real files that have changed since the session began."""
        return self._runner.touched()


def _agree(old: Reference, new: Reference, options: Options) -> bool | None:
    first, second = old.run.outcome, new.run.outcome
    if not second.ran and (first.ran or second.passes < first.passes):
        return False
    if old.doubt:
        return None
    comparison = compare(old.run, new.run, options, lenient=True)
    if not comparison.agrees or (new.doubt and first.ran):
        return False
    return True if first.ran and comparison.gradients else None
