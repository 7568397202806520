"""Which torch a file was written for. A change that raises nothing matters only to code that is older than it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from codemods.analysis.table.removed import INTRODUCED, OUTDATED, Release, release


class Age(NamedTuple):
    """What one file's idioms show."""

    before: frozenset[Release] = frozenset()  # it has one that nobody wrote from each of these releases on
    least: Release = ()  # and one that needs this release

    @classmethod
    def of(cls, words: Collection[str], shown: Iterable[Release]) -> Age:
        old = (release(since) for word, since in OUTDATED.items() if word in words)
        new = (release(since) for word, since in INTRODUCED.items() if word in words)
        return cls(frozenset({*old, *shown}), max(new, default=()))


class Stated(NamedTuple):
    release: Release
    is_pin: bool = False  # a requirements file says so, and may be out of date


class Dating:
    """Remembers a file's old idioms, and only its first new ones, since fixes remove those and bring in these."""

    def __init__(self, stated: Callable[[str], Stated | None] = lambda _: None) -> None:
        self.stated = stated
        self._ages: dict[str, Age] = {}
        self._whole = Age()

    def learn(self, ages: Mapping[str, Age]) -> None:
        for path, age in ages.items():
            first = self._ages.get(path, age)
            self._ages[path] = Age(first.before | age.before, first.least)
        known = self._ages.values()
        before = frozenset[Release]().union(*(age.before for age in known))
        self._whole = Age(before, max((age.least for age in known), default=()))

    def predates(self, path: str, change: Release, *, surely: bool = False) -> bool:
        """An old idiom speaks for the other files too, unless any of them needs a later torch.

        It still runs in the release that deprecates it, so it does not `surely` date code before that one.
        """
        own, stated = self._ages.get(path, Age()), self.stated(path)
        if stated and not stated.is_pin:
            return stated.release < change
        if stated and own.least <= stated.release < change:
            return True
        limits = (limit for age in (own, self._whole) for limit in age.before if age.least < limit)
        return any(limit < change or (limit == change and not surely) for limit in limits)

    @property
    def limit(self) -> Release | None:
        """The earliest release that the project's idioms are older than."""
        return min((limit for limit in self._whole.before if limit > self._whole.least), default=None)
