"""Keeps a bounded number of sources, and with them their trees."""

from __future__ import annotations

from collections import OrderedDict
from weakref import WeakSet

from codemods.source.text import Source

CACHED_CHARACTERS = 4_000_000  # a tree takes some 40 bytes a character
_REPRIEVES = 4


class SourceCache:
    """Drops the source that was used longest ago. One that had to be read again, as a base class's is, stays longer."""

    def __init__(self) -> None:
        self._sources: OrderedDict[str, Source] = OrderedDict()
        self._characters = 0
        self._reprieves: dict[str, int] = {}  # has every path that was ever dropped for room
        self._dropped: WeakSet[Source] = WeakSet()

    def peek(self, path: str) -> Source | None:
        """Does not count as a use."""
        return self._sources.get(path)

    def get(self, path: str) -> Source | None:
        if source := self._sources.get(path):
            self._sources.move_to_end(path)
            if path in self._reprieves:
                self._reprieves[path] = _REPRIEVES
        return source

    def add(self, source: Source) -> None:
        while self._sources and self._characters + len(source.text) > CACHED_CHARACTERS:
            oldest = next(iter(self._sources))
            if self._reprieves.setdefault(oldest, 0):
                self._reprieves[oldest] -= 1
                self._sources.move_to_end(oldest)
            else:
                self.drop(oldest)
        self._sources[source.path] = source
        self._characters += len(source.text)
        self.get(source.path)

    def drop(self, path: str) -> None:
        if source := self._sources.pop(path, None):
            self._characters -= len(source.text)
            source.scopes.clear()  # they point back at it, which would leave it to a costly collection
            self._dropped.add(source)

    @property
    def lingering_characters(self) -> int:
        """Of the dropped sources that are not yet freed."""
        return sum(len(source.text) for source in self._dropped)
