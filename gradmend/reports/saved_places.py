"""Places in the files as saved, for code-review services: to them a notebook is lines of JSON."""

from __future__ import annotations

from codemods.findings import Span
from codemods.source.encoding import UnreadableError
from codemods.source.notebook import json_offsets
from codemods.source.text import Source
from gradmend.engine import Engine
from gradmend.terminal.places import DisplayPosition


class SavedPlaces:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._notebooks: dict[str, tuple[Source, dict[int, int]]] = {}

    def place(self, span: Span) -> DisplayPosition:
        source = self._engine.source(span.path)
        if not source.is_notebook:
            return DisplayPosition.of(span, source)
        saved, offsets = self._notebook(source)
        start = offsets.get(source.position(span.start)[0], 0)
        line = saved.position(start)[0]
        return DisplayPosition.of(Span(span.path, start, saved.line_start(line) + len(saved.line_text(line))), saved)

    def saved(self, path: str) -> Source:
        """The file's own text, which of a notebook is its JSON."""
        source = self._engine.source(path)
        return self._notebook(source)[0] if source.is_notebook else source

    def message(self, span: Span, message: str) -> str:
        """The message, led by the cell and line where the file is a notebook."""
        place = DisplayPosition.of(span, self._engine.source(span.path))
        return f"cell {place.cell}, line {place.start[0]}: {message}" if place.cell else message

    def _notebook(self, source: Source) -> tuple[Source, dict[int, int]]:
        if source.path not in self._notebooks:
            try:
                text = self._engine.disk.file(source.path).text
                self._notebooks[source.path] = Source(source.path, text), json_offsets(text, source)
            except UnreadableError:
                self._notebooks[source.path] = Source(source.path, ""), {}
        return self._notebooks[source.path]
