"""Joins the engine's files to the verifier's versions, and the verifier's observations to the rules'."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import verifier
from codemods.findings import Finding, Span
from codemods.observations import Observation, Place
from codemods.source.text import Source
from gradmend.engine import Engine
from gradmend.files.reading import WriteError
from gradmend.terminal.places import Sources, shown_path


class Workspace:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        project, here = Path(engine.root).resolve(), Path.cwd().resolve()
        self.root = here if project.is_relative_to(here) else project
        self._cwd = here.relative_to(self.root).as_posix() if here.is_relative_to(self.root) else "."

    def version(self, sources: Iterable[Source] = ()) -> verifier.Version:
        """The project with these texts in the place of their files. Raises `WriteError` if one cannot be encoded."""
        contents = dict(self._engine.disk.supplied)
        for source in sources:
            try:
                contents[source.path] = self._engine.change(source).data
            except WriteError as error:
                raise WriteError(f"{shown_path(source.path)}: {error}") from None
        return verifier.Version(self.root, {self.relative(path): data for path, data in contents.items()}, self._cwd)

    def relative(self, path: str) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def lines(self, span: Span, source: Source) -> verifier.Lines:
        first, last = source.position(span.start)[0], source.position(max(span.start, span.end - 1))[0]
        return verifier.Lines(self.relative(span.path), first, last)

    def places(self, finding: Finding, sources: Sources) -> tuple[verifier.Lines, ...]:
        """The lines of the finding, and then those of its related places."""
        return tuple(self.lines(span, sources(span.path)) for span in spans_of(finding))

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


def spans_of(finding: Finding) -> list[Span]:
    return [finding.span, *(related.span for related in finding.related)]
