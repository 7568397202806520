"""Rewrites as data. Each names the nodes that it concerns by their ranges in one text."""

from __future__ import annotations

from dataclasses import dataclass

from codemods.findings import Rewrite

Range = tuple[int, int]


@dataclass(frozen=True)
class Replace(Rewrite):
    """An expression becomes the template, in which `__0`, `__1`, ... stand for the `parts` of the old text."""

    at: Range
    template: str
    parts: tuple[Range, ...] = ()
    inner: SetArgument | None = None  # is made within the parts first


@dataclass(frozen=True)
class Rename(Rewrite):
    """A call's method gets another name."""

    call: Range
    name: str


@dataclass(frozen=True)
class SetArgument(Rewrite):
    """Sets, adds or (with no value) removes an argument, given by keyword or at `position`."""

    call: Range
    keyword: str
    value: str | None
    position: int | None = None
    replaces: str | None = None  # a keyword that the new one makes needless


@dataclass(frozen=True)
class OutOfPlace(Rewrite):
    """`x += y` becomes `x = x + y`, and `x.add_(y)` becomes `x = x.add(y)`."""

    statement: Range


@dataclass(frozen=True)
class Insert(Rewrite):
    """New code beside a statement, at its indentation. Tabs in `code` stand for one level each."""

    beside: Range
    code: str
    after: bool = False


@dataclass(frozen=True)
class Enclose(Rewrite):
    """Puts a run of statements under a `with`."""

    first: Range
    last: Range
    manager: str


@dataclass(frozen=True)
class Remove(Rewrite):
    """Removes a statement, or only one name that it imports."""

    statement: Range
    imported: str | None = None


@dataclass(frozen=True)
class Carried:
    """A statement on its way elsewhere. Each of `taken_out` is computed where it was, under its new name."""

    statement: Range
    stays: bool = False  # the original is kept too
    taken_out: tuple[tuple[Range, str], ...] = ()


@dataclass(frozen=True)
class Move(Rewrite):
    """Moves statements, with their comments, to beside another one, and into a `header` block if one is given."""

    statements: tuple[Carried, ...]
    beside: Range
    after: bool = False
    header: str = ""
    returned: bool = False  # the last statement's value is returned, not assigned


@dataclass(frozen=True)
class Respell(Rewrite):
    """Replaces text that is no expression or statement of its own, such as a keyword or a decorator."""

    at: Range
    text: str


@dataclass(frozen=True)
class SwapHeaders(Rewrite):
    """A block whose whole body is another block changes places with it."""

    outer: Range
