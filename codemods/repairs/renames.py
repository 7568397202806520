"""Finds where a call uses a renamed function or keyword, and spells it the new way."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.resolution import Resolved
from codemods.analysis.table.removed import Renamed
from codemods.findings import Rewrite, Span
from codemods.repairs.migration.uses import methods_named
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell
from codemods.syntax import tree


def words_of(row: Renamed) -> list[str]:
    """A keyword that Python has since reserved is in capitals in the tree."""
    return [f"{row.old}=", f"{row.old.upper()}="] if row.calls else [row.old.rpartition(".")[2]]


def uses(row: Renamed, call: Resolved, node: ast.Call, name: str) -> Iterator[tuple[Span, Rewrite | None]]:
    source = call.source
    if name == row.old:
        # The name that the call starts with still serves, if the new function lies in the module that it stands for.
        root, dot, rest = (tree.dotted(node.func) or "").partition(".")
        module = name.removesuffix(dot + rest)
        spelled = root + row.new.removeprefix(module) if row.new.startswith(f"{module}.") else None
        yield source.span_of(node.func), builders.template(source, node.func, spelled) if spelled else None
    for word in node.keywords if name in row.calls else ():
        start = source.range_of(word)[0]
        if f"{word.arg}=" in words_of(row) and not _is_own_parameter(call, name, word.arg or ""):
            yield source.span_of(word), Respell((start, start + len(row.old)), row.new)


def _is_own_parameter(call: Resolved, name: str, parameter: str) -> bool:
    """The object may be one of the project's, if this file or any that it imports has such a method."""
    return any(parameter in method.parameters for method in methods_named(call, name[1:]))
