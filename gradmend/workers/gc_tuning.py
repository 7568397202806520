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

_SWEEP_CHARACTERS = 3_000_000  # of sources that only a full collection can free


def tune_interpreter() -> None:
    # Trees are many small objects: at the default threshold, collecting costs more than parsing.
    gc.set_threshold(100_000, 4, 4)
    sys.setrecursionlimit(RECURSION_LIMIT)


class Collector:
    """Collects garbage between files, so that the collector need not walk each new tree only to find it alive."""

    def __init__(self, project: Project) -> None:
        self._project = project
        gc.freeze()

    def preparing(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            self.prepare(path)
            yield path

    def prepare(self, path: str) -> None:
        """Clears away the last file's analysis, parses this file, and hides all that is alive from the collector."""
        if self._project.cache.lingering_characters > _SWEEP_CHARACTERS:
            gc.unfreeze()
        gc.collect()
        if source := self._project.source(path):
            gc.disable()
            with suppress(Exception):  # the survey will meet it again, and report it
                _ = source.tree
            gc.enable()
        gc.freeze()
