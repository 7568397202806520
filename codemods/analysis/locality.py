"""Whether an edit stays inside one function, so that only the traces that call that function can tell.

A trace also learns a little of functions that it never calls: which attributes a method sets, or whether it freezes
weights. `_seen_from_outside` has all of that. A question that looks further must set `Modules.has_searched`.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from codemods.analysis.table.autograd import GRADIENT_MODES
from codemods.analysis.triggers import BACKWARD, FLAGS
from codemods.findings import Edit
from codemods.source.edits import Shifts
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import DEFINITIONS, IMPORTS, Scope, attributes_set, statements_in
from codemods.syntax.words import Words

_TELLING = frozenset({*BACKWARD, *FLAGS, *GRADIENT_MODES, "append", "cache_clear", "eval"})
_FAR_REACHING = (ast.Global, *IMPORTS, *DEFINITIONS)
_LIBRARIES = frozenset({"torch", "numpy"})


@dataclass(frozen=True)
class LocalEdit:
    path: str
    lines: range  # of the function, in the old text
    growth: int  # in lines
    shifts: Shifts

    def line_now(self, line: int) -> int:
        return line + self.growth if line >= self.lines.stop else line


def local_edit(old: Source, new: Source) -> LocalEdit | None:
    if old.is_notebook or new.is_notebook:
        return None
    files = [Scope.of(source, source.tree) for source in (old, new)]
    for before, after in zip(*map(_outermost_functions, files), strict=False):
        (start, end), (new_start, new_end) = _extent(before), _extent(after)
        if old.text[start:end] == new.text[new_start:new_end]:
            continue
        pairs = ((old.text, new.text), (old.masked, new.masked))
        if any(a[:start] != b[:new_start] or a[end:] != b[new_end:] for a, b in pairs):
            return None
        if _seen_from_outside(before, files[0]) != _seen_from_outside(after, files[1]):
            return None
        last, new_last = tree.end_of(before.node)[0], tree.end_of(after.node)[0]
        shifts = Shifts([Edit(start, end, new.text[new_start:new_end])])
        return LocalEdit(old.path, range(before.key[1], last + 1), new_last - last, shifts)
    return None


def _outermost_functions(scope: Scope) -> Iterator[Scope]:
    for child in scope.children:
        yield from _outermost_functions(child) if isinstance(child.node, ast.ClassDef) else [child]


def _extent(function: Scope) -> tuple[int, int]:
    source = function.source
    return source.line_start(function.key[1]), source.line_end(tree.end_of(function.node)[0])


def _seen_from_outside(function: Scope, file: Scope) -> list[Hashable]:
    node, receiver = function.node, "".join(function.parameters[:1])
    assert isinstance(node, tree.FUNCTIONS)
    shown = [node.args, *(statement for statement in node.body if _shows(statement, receiver))]
    return [
        (type(node), node.name, node.col_offset),
        *map(ast.dump, shown),
        frozenset(chain for chain in function.own_words.calls if chain.startswith(f"{receiver}.")),
        function.words & _TELLING,
        function.words & file.variables,  # it may fill a registry
        file.packages & _LIBRARIES,
    ]


def _shows(whole: ast.stmt, receiver: str) -> bool:
    parts = statements_in([whole])
    if any(isinstance(part, _FAR_REACHING) or any(attributes_set(part, receiver)) for part in parts):
        return True
    return not FLAGS.isdisjoint(Words([whole]).features)
