"""The findings of a set of files, kept up to date as their texts change. Every door goes through here."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest

from codemods.analysis.locality import LocalEdit, local_edit
from codemods.analysis.queries.age import Dating
from codemods.findings import Finding, Related, Severity, Span
from codemods.observations import Observation
from codemods.project import MOST_IMPORTERS, Project
from codemods.runs import Kept, Respelling
from codemods.source.limits import TOO_DEEP, is_too_deep
from codemods.source.suppression import Suppressions
from codemods.source.text import Source
from codemods.survey import FileResult, Options, conclude, survey, to_confirm

UNREADABLE = "GM000"
FEW_FILES = 32  # up to this many are checked with their importers, which may prove or withdraw a finding


@dataclass(frozen=True)
class Refusal:
    """A file that was not analysed, through a fault of its own."""

    reason: str


@dataclass(frozen=True)
class Failure:
    """A file that was not analysed or not fixed, through a fault of gradmend's."""

    reason: str
    trace: str = ""

    @classmethod
    def of(cls, error: Exception) -> Failure:
        import traceback

        return cls(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


Result = FileResult | Refusal | Failure
Surveyor = Callable[[Project, Sequence[str], Options, Sequence[Observation]], Iterable[tuple[str, Result]]]


def survey_file(project: Project, path: str, options: Options, observations: Sequence[Observation]) -> Result:
    source = project.source(path)
    if source is None:
        return Refusal(project.why_unreadable(path))
    try:
        return survey(project, path, options, tuple(observations))
    except Exception as error:
        too_deep = isinstance(error, RecursionError) and is_too_deep(source.tree)
        return Refusal(TOO_DEEP) if too_deep else Failure.of(error)


def survey_in_turn(
    project: Project, paths: Iterable[str], options: Options, observations: Sequence[Observation]
) -> Iterable[tuple[str, Result]]:
    return ((path, survey_file(project, path, options, observations)) for path in paths)


class Checker:
    """Checks the files in `selected`, each for its own rule codes. A survey is kept until a file it read changes."""

    def __init__(
        self,
        project: Project,
        selected: Mapping[str, frozenset[str]],
        surveyor: Surveyor = survey_in_turn,
        most_importers: int = MOST_IMPORTERS,
    ) -> None:
        self.project = project
        self.selected = selected
        self.failures: dict[str, Failure] = {}
        self.dating = Dating()
        self._surveyor = surveyor
        self._most_importers = most_importers
        self._options = Options(frozenset().union(*selected.values()))
        self._observations: tuple[Observation, ...] = ()
        self._results: dict[str, Result] = {}
        self._kept: dict[str, Kept] = {}  # of the files that are to be surveyed again

    def overlay(self, source: Source, respelling: Respelling | None = None) -> None:
        """Checks `source` in place of its file from now on."""
        old = self.project.source(source.path)
        self.project.overlay(source)
        self.forget(source.path, respelling or edit_between(old, source))

    def forget(self, changed: str, edit: LocalEdit | Respelling | None = None) -> None:
        """With an `edit`, the runs that outlast it are kept."""
        for path, result in list(self._results.items()):
            if path == changed or (isinstance(result, FileResult) and changed in result.files):
                self._drop(path)
        for path, kept in list(self._kept.items()):
            if changed in kept.files and edit:
                self._kept[path] = kept.after(edit)
            elif changed in kept.files:
                del self._kept[path]

    def _drop(self, path: str) -> None:
        if isinstance(result := self._results.pop(path, None), FileResult):
            self._kept[path] = Kept(result.runs, result.files)

    def findings(self, observations: Iterable[Observation] = ()) -> list[Finding]:
        """The findings in the present texts. `observations` must come from a run of those same texts."""
        if (observations := tuple(observations)) != self._observations:
            # Only the file that an observation points at is told of it.
            for seen in (*observations, *self._observations):
                self._drop(next((stack[0].path for stack in seen.places.values() if stack), ""))
            self._observations = observations
        paths = [*self.selected, *self._importers()]
        stale = [path for path in paths if path not in self._results]
        options = replace(self._options, kept=self._kept)
        self._results.update(self._surveyor(self.project, stale, options, observations))
        concluded = self._confirmed(paths, replace(options, in_full=True))
        self._kept = {}
        results = {path: self._results[path] for path in paths}
        refused = {path: result.reason for path, result in results.items() if isinstance(result, Refusal)}
        self.failures.update({path: result for path, result in results.items() if isinstance(result, Failure)})

        found = []
        suppressions: dict[str, Suppressions] = {}
        for finding in concluded:
            finding = _shown_in(self.selected, finding)
            path = finding.span.path
            if finding.code not in self.selected.get(path, ()):
                continue
            if (source := self.project.source(path)) is None:
                refused[path] = self.project.why_unreadable(path)
            elif not suppressions.setdefault(path, Suppressions(source)).cover(finding):
                found.append(finding)
        found += [unreadable(path, why) for path, why in refused.items() if UNREADABLE in self.selected.get(path, ())]
        return sorted(found, key=lambda finding: (finding.span.path, finding.span.start, finding.code))

    def _confirmed(self, paths: Sequence[str], in_full: Options) -> list[Finding]:
        while True:
            surveys = [result for path in paths if isinstance(result := self._results[path], FileResult)]
            findings = conclude(surveys, self.dating)
            wanted = (finding for finding in findings if finding.code in self.selected.get(finding.span.path, ()))
            if not (again := to_confirm(surveys, wanted)):
                return findings
            self._results.update(self._surveyor(self.project, again, in_full, self._observations))

    def _importers(self) -> list[str]:
        if len(self.selected) > FEW_FILES:
            return []
        ranks = zip_longest(*map(self.project.importers, self.selected))
        others = dict.fromkeys(path for rank in ranks for path in rank if path and path not in self.selected)
        return list(others)[: self._most_importers]


def edit_between(old: Source | None, new: Source) -> LocalEdit | None:
    with suppress(Exception):  # the survey will meet it again, and report it
        return local_edit(old, new) if old else None
    return None


def _shown_in(checked: Container[str], finding: Finding) -> Finding:
    """A fault that starts in a file that is not checked, and is mended in one that is, is shown in the latter."""
    mended = finding.fixes[0].path if finding.fixes and finding.span.path not in checked else None
    place = next((place for place in finding.related if place.span.path == mended), None)
    if place is None:
        return finding
    others = (other for other in finding.related if other is not place)
    return replace(finding, span=place.span, related=(Related(finding.span, "it starts here"), *others))


def unreadable(path: str, reason: str) -> Finding:
    return Finding(UNREADABLE, "unreadable", Severity.ERROR, Span(path, 0, 0), f"this file was skipped: {reason}")
