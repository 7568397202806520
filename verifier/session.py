"""Several questions about one project, answered with as few runs as will do."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from verifier.comparison.compare import compare
from verifier.comparison.tolerance import Level
from verifier.execution.command import Command
from verifier.execution.runner import Runner
from verifier.options import Assumption, Options
from verifier.report import Cause, Inspection, Outcome, Problem, Report
from verifier.verdict.judge import Judge, qualified
from verifier.verdict.merging import merged
from verifier.verdict.problems import find_problem, no_gradient, probe_notes, some, spoiled_by_probe
from verifier.versions import Version
from verifier.witnesses.cache import RunCache
from verifier.witnesses.lenient import Reference
from verifier.witnesses.readings import moved


class Session:
    """Use it in a `with` block, whose end removes what the runs wrote. It executes the command, and is no sandbox."""

    def __init__(
        self,
        command: str | Sequence[str],
        roots: Sequence[Path],
        options: Options | None = None,
        on_run: Callable[[str], None] = lambda _: None,
        *,
        more_commands: Sequence[str | Sequence[str]] = (),
    ) -> None:
        """`roots` are those of all the versions to come. `on_run` is told the name of each run as it starts.

        With `more_commands`, `verify` gives one verdict for all, and the other questions are about the first.
        """
        self._options = options or Options()
        commands = [Command.parse(given) for given in (command, *more_commands)]
        self._runner = Runner(commands, self._options, roots)
        self._caches = [
            RunCache(self._runner, parsed, _naming(on_run, parsed) if more_commands else on_run) for parsed in commands
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    @property
    def commands(self) -> list[str]:
        return [runs.command.text for runs in self._caches]

    @property
    def warnings(self) -> tuple[str, ...]:
        """Which real files a run can change here. Empty where the kernel protects them."""
        return self._runner.warnings

    def only(self, commands: Collection[str]) -> Self:
        """A session for some of the commands, which shares this one's runs and ends with it."""
        session = copy.copy(self)
        session._caches = [runs for runs in self._caches if runs.command.text in commands]
        return session

    def verify(
        self, before: Version, after: Version, assume: Sequence[Assumption] = (), *, explore: bool = True
    ) -> Report:
        """Without `explore`, no run is spent on other readings or on the faults that remain, and files go unchecked."""
        options = replace(self._options, assume=(*self._options.assume, *assume))
        report = merged(
            {runs.command.text: Judge(runs, options, before, after).decide(explore=explore) for runs in self._caches}
        )
        touched = self.touched() if explore else ()
        if touched and report.verified:
            reason = f"real files changed while it ran ({some(touched)})"
            report = qualified(
                report, Problem(Cause.FILES_CHANGED, reason, "restore them if need be, and run it again")
            )
        return replace(report, touched=touched)

    def inspect(self, version: Version) -> Inspection:
        runs = self._caches[0]
        reference = runs.reference(version, self._options.assume)
        run = reference.run
        problem = find_problem(run, "the program", self._options)
        if problem is None and run.outcome.ran and not run.outcome.passes and not reference.doubt:
            problem = no_gradient(run)
        if problem is None and not run.outcome.ran:
            problem = spoiled_by_probe(run, runs.unobserved(version))
        return Inspection(reference.observations, run.outcome, problem, tuple(probe_notes(run)))

    def means_the_same(self, before: Version, after: Version, assume: Sequence[Assumption] = ()) -> bool | None:
        """Whether the two reference runs agree; None if the original's does not get far enough to tell.

        This verifies nothing, since `after` runs leniently too. It tells a harmless edit from a harmful one while
        other faults still keep the program from running.
        """
        runs, assume = self._caches[0], (*self._options.assume, *assume)
        new = runs.reference(after, moved(assume, before, after))
        ways = range(runs.reference(before, assume).ways)
        answers = {_agree(runs.reference(before, assume, way), new, self._options) for way in ways}
        return True if True in answers else None if None in answers else False

    def outcome(self, version: Version) -> Outcome:
        """How the version ends when it runs as it is."""
        return self._caches[0].run(version, "before").outcome

    def touched(self) -> tuple[str, ...]:
        """The real files that have changed since the session began."""
        return self._runner.touched()


def _naming(on_run: Callable[[str], None], command: Command) -> Callable[[str], None]:
    return lambda label: on_run(f"{label} ({command.text})")


def _agree(old: Reference, new: Reference, options: Options) -> bool | None:
    first, second = old.run.outcome, new.run.outcome
    if not second.ran and (first.ran or second.passes < first.passes):
        return False
    if old.doubt:
        return None
    comparison = compare(old.run, new.run, options, plan=old.plan)
    if comparison.level is Level.DIFFERENT or (new.doubt and first.ran):
        return False
    return True if first.ran and comparison.gradients else None
