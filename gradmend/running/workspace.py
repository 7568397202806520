"""Joins the engine's files to the verifier's versions, and the verifier's observations to the rules'."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import verifier
from codemods.findings import Span
from codemods.observations import Observation, Place
from codemods.source.text import Source
from gradmend.engine import Engine


class Workspace:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        project, here = Path(engine.root).resolve(), Path.cwd().resolve()
        self.root = here if project.is_relative_to(here) else project
        self._cwd = here.relative_to(self.root).as_posix() if here.is_relative_to(self.root) else "."

    def version(self, sources: Iterable[Source] = ()) -> verifier.Version:
        """The project with these texts in the place of their files. Raises `WriteError` if one cannot be encoded."""
        contents = dict(self._engine.disk.supplied) | {s.path: self._engine.change(s).data for s in sources}
        return verifier.Version(self.root, {self.relative(path): data for path, data in contents.items()}, self._cwd)

    def relative(self, path: str) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def lines(self, span: Span, source: Source) -> verifier.Lines:
        first, last = source.position(span.start)[0], source.position(max(span.start, span.end - 1))[0]
        return verifier.Lines(self.relative(span.path), first, last)

    def for_rules(self, observations: Iterable[verifier.Observation]) -> list[Observation]:
        return [
            Observation(
                seen.kind, {role: tuple(map(self._place, stack)) for role, stack in seen.places.items()}, seen.details
            )
            for seen in observations
            if not (seen.harmless and seen.kind == "mask-dtype")  # a byte mask that works is nothing to report
        ]

    def _place(self, place: verifier.Place) -> Place:
        return Place(
            os.path.realpath(self.root / place.path), place.line, place.column, place.end_line, place.end_column
        )


def touches(lines: Iterable[verifier.Lines], observation: verifier.Observation) -> bool:
    """Whether one of the fault's own places, and not just the backward that found it, lies on these lines."""
    places = [place for role, stack in observation.places.items() if role != "backward" for place in stack]
    return any(
        span.path == place.path and span.first <= (place.end_line or place.line) and place.line <= span.last
        for span in lines
        for place in places
    )
