"""The projects of the open documents, kept in step with the buffers and the disk. Only one thread uses it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from codemods.analysis.locality import LocalEdit
from codemods.checking import Checker, Failure, edit_between, unreadable
from codemods.findings import Finding
from codemods.project import Project
from codemods.source.limits import MAX_CODE_BYTES
from codemods.source.text import Source
from gradmend.errors import UsageError
from gradmend.files.discovery import import_root, is_excluded, is_installed, nearby_files, reading_root
from gradmend.files.reading import File, list_folder, read_bytes
from gradmend.lsp.documents import Document
from gradmend.settings import Settings, SettingsFinder, default_settings

MOST_IMPORTERS = 4  # each is surveyed again at every keystroke

Complain = Callable[[str, str], None]  # a message to show, and details to log


@dataclass(frozen=True)
class Analysis:
    document: Document
    findings: Sequence[Finding]
    checker: Checker
    settings: Settings | None  # None while they are broken


class Workspace:
    def __init__(self, complain: Complain) -> None:
        self.complain = complain
        self._roots: dict[str, _Root] = {}

    def analyse(self, document: Document, documents: Sequence[Document], folders: Sequence[str]) -> Analysis:
        """The findings of one document, with all the open `documents` standing for their files."""
        roots = {other.path: reading_root([other.path], folders) for other in (*documents, document)}
        self._roots = {folder: self._roots.get(folder) or _Root(folder) for folder in set(roots.values())}
        root = self._roots[roots[document.path]]
        root.sync({other.path: other.source for other in (*documents, document) if _is_of_usable_size(other.source)})

        finder = SettingsFinder()  # read anew each time, which takes less than watching them would
        try:
            settings = finder.for_file(document.path)
            is_skipped = is_excluded(document.path, finder) or is_installed(document.path)
        except UsageError as error:
            self.complain(f"{error} (using the defaults)", "")
            settings, is_skipped = None, False
        checker = root.checker(document.path, (settings or default_settings()).codes_for(document.path))
        checker.dating.stated = finder.written_for if settings else lambda _: None
        if is_skipped:
            return Analysis(document, (), checker, settings)
        if not _is_of_usable_size(document.source):
            too_large = unreadable(document.path, f"it is over the limit of {MAX_CODE_BYTES / 1e6:g} MB")
            return Analysis(document, [too_large], checker, settings)
        return Analysis(document, checker.findings(), checker, settings)

    def report_failures(self, checker: Checker) -> None:
        while checker.failures:
            self.report_failure(*checker.failures.popitem())

    def report_failure(self, path: str, failure: Failure) -> None:
        self.complain(f"internal error in {os.path.basename(path)}: {failure.reason}", failure.trace)


class _Root:
    """One project. Not every editor reports changes on disk, so it notes the state of all that it reads."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._project = Project(import_root(folder), self._read, self._list_folder, self._list_files, os.path.realpath)
        self._checkers: dict[str, Checker] = {}
        self._files: dict[str, object] = {}
        self._folders: dict[str, object] = {}

    def checker(self, path: str, codes: frozenset[str]) -> Checker:
        known = self._checkers.get(path)
        if known is None or known.selected[path] != codes:
            known = self._checkers[path] = Checker(self._project, {path: codes}, most_importers=MOST_IMPORTERS)
            self._project.forget_layout()  # its importers may lie where no other document's do
        return known

    def sync(self, buffers: dict[str, Source]) -> None:
        if list(_changed(self._folders)):
            self._project.forget_layout()
            self._checkers.clear()
        stale: dict[str, LocalEdit | None] = dict.fromkeys(_changed(self._files))
        for path in stale:
            self._project.forget(path)
        for path in set(self._project.overlays) - set(buffers):
            self._project.drop_overlay(path)
            self._checkers.pop(path, None)
            stale[path] = None
        for path, source in buffers.items():
            if (old := self._project.overlays.get(path)) is not source:
                self._project.overlay(source)
                stale[path] = edit_between(old, source)
        for checker in self._checkers.values():
            for path, edit in stale.items():
                checker.forget(path, edit)

    def _read(self, path: str) -> Source:
        self._files.setdefault(path, _state(path))
        return File.of(path, read_bytes(path)).source

    def _list_folder(self, folder: str) -> list[str]:
        self._folders.setdefault(folder, _state(folder))
        return list_folder(folder)

    def _list_files(self) -> Iterable[str]:
        starts = {os.path.dirname(path) for path in self._checkers}
        return [file for start in sorted(starts) for file in nearby_files(self._folder, start)]


def _state(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _changed(states: dict[str, object]) -> Iterator[str]:
    """The paths whose state is no longer the one noted. They are struck off."""
    for path, state in list(states.items()):
        if _state(path) != state:
            del states[path]
            yield path


def _is_of_usable_size(source: Source) -> bool:
    return len(source.text) <= MAX_CODE_BYTES
