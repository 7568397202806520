"""Spells a library's name the way that a file's imports allow, and rewrites imports of names that are gone."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from codemods.analysis.resolution import Resolved
from codemods.findings import Rewrite
from codemods.repairs.migration import uses
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import IMPORTS


def spelled(at: Resolved, dotted: str, like: ast.AST | None = None) -> tuple[str, tuple[Rewrite | None, ...]]:
    """The text for a dotted name here, with the import that it needs. `like` is the name that it replaces."""
    package, _, rest = dotted.partition(".")
    if package == "builtins":
        return rest, () if not at.around.binder_of(rest).binds(rest) else (None,)
    file = uses.file_of(at.around)
    imported = [name for name, found in file.bindings.items() if isinstance(found[0], IMPORTS) and name != "*"]
    root = (tree.dotted(like) or "").partition(".")[0]
    for name in (root, *imported, package) if package != "collections" else ():
        for meaning in at.names_of(ast.Name(name)) if name else ():
            is_bound = name != package or name == root or name in imported or "*" in file.bindings
            if is_bound and f"{dotted}.".startswith(f"{meaning}."):
                return name + dotted.removeprefix(meaning), ()
    module = "collections.abc" if package == "collections" else package
    if any(
        isinstance(s, ast.Import) and any((a.name, a.asname) == (module, None) for a in s.names)
        for s in file.statements
    ):
        return dotted, ()
    if at.around.binder_of(package).binds(package) and package not in imported:
        return dotted, (None,)
    last = last_import(at.source, at.node)
    return dotted, (builders.beside(at.source, last, f"import {module}", after=True),) if last else ()


def last_import(source: Source, before: ast.AST) -> ast.stmt | None:
    """Of the file's first run of imports, as far as it comes before the node."""
    last = None
    for statement in source.tree.body:
        if isinstance(statement, IMPORTS) and tree.start_of(statement) < tree.start_of(before):
            last = statement
        elif last is not None:
            break
    return last


def reimported(source: Source, statement: ast.ImportFrom, moves: Mapping[ast.alias, str]) -> Rewrite | None:
    """Binds each of these names to what the new dotted name stands for, so that no use of it has to change."""
    start, end = source.range_of(statement)
    if "#" in source.text[start:end]:  # an import has no strings, so this is a comment, which would be lost
        return None
    kept = [ast.unparse(alias) for alias in statement.names if alias not in moves]
    lines = [f"from {statement.module} import {', '.join(kept)}"] if kept else []
    for alias, new in moves.items():
        name, (module, _, member) = alias.asname or alias.name, new.rpartition(".")
        renaming = "" if member == name else f" as {name}"
        lines.append(f"{name} = {member}" if module == "builtins" else f"from {module} import {member}{renaming}")
    return Respell((start, end), separator(source, statement).join(lines))


def indent_of(source: Source, statement: ast.AST) -> str | None:
    """None if the statement does not begin its line."""
    start = source.range_of(statement)[0]
    before = source.text[source.line_start(source.position(start)[0]) : start]
    return None if before.strip() else before


def separator(source: Source, statement: ast.stmt) -> str:
    indent = indent_of(source, statement)
    return "; " if indent is None else source.newline_at(source.range_of(statement)[0]) + indent
