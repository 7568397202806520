"""What a name means, from imports and bindings alone. No code is interpreted, so it may have several meanings."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from codemods.analysis.facts.program import Module
from codemods.analysis.facts.values import External
from codemods.analysis.modules import CUSTOMARY, Modules, stub_defining
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import DEFINITIONS, Scope, alias_for

_MOST_SEARCHED = 64  # files, for one name: a package that star-imports hundreds would be parsed whole for each


class Defined(NamedTuple):
    """A name of the project's own."""

    scope: Scope
    name: str
    statement: ast.stmt | None  # none for a parameter


Meaning = Defined | str  # a string is a library's dotted name


def resolve(modules: Modules, scope: Scope, chain: str, seen: set[tuple[Scope, str]] | None = None) -> list[Meaning]:
    """`chain` is a name, perhaps with attributes. Those of the project's own classes and variables are left off."""
    name, dot, rest = chain.partition(".")
    holder = scope.binder_of(name)
    found = list(_bound(modules, holder, name, dot + rest, set() if seen is None else seen))
    if hasattr(builtins, name) and not holder.binds(name):
        return [*(meaning for meaning in found if isinstance(meaning, Defined)), f"builtins.{chain}"]
    return found or ([CUSTOMARY[name] + dot + rest] if name in CUSTOMARY else [])


def _bound(modules: Modules, scope: Scope, name: str, rest: str, seen: set[tuple[Scope, str]]) -> Iterator[Meaning]:
    if (scope, name) in seen:
        return
    seen.add((scope, name))
    if name in scope.parameters:
        yield Defined(scope, name, None)
    stars = scope.bindings.get("*", [])
    for statement in scope.bindings.get(name) or (stars if len(seen) + len(stars) <= _MOST_SEARCHED else []):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            alias = alias_for(statement, name)
            if isinstance(statement, ast.ImportFrom):
                module, level, members = statement.module, statement.level, f".{alias.name.replace('*', name)}{rest}"
            else:
                module, level, members = alias.name if alias.asname else name, 0, rest
            yield from _imported(modules, scope, module or "", level, members, seen)
        elif scope.parent is None and isinstance(statement, ast.Assign) and (other := tree.dotted(statement.value)):
            yield from resolve(modules, scope, other + rest, seen)
        else:
            yield Defined(scope, name, statement)


def _imported(
    modules: Modules, importer: Scope, module: str, level: int, members: str, seen: set[tuple[Scope, str]]
) -> Iterator[Meaning]:
    name, dot, rest = members[1:].partition(".")
    found = modules.find(importer.source, module or None, level)
    inner = f"{module}.{name}".lstrip(".")
    if name and isinstance(modules.find(importer.source, inner, level), Module):
        yield from _imported(modules, importer, inner, level, dot + rest, seen)
    if isinstance(found, External):
        stub = stub_defining(dotted := found.name + members)
        yield from _bound(modules, stub, dotted.rpartition(".")[2], "", seen) if stub else [dotted]
    elif name and (scope := modules.scope(found.path)):
        yield from _bound(modules, scope, name, dot + rest, seen)


@dataclass(frozen=True, kw_only=True)
class Resolved(NodeAt):
    """A call or a class statement, for a rule that needs no trace."""

    modules: Modules
    around: Scope

    def names_of(self, node: ast.expr) -> list[str]:
        """The libraries' names that an expression here may stand for. An unknown object's `step` gives ".step"."""
        meanings = resolve(self.modules, self.around, chain) if (chain := tree.dotted(node)) else []
        names = [meaning for meaning in meanings if isinstance(meaning, str)]
        return names or ([f".{node.attr}"] if isinstance(node, ast.Attribute) else [])


def calls_and_classes(modules: Modules, module: Scope) -> Iterator[Resolved]:
    for scope in module.descendants():
        pending: list[ast.AST] = list(ast.iter_child_nodes(scope.node))
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Call | ast.ClassDef):
                yield Resolved(module.source, node, modules=modules, around=scope)
            pending += () if isinstance(node, DEFINITIONS) else ast.iter_child_nodes(node)
