"""What the libraries have registered, by dotted name.

A pattern is a name, "torch.*.autocast" or "*.Trainer" (that name anywhere in a package, or in any), "torch.nn.*" (the
members of one module) or "numpy.**" (a whole package). They are tried in that order, and a result of None passes on.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.program import Function
from codemods.analysis.facts.values import Value
from codemods.analysis.machine import Machine, Model

Entry = TypeVar("Entry")
Handler = Callable[[Machine, Arguments], Value | None]

FUNCTIONS: dict[str, Callable[[Machine, str, Arguments], Value | None]] = {}
CLASSES: dict[str, type[Model]] = {}
MEMBERS: dict[str, Callable[[str], Value]] = {}  # constants, and names that have a second spelling
DECORATORS: dict[str, Callable[[Machine, str, Function, ast.expr], None]] = {}  # by their last name alone
CALLED_METHODS: list[str] = []
RESULT_FIELDS: set[str] = set()  # the attributes in which the object that a model returns holds its tensors
OPERATIONS_RUN: dict[str, list[str]] = {}  # the table's rows that a function may run, which the triggers need to know


def register(table: dict[str, Entry], *patterns: str) -> Callable[[Entry], Entry]:
    def add(entry: Entry) -> Entry:
        table.update(dict.fromkeys(patterns, entry))
        return entry

    return add


def models(*patterns: str, runs: str = "") -> Callable[[Handler], Handler]:
    """Registers a function that need not know the name that it was called by. A name with no dot is a builtin's."""

    def add(handler: Handler) -> Handler:
        for pattern in patterns:
            FUNCTIONS[pattern if "." in pattern else f"builtins.{pattern}"] = lambda m, _, given: handler(m, given)
            OPERATIONS_RUN[pattern] = runs.split()
        return handler

    return add


def matching(table: dict[str, Entry], dotted: str) -> list[Entry]:
    return [table[pattern] for pattern in _patterns(dotted) if pattern in table]


@cache
def _patterns(dotted: str) -> tuple[str, ...]:
    (module, _, name), package = dotted.rpartition("."), dotted.partition(".")[0]
    return dotted, f"{package}.*.{name}", f"*.{name}", f"{module}.*", f"{package}.**"
