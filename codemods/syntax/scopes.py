"""Which statements bind each name of a file, class or function. This lets a name be worked out on demand."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from codemods.source.recovery.opaque import OpaqueStatement

if TYPE_CHECKING:
    from codemods.project import Project
    from codemods.source.text import Source

Definition = ast.FunctionDef | ast.AsyncFunctionDef
ScopeNode = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def blocks_of(statement: ast.AST) -> Iterator[list[ast.stmt]]:
    for name in ("body", "orelse", "finalbody"):
        block = getattr(statement, name, None)
        if isinstance(block, list) and block:
            yield block
    for part in (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield part.body


_COMPOUND = (ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith, ast.Try, ast.TryStar, ast.Match)


def statements_in(block: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """All statements of one scope in source order, without entering functions or classes."""
    pending = list(block)[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if isinstance(statement, _COMPOUND):
            for inner in reversed(list(blocks_of(statement))):
                pending.extend(reversed(inner))


def targets_of(statement: ast.stmt) -> Iterator[ast.expr]:
    """The names, attributes and subscripts that a statement assigns to."""
    pending: list[ast.expr]
    if isinstance(statement, ast.Assign):
        pending = list(statement.targets)
    elif isinstance(statement, ast.AugAssign | ast.For | ast.AsyncFor) or (
        isinstance(statement, ast.AnnAssign) and statement.value is not None
    ):
        pending = [statement.target]
    elif isinstance(statement, ast.With | ast.AsyncWith):
        pending = [item.optional_vars for item in statement.items if item.optional_vars]
    else:
        return
    while pending:
        target = pending.pop()
        if isinstance(target, ast.Tuple | ast.List):
            pending.extend(target.elts)
        elif isinstance(target, ast.Starred):
            pending.append(target.value)
        else:
            yield target


def names_bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, OpaqueStatement):
        return []
    return [target.id for target in targets_of(statement) if isinstance(target, ast.Name)]


def parameters_of(node: Definition | ast.Lambda) -> list[ast.arg]:
    declared = node.args
    extras = [extra for extra in (declared.vararg, declared.kwarg) if extra]
    return [*declared.posonlyargs, *declared.args, *declared.kwonlyargs, *extras]


class Scope:
    def __init__(self, source: Source, node: ScopeNode) -> None:
        self.source, self.node = source, node

    @cached_property
    def statements(self) -> list[ast.stmt]:
        return [] if isinstance(self.node, ast.Lambda) else list(statements_in(self.node.body))

    @cached_property
    def bindings(self) -> dict[str, list[ast.stmt]]:
        """The statements that bind each name. Star imports are under "*"."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in self.statements:
            for name in names_bound_by(statement):
                found.setdefault(name, []).append(statement)
        return found

    @cached_property
    def parameters(self) -> list[str]:
        if isinstance(self.node, ast.Module | ast.ClassDef):
            return []
        return [parameter.arg for parameter in parameters_of(self.node)]

    def binds(self, name: str) -> bool:
        return name in self.bindings or name in self.parameters

    @cached_property
    def opaque(self) -> bool:
        """Whether Python code in it was skipped. A notebook's shell lines and plain magics hold none."""
        if not self.source.opaque:
            return False
        return any(isinstance(statement, OpaqueStatement) for statement in self.statements)

    @cached_property
    def text(self) -> str:
        if isinstance(self.node, ast.Module):
            return self.source.text
        start, end = self.source.line_start(self.node.lineno), self.source.line_end(self.node.end_lineno or 0)
        return self.source.text[start:end]

    @cached_property
    def generator(self) -> bool:
        if "yield" not in self.text:
            return False
        values = (getattr(statement, "value", None) for statement in self.statements)
        return any(isinstance(value, ast.Yield | ast.YieldFrom) for value in values)

    @cached_property
    def variable_aliases(self) -> tuple[str, ...]:
        """The other names under which a file imports `Variable`."""
        imports = [s for s in self.statements if isinstance(s, ast.ImportFrom)] if "Variable as" in self.text else []
        return tuple(alias.asname for s in imports for alias in s.names if alias.name == "Variable" and alias.asname)

    @cached_property
    def reassigned_globals(self) -> frozenset[str]:
        """Read from the text, which is far quicker than a walk. A name too many only makes that name unknown."""
        pieces = pairwise(self.text.split("global "))
        lines = (rest.partition("\n")[0] for head, rest in pieces if head.rstrip(" \t")[-1:] in "\r\n:;")
        return frozenset(
            name for line in lines for name in line.replace(",", " ").replace(";", " ").replace("#", " ").split()
        )

    @cached_property
    def attribute_bindings(self) -> dict[str, list[tuple[Definition, ast.stmt]]]:
        """For a class: the statements of its methods that set each attribute of the instance."""
        found: dict[str, list[tuple[Definition, ast.stmt]]] = {}
        for method in self.statements:
            if not isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef) or not method.args.args:
                continue
            receiver = method.args.args[0].arg
            for statement in statements_in(method.body):
                for name in _attributes_set(statement, receiver):
                    found.setdefault(name, []).append((method, statement))
        return found


def _attributes_set(statement: ast.stmt, receiver: str) -> Iterator[str]:
    if isinstance(statement, ast.Expr):
        match statement.value:
            case ast.Call(
                ast.Attribute(ast.Name(holder), "register_buffer" | "register_parameter" | "add_module"),
                [ast.Constant(str(name)), *_],
            ) if holder == receiver:
                yield name
            case ast.Call(
                ast.Attribute(ast.Attribute(ast.Name(holder), name), "append" | "extend" | "insert" | "add_module")
            ) if holder == receiver:
                yield name
        return
    for target in targets_of(statement):
        if isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name) and target.value.id == receiver:
            yield target.attr


class Scopes:
    """The scopes of a project's files. They are kept on each tree, and so live as long as it does."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.files_read: set[str] = set()

    @staticmethod
    def of(source: Source, node: ScopeNode) -> Scope:
        scope: Scope | None = node.__dict__.get("scope")
        if scope is None:
            scope = node.__dict__["scope"] = Scope(source, node)
        return scope

    def module(self, path: str) -> Scope | None:
        source = self.project.source(path)
        if source is None:
            return None
        self.files_read.add(path)
        return self.of(source, source.tree)
