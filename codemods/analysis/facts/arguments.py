"""The arguments of a call."""

from __future__ import annotations

import ast
from typing import NamedTuple

from codemods.analysis.facts.values import NONE, Const, Sequence, Symbol, Value


class Argument(NamedTuple):
    value: Value
    expression: ast.expr | None = None


class Arguments:
    __slots__ = ("keywords", "open", "positional")

    def __init__(
        self, positional: list[Argument] | None = None, keywords: dict[str, Argument] | None = None, open: bool = False
    ) -> None:
        self.positional = [] if positional is None else positional
        self.keywords = {} if keywords is None else keywords
        self.open = open  # `*args` or `**kwargs` of unknown contents were passed

    @classmethod
    def of(cls, *values: Value) -> Arguments:
        return cls([Argument(value) for value in values])

    def after(self, first: Argument) -> Arguments:
        return Arguments([first, *self.positional], self.keywords, self.open)

    def get(self, position: int, name: str = "") -> Argument | None:
        return self.positional[position] if 0 <= position < len(self.positional) else self.keywords.get(name)

    def value(self, position: int, name: str = "", default: Value = NONE) -> Value:
        found = self.get(position, name)
        return default if found is None else found.value

    def bind(self, names: tuple[str, ...]) -> dict[str, Argument]:
        return {**dict(zip(names, self.positional, strict=False)), **self.keywords}

    def as_tuple(self) -> Sequence:
        return Sequence("tuple", tuple(value for value, _ in self.positional), not self.open)

    def all(self) -> list[Argument]:
        return [*self.positional, *self.keywords.values()]


def flag(argument: Argument | None, default: bool | None = False) -> bool | None:
    """The truth of an optional argument, or None if it is not known."""
    if argument is None or argument.value is NONE:
        return default
    value = argument.value
    return bool(value.value) if isinstance(value, Const) and not isinstance(value.value, Symbol) else None
