"""Process-wide settings, which only an entry point may change."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from codemods.source.limits import RECURSION_LIMIT

if TYPE_CHECKING:
    from codemods.project import Project

# Trees and traces are many small objects: at the default threshold, collecting costs more than making them.
_THRESHOLD = 100_000
_THRESHOLD_IN_A_FILE = 1_500_000  # a trace is alive until it has been checked, so an earlier collection frees nothing
_UNCOLLECTED = 1_000_000  # objects that are left to the end of the process, so that a small project needs no collection
_SWEEP_CHARACTERS = 3_000_000  # of sources that only a full collection can free


def tune_interpreter() -> None:
    gc.set_threshold(_THRESHOLD, 4, 4)
    sys.setrecursionlimit(RECURSION_LIMIT)


class Collector:
    """Collects garbage between files, so that the collector need not walk each new tree only to find it alive."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._allowance = _UNCOLLECTED
        self._held = 0  # characters that the last sweep could not free, and that must not call for one in every file
        self._is_entry_point = gc.get_threshold()[0] >= _THRESHOLD

    def preparing(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            self.prepare(path)
            yield path

    def prepare(self, path: str) -> None:
        """Clears away the last file's analysis, parses this file, and hides all that is alive from the collector."""
        if not self._is_entry_point:
            return
        gc.set_threshold(_THRESHOLD_IN_A_FILE, 4, 4)
        cache = self._project.cache
        if sweeps := cache.lingering_characters > self._held + _SWEEP_CHARACTERS:
            gc.unfreeze()
            self._allowance = 0
        young, *collections = gc.get_count()
        if young < self._allowance and not any(collections):
            self._allowance -= young
        else:
            gc.collect()
        if sweeps:
            self._held = cache.lingering_characters
        if source := self._project.source(path):
            with suppress(Exception):  # the survey will meet it again, and report it
                _ = source.tree
        gc.freeze()
