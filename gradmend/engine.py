"""One run of the command line over a set of files: discovery, settings, checking and fixing, put together."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence

from codemods.analysis.queries.age import Dating
from codemods.checking import Checker, Result, survey_in_turn
from codemods.findings import Finding, Fix
from codemods.observations import Observation
from codemods.project import Project
from codemods.source.encoding import UnreadableError
from codemods.source.limits import MAX_NOTEBOOK_BYTES
from codemods.source.text import Source
from codemods.survey import Options
from gradmend.errors import UsageError
from gradmend.files.discovery import discover, import_root, is_excluded, nearby_files, project_root, reading_root
from gradmend.files.reading import Change, Disk, WriteError, project_on_disk
from gradmend.settings import Overrides, SettingsFinder
from gradmend.terminal.output import printable
from gradmend.terminal.places import shown_path
from gradmend.terminal.progress import with_progress
from gradmend.workers.gc_tuning import Collector

BYTES_A_PROCESS = 400_000  # less code than this is read before another process is of use
MOST_PROCESSES = 16


class Engine:
    """`checker.findings(observations)` gives the findings, and `checker.overlay(source)` puts a text in a file's place.

    `codemods.fixing.Fixer(engine.checker, engine.choose_fix)` fixes in memory, and `gradmend.cli.fix.deliver` writes
    or prints its outcome. Nothing else touches the disk.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        overrides: Overrides | None = None,
        *,
        jobs: int | None = None,
        stdin_filename: str | None = None,
    ) -> None:
        self.settings = SettingsFinder(overrides or Overrides())
        self.disk = Disk()
        self.errors: list[tuple[str, str]] = []  # a path that is missing or was not written, and why
        self.stdin_path: str | None = None
        self.jobs = jobs or default_jobs()
        if "-" in arguments or (stdin_filename and not arguments):
            if len(arguments) > 1:
                raise UsageError("`-` reads standard input, and cannot stand beside other paths")
            self.stdin_path = os.path.realpath(stdin_filename or "-")
            named, self.paths = [self.stdin_path], self._read_stdin(self.stdin_path)
        elif stdin_filename:
            raise UsageError("--stdin-filename names standard input: give `-` in place of the paths")
        else:
            found = discover(arguments or ["."], self.settings)
            named = [os.path.realpath(path) for path in arguments if os.path.exists(path)] or [os.getcwd()]
            self.paths, self.errors = found.files, found.errors
        self.root = project_root(named)
        self._context = reading_root(named, [os.getcwd()])
        self.project = project_on_disk(import_root(self._context), self.disk.source, self._nearby_files)
        selected = {path: self.settings.for_file(path).codes_for(path) for path in self.paths}
        self._collector = Collector(self.project)
        self.checker = Checker(self.project, selected, self._survey)
        self.checker.dating = Dating(self.settings.written_for)

    def choose_fix(self, finding: Finding) -> Fix | None:
        """The best fix that the settings of the finding's file allow."""
        settings = self.settings.for_file(finding.span.path)
        return finding.choose_fix(unsafe=settings.unsafe_fixes, preserve_results=settings.preserve_results)

    def offered_fix(self, finding: Finding) -> Fix | None:
        """The fix to show: the one that would be made, or else the best one that other switches would allow."""
        return self.choose_fix(finding) or finding.choose_fix() or finding.choose_fix(unsafe=True)

    def problems(self) -> list[str]:
        """What makes the exit status 2: paths that are missing or were not written, and gradmend's own faults."""
        faults = [
            (path, f"internal error, so this file was skipped: {failure.reason} (GRADMEND_DEBUG=1 shows where)")
            for path, failure in sorted(self.checker.failures.items())
        ]
        return [printable(f"{shown_path(path)}: {problem}") for path, problem in (*self.errors, *faults)]

    def source(self, path: str) -> Source:
        """The present text, for showing. A file that cannot be read has an empty one."""
        return self.project.source(path) or Source(path, "")

    def change(self, fixed: Source) -> Change:
        """The file as it was read and as it would be saved. Raises `WriteError`."""
        try:
            return self.disk.file(fixed.path).change_to(fixed)
        except UnreadableError as error:
            raise WriteError(str(error)) from None

    def _read_stdin(self, path: str) -> list[str]:
        self.disk.supplied[path] = sys.stdin.buffer.read(MAX_NOTEBOOK_BYTES + 1)
        if len(self.disk.supplied[path]) > MAX_NOTEBOOK_BYTES:
            raise UsageError(f"standard input is over the limit of {MAX_NOTEBOOK_BYTES / 1e6:g} MB")
        return [] if self.settings.for_file(path).force_exclude and is_excluded(path, self.settings) else [path]

    def _nearby_files(self) -> Iterable[str]:
        return nearby_files(self._context, os.path.dirname(self.paths[0]))

    def _survey(
        self, project: Project, paths: Sequence[str], options: Options, observations: Sequence[Observation]
    ) -> Iterator[tuple[str, Result]]:
        shares = sum(map(_code_size, paths)) // BYTES_A_PROCESS
        processes = min(self.jobs, len(paths), shares)
        if processes < 2:
            results = survey_in_turn(project, self._collector.preparing(paths), options, observations)
        else:
            from gradmend.workers.pool import Job, survey_in_pool

            job = Job(project.root, self.disk, tuple(project.overlays.values()), options, tuple(observations))
            results = survey_in_pool(job, paths, processes)
        return with_progress(results, len(paths), "Reading")


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_PROCESSES)


def _code_size(path: str) -> int:
    try:
        size = os.path.getsize(path)
    except OSError:
        return 0
    return min(size, 20_000) if path.endswith(".ipynb") else size  # the rest of a notebook is its outputs
