"""Offsets to LSP positions and back, in the encoding that was negotiated."""

from __future__ import annotations

from dataclasses import dataclass

from lsprotocol import types

from codemods.source.text import Source

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


@dataclass(frozen=True)
class Positions:
    encoding: str = "utf-16"

    def position(self, text: Source, offset: int) -> types.Position:
        offset = max(min(offset, len(text.text)), 0)
        line = text.position(offset)[0]
        return types.Position(line - 1, self._units(text.text[text.line_start(line) : offset]))

    def range(self, text: Source, start: int, end: int) -> types.Range:
        return types.Range(self.position(text, start), self.position(text, end))

    def offset(self, text: Source, position: types.Position) -> int:
        """A position past the end of its line, or of the text, means that end."""
        start, line = text.line_start(position.line + 1), text.line_text(position.line + 1)
        if line.isascii():
            return start + min(position.character, len(line))
        units = 0
        for column, character in enumerate(line):
            if units >= position.character:
                return start + column
            units += self._units(character)
        return start + len(line)

    def _units(self, text: str) -> int:
        codec, size = _CODECS[self.encoding]
        return len(text.encode(codec, "surrogatepass")) // size
