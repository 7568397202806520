"""What the rules report. All of it is plain data that can cross a process boundary."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    ERROR = "error"  # it will raise
    WARNING = "warning"  # it runs, and is wrong or wasteful
    HINT = "hint"  # not proven, or only outdated


class Effect(StrEnum):
    KEEPS = "keeps"  # same numbers
    REPAIRS = "repairs"  # it raised before
    CORRECTS = "corrects"  # it ran, and the numbers change


class Guess(StrEnum):
    """What an unsafe fix rests on. A run can settle a fact, never an intent."""

    FACT = "fact"
    INTENT = "intent"


@dataclass(frozen=True, order=True)
class Span:
    """A range of one file's text, in characters from 0."""

    path: str
    start: int
    end: int


@dataclass(frozen=True, order=True)
class Edit:
    """Replaces the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Related:
    span: Span
    message: str


class Rewrite:
    """A change to the code, as data. `codemods.rewrites.kinds` has the kinds."""


@dataclass(frozen=True)
class Fix:
    """One way to mend a finding, within one file. `codemods.rewrites.render.edits_for` gives its edits."""

    title: str
    effect: Effect
    path: str
    rewrites: tuple[Rewrite, ...]
    guess: Guess | None = None
    reading: str | None = None  # which meaning of an ambiguous fault this fix takes
    structural: bool = False  # it moves or removes statements
    respells: bool = False  # the analysis reads the new code just as it read the old

    @property
    def safe(self) -> bool:
        return self.guess is None

    @property
    def applicability(self) -> str:
        return "safe" if self.safe else "unsafe"


@dataclass(frozen=True)
class Finding:
    code: str
    name: str
    severity: Severity
    span: Span
    message: str
    related: tuple[Related, ...] = ()
    fixes: tuple[Fix, ...] = ()  # alternatives, best first
    advice: str | None = None  # why there is no safe fix, and what to do by hand
    observed: bool = False  # a run showed it

    def choose_fix(self, *, unsafe: bool = False, preserve_results: bool = False) -> Fix | None:
        """The best fix that these switches allow."""
        for fix in self.fixes:
            if (fix.safe or unsafe) and not (preserve_results and fix.effect is Effect.CORRECTS):
                return fix
        return None
