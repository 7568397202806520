"""The findings of a set of files, kept up to date as their texts change. Every door goes through here."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from codemods.analysis.queries.age import Dating
from codemods.findings import Finding, Related, Severity, Span
from codemods.observations import Observation
from codemods.project import MOST_IMPORTERS, Project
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

    def overlay(self, source: Source) -> None:
        """Checks `source` in place of its file from now on."""
        self.project.overlay(source)
        self.forget(source.path)

    def forget(self, changed: str) -> None:
        self._results = {
            path: result
            for path, result in self._results.items()
            if path != changed and not (isinstance(result, FileResult) and changed in result.files)
        }

    def findings(self, observations: Iterable[Observation] = ()) -> list[Finding]:
        """The findings in the present texts. `observations` must come from a run of those same texts."""
        if (observations := tuple(observations)) != self._observations:
            # Only the file that an observation points at is told of it.
            for seen in (*observations, *self._observations):
                self._results.pop(next((stack[0].path for stack in seen.places.values() if stack), ""), None)
            self._observations = observations
        paths = [*self.selected, *self._importers()]
        stale = [path for path in paths if path not in self._results]
        self._results.update(self._surveyor(self.project, stale, self._options, observations))
        concluded = self._confirmed(paths)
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

    def _confirmed(self, paths: Sequence[str]) -> list[Finding]:
        in_full = replace(self._options, in_full=True)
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
