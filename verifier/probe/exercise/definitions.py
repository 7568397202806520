"""The top level of a file as definitions, each under the names that it gives a value. A script's own work is none."""

from __future__ import annotations
import __future__

import ast
import collections
import copy
import functools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)
_FILLING = ("add", "append", "extend", "insert", "update", "set_defaults", "setdefault", "register", "to", "cuda")


class Definition(NamedTuple):
    statement: ast.stmt
    tests: tuple[tuple[ast.expr, bool], ...]  # of the `if`s around it, each with the outcome that it needs
    in_main: bool  # under `if __name__ == "__main__"`

    @property
    def is_value(self) -> bool:
        return not isinstance(self.statement, (*FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom))


class Definitions:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.flags = 0  # of `from __future__`
        self.all = list(self._flatten(tree.body, (), False))
        self.stars: list[int] = []
        self._binders: dict[str, list[int]] = collections.defaultdict(list)
        self._fillers: dict[str, list[int]] = collections.defaultdict(list)
        for index, definition in enumerate(self.all):
            for name in dict.fromkeys(_bound(definition.statement)):
                (self.stars if name == "*" else self._binders[name]).append(index)
            for name in dict.fromkeys(_filled(definition.statement)):
                self._fillers[name].append(index)

    @property
    def names(self) -> list[str]:
        return [name for name in self._binders if self.binders(name)]

    def binders(self, name: str) -> list[int]:
        """What a script assigns as it runs counts only for a name that has no other value."""
        found = self._binders.get(name, [])
        return [index for index in found if not self.all[index].in_main] or found

    def rebound_by(self, index: int) -> list[str]:
        return [name for name in _bound(self.all[index].statement) if len(self.binders(name)) > 1]

    def needed_for(self, name: str) -> list[int]:
        """The statements that bind the name, and those that fill what it stands for."""
        binders = self.binders(name)
        values = [self.all[index].statement for index in binders if self.all[index].is_value]
        fillers = list(self._fillers.get(name, ()))
        if any(_makes_parser(statement) for statement in values):
            fillers += self._fillers.get("<parser>", ())  # also by way of a group
        if any(_is_empty_container(statement) for statement in values):
            fillers += self._decorated_by_fillers.get(name, ())
        in_main = bool(binders) and self.all[binders[0]].in_main
        fillers = [i for i in fillers if (in_main or not self.all[i].in_main) and (values or self.all[i].is_value)]
        return sorted({*binders, *fillers}) if binders else []

    def is_script(self) -> bool:
        """Whether a plain import would do work of the script's own."""
        for statement in self.tree.body:
            value = getattr(statement, "value", None)
            is_call = isinstance(value, ast.Call)
            if isinstance(statement, (ast.For, ast.While, ast.With, ast.Raise)):
                return True
            if is_call and (not _is_definition(statement) or "parse_args" in ast.unparse(vars(value)["func"])):
                return True
        return False

    def search_path_changes(self) -> list[int]:
        return [
            index
            for index in self._fillers.get("sys", ())
            if ast.unparse(self.all[index].statement).startswith("sys.path")
        ]

    @functools.cached_property
    def optional_imports(self) -> frozenset[int]:
        """The lines of those whose failure the program handles itself."""
        tries = (node for node in ast.walk(self.tree) if isinstance(node, ast.Try) and node.handlers)
        handled = (node for node in tries if not all(isinstance(one.body[-1], ast.Raise) for one in node.handlers))
        return frozenset(
            line for node in handled for line in range(node.lineno, (node.body[-1].end_lineno or node.lineno) + 1)
        )

    @functools.cached_property
    def _decorated_by_fillers(self) -> dict[str, list[int]]:
        """By container: the definitions whose decorator puts something into it, as a registry's does."""
        found: dict[str, list[int]] = collections.defaultdict(list)
        for function in (entry.statement for entry in self.all if isinstance(entry.statement, FUNCTIONS)):
            decorated = self._fillers.get(f"@{function.name}", [])
            stores = (node for node in ast.walk(function) if isinstance(node, (ast.Assign, ast.Expr)))
            for name in {name for node in stores for name in _filled(node)} if decorated else ():
                found[name] += decorated
        return found

    def _flatten(
        self, body: list[ast.stmt], tests: tuple[tuple[ast.expr, bool], ...], in_main: bool
    ) -> Iterator[Definition]:
        for statement in body:
            if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
                self.flags |= sum(getattr(__future__, alias.name).compiler_flag for alias in statement.names)
            elif isinstance(statement, (ast.Import, ast.ImportFrom)):
                for alias in statement.names:
                    single = copy.copy(statement)
                    single.names = [alias]
                    yield Definition(single, tests, in_main)
            elif isinstance(statement, ast.If) and _is_main_test(statement.test):
                yield from self._flatten(statement.body, tests, True)
                yield from self._flatten(statement.orelse, tests, in_main)
            elif isinstance(statement, ast.If):
                yield from self._flatten(statement.body, (*tests, (statement.test, True)), in_main)
                yield from self._flatten(statement.orelse, (*tests, (statement.test, False)), in_main)
            elif isinstance(statement, ast.With):
                # `with torch.no_grad():` and `with open(...)` hold a script's work far more often than a definition.
                if len(statement.body) == 1 and isinstance(statement.body[0], ast.Assign):
                    yield Definition(statement, tests, in_main)
            elif _is_definition(statement):
                yield Definition(_pruned(statement), tests, in_main)


@functools.lru_cache(maxsize=4)
def definitions_in(code: bytes) -> Definitions:
    """The fork server asks for those of a unit's file too, so that each of its many runs need not parse it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Definitions(ast.parse(code))


def names_read_at_once(node: ast.AST) -> Iterator[str]:
    """Those that running a statement reads, and not only calling the functions that it defines."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id
    later = node.body if isinstance(node, FUNCTIONS) else [node.body] if isinstance(node, ast.Lambda) else []
    for child in ast.iter_child_nodes(node):
        if child not in later:
            yield from names_read_at_once(child)


def _is_main_test(test: ast.expr) -> bool:
    parts = [test.left, *test.comparators] if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq) else []
    return any(isinstance(part, ast.Name) and part.id == "__name__" for part in parts)


def _is_definition(statement: ast.stmt) -> bool:
    return any(True for _ in _bound(statement)) or any(True for _ in _filled(statement))


def _pruned(statement: ast.stmt) -> ast.stmt:
    if not isinstance(statement, (ast.Try, ast.If, ast.ExceptHandler)):
        return statement
    kept = copy.copy(statement)
    for field in ("body", "orelse", "finalbody"):
        if getattr(statement, field, None):
            block = [_pruned(part) for part in getattr(statement, field) if _is_definition(part)]
            setattr(kept, field, block or [ast.copy_location(ast.Pass(), statement)])
    if isinstance(kept, ast.Try):
        kept.handlers = [_pruned(handler) for handler in kept.handlers]  # type: ignore[arg-type, misc]
    return kept


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        yield node.name
    elif isinstance(node, (ast.Import, ast.ImportFrom)):
        yield from (alias.asname or alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, _ASSIGNMENTS) and node.value is not None:
        names = (part for target in _targets(node) for part in ast.walk(target) if isinstance(part, ast.Name))
        yield from (name.id for name in names if isinstance(name.ctx, ast.Store))
    elif type(node).__name__ == "TypeAlias":
        yield vars(node)["name"].id
    elif isinstance(node, (ast.Try, ast.If, ast.With, ast.ExceptHandler)):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _filled(node: ast.AST) -> Iterator[str]:
    """The names whose objects it changes. `@name` stands for whatever that decorator stores into."""
    if isinstance(node, _ASSIGNMENTS):
        yield from (_root(target) for target in _targets(node) if isinstance(target, (ast.Attribute, ast.Subscript)))
    elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        for decorator in node.decorator_list:
            called = decorator.func if isinstance(decorator, ast.Call) else decorator
            yield f"@{called.id}" if isinstance(called, ast.Name) else _root(called)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        method = node.value.func.attr
        if method == "add_argument":
            yield "<parser>"
        if method in _FILLING or method.startswith(("add_", "register_")):
            yield _root(node.value.func)


def _targets(node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> list[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target]


def _root(node: ast.expr) -> str:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _makes_parser(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    return isinstance(value, ast.Call) and ast.unparse(value.func).endswith("ArgumentParser")


def _is_empty_container(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    if isinstance(value, ast.Call):
        return not value.args and not value.keywords
    return (isinstance(value, ast.Dict) and not value.keys) or (isinstance(value, ast.List) and not value.elts)
