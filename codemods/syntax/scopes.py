"""Which statements bind each name of a file, class or function. This lets a name be worked out on demand."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from codemods.source.blocks import blocks_of
from codemods.source.recovery.opaque import OpaqueStatement
from codemods.source.text import Source
from codemods.syntax.words import Words

N = TypeVar("N")
T = TypeVar("T")
Definition = ast.FunctionDef | ast.AsyncFunctionDef
ScopeNode = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_COMPOUND = (ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith, ast.Try, ast.TryStar, ast.Match)
PLAIN_TYPES = {"int": "int64", "float": "float32", "bool": "bool", "str": None}  # annotations, with their dtypes


def statements_in(block: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """All statements of one scope in source order, without entering functions or classes."""
    pending = list(block)[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if isinstance(statement, _COMPOUND):
            for inner in reversed(blocks_of(statement)):
                pending.extend(reversed(inner))


def targets_of(statement: ast.stmt) -> Iterator[ast.expr]:
    """The names, attributes and subscripts that a statement assigns to."""
    pending: list[ast.expr]
    if isinstance(statement, ast.Assign):
        pending = list(statement.targets)
    elif isinstance(statement, (ast.AugAssign, ast.For, ast.AsyncFor)) or (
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
    if isinstance(statement, DEFINITIONS):
        return [statement.name]
    if isinstance(statement, IMPORTS):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    return [target.id for target in targets_of(statement) if isinstance(target, ast.Name)]


def alias_for(statement: ast.Import | ast.ImportFrom, name: str) -> ast.alias:
    for alias in statement.names:
        if (bound := alias.asname or alias.name) == name or bound == "*" or bound.startswith(f"{name}."):
            return alias
    raise LookupError(name)


def parameters_of(node: Definition | ast.Lambda) -> list[ast.arg]:
    declared = node.args
    extras = [extra for extra in (declared.vararg, declared.kwarg) if extra]
    return [*declared.posonlyargs, *declared.args, *declared.kwonlyargs, *extras]


def defaults_of(node: Definition | ast.Lambda) -> dict[str, ast.expr]:
    declared = node.args
    positional = zip(reversed([*declared.posonlyargs, *declared.args]), reversed(declared.defaults), strict=False)
    pairs = (*positional, *zip(declared.kwonlyargs, declared.kw_defaults, strict=True))
    return {parameter.arg: default for parameter, default in pairs if default}


class Scope:
    """A file, class or function. Each answer is worked out once, and kept for as long as the source is."""

    parent: Scope | None = None  # known for a scope that was reached through `child`

    def __init__(self, source: Source, node: ScopeNode) -> None:
        self.source, self.node = source, node
        self._answers: dict[object, Any] = {}

    @staticmethod
    def of(source: Source, node: ScopeNode) -> Scope:
        scope: Scope = source.scopes.get(node) or source.scopes.setdefault(node, Scope(source, node))
        return scope

    def child(self, node: ScopeNode) -> Scope:
        scope = Scope.of(self.source, node)
        scope.parent = self
        return scope

    def asked(self, question: Callable[[Scope, N], T], node: N) -> T:
        """The answer to a question about one of its nodes, which the tree alone decides."""
        if (key := (question, node)) not in self._answers:
            self._answers[key] = question(self, node)
        answer: T = self._answers[key]
        return answer

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "")

    @property
    def key(self) -> tuple[str, int]:
        """Names a function across processes."""
        return self.source.path, getattr(self.node, "lineno", 0)

    @property  # kept, it would make a cycle with `parent`
    def children(self) -> list[Scope]:
        return [self.child(statement) for statement in self._definitions]

    @cached_property
    def _definitions(self) -> list[Definition | ast.ClassDef]:
        return [statement for statement in self.statements if isinstance(statement, DEFINITIONS)]

    def descendants(self) -> list[Scope]:
        """Itself, then the scopes inside it, in source order."""
        return [self, *(scope for child in self.children for scope in child.descendants())]

    @cached_property
    def own_words(self) -> Words:
        """Of its own code and the types of its parameters, without the functions and classes that it defines."""
        words = Words([self.node.body] if isinstance(self.node, ast.Lambda) else self.node.body)
        types = (last_name(self.source, parameter.annotation) for parameter in self.declared)
        words.features.update(name for name in types if name not in PLAIN_TYPES)
        return words

    @cached_property
    def words(self) -> frozenset[str]:
        """The features of all the code in it, and the names that it reads, with `import ... as` undone."""
        renamed = Scope.of(self.source, self.source.tree).renamed_imports
        names = (renamed.get(name, name) for name in self.own_words.reads if "." not in name)
        return frozenset(self.own_words.features.union(names, *(child.words for child in self.children)))

    @cached_property
    def packages(self) -> frozenset[str]:
        """The top-level packages that it imports, or uses by name as pasted code does."""
        scopes = self.descendants()
        imports = [s for scope in scopes for s in scope.statements if isinstance(s, IMPORTS)]
        names = [getattr(statement, "module", None) or alias.name for statement in imports for alias in statement.names]
        names += [name for name in set().union(*(scope.own_words.calls for scope in scopes)) if "." in name]
        return frozenset(name.partition(".")[0] for name in names)

    @cached_property
    def renamed_imports(self) -> dict[str, str]:
        imports = (statement for statement in self.statements if isinstance(statement, ast.ImportFrom))
        return {alias.asname: alias.name for statement in imports for alias in statement.names if alias.asname}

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
    def declared(self) -> list[ast.arg]:
        return [] if isinstance(self.node, ast.Module | ast.ClassDef) else parameters_of(self.node)

    @cached_property
    def defaults(self) -> dict[str, ast.expr]:
        return {} if isinstance(self.node, ast.Module | ast.ClassDef) else defaults_of(self.node)

    @cached_property
    def parameters(self) -> list[str]:
        return [parameter.arg for parameter in self.declared]

    @cached_property
    def untyped_parameters(self) -> set[str]:
        """Those, other than a method's `self`, that no annotation makes a number or a string."""
        is_method = self.parent is not None and isinstance(self.parent.node, ast.ClassDef)
        is_method &= "staticmethod" not in (
            getattr(node, "id", "") for node in getattr(self.node, "decorator_list", ())
        )
        return {p.arg for p in self.declared[is_method:] if getattr(p.annotation, "id", "") not in PLAIN_TYPES}

    @cached_property
    def variables(self) -> set[str]:
        """The names that are bound by anything but an import or a definition."""
        assigned = (name for name, found in self.bindings.items() if not isinstance(found[0], IMPORTS + DEFINITIONS))
        return {*self.parameters, *assigned}

    @cached_property
    def loops(self) -> list[ast.stmt]:
        return [statement for statement in self.statements if isinstance(statement, ast.For | ast.While)]

    @cached_property
    def with_blocks(self) -> list[ast.stmt]:
        return [statement for statement in self.statements if isinstance(statement, ast.With | ast.AsyncWith)]

    def binder_of(self, name: str) -> Scope:
        """The scope whose variable the name is here. Code in a method does not see the names of its class."""
        scope = self
        while scope.parent and not (scope.binds(name) and (scope is self or not isinstance(scope.node, ast.ClassDef))):
            scope = scope.parent
        return scope

    def binds(self, name: str) -> bool:
        return name in self.bindings or name in self.parameters

    @cached_property
    def opaque(self) -> bool:
        """Whether Python code in it was skipped. A notebook's shell lines and plain magics hold none."""
        if not self.source.opaque:
            return False
        return any(isinstance(statement, OpaqueStatement) for statement in self.statements)

    @cached_property
    def generator(self) -> bool:
        values = (getattr(statement, "value", None) for statement in self.statements)
        return any(isinstance(value, ast.Yield | ast.YieldFrom) for value in values)

    @cached_property
    def reassigned_globals(self) -> frozenset[str]:
        statements = (statement for scope in self.descendants() for statement in scope.statements)
        return frozenset(name for s in statements if isinstance(s, ast.Global) for name in s.names)

    @cached_property
    def attribute_bindings(self) -> dict[str, list[tuple[Definition, ast.stmt]]]:
        """For a class: the statements of its methods that set each attribute of the instance."""
        found: dict[str, list[tuple[Definition, ast.stmt]]] = {}
        for method in self.statements:
            if not isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef) or not method.args.args:
                continue
            receiver = method.args.args[0].arg
            for statement in statements_in(method.body):
                for name in attributes_set(statement, receiver):
                    found.setdefault(name, []).append((method, statement))
        return found


def attributes_set(statement: ast.stmt, receiver: str) -> Iterator[str]:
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


def last_name(source: Source, node: ast.AST | None) -> str:
    """Of a name or an attribute, with `import ... as` undone."""
    if isinstance(node, ast.Name):
        return Scope.of(source, source.tree).renamed_imports.get(node.id, node.id)
    return node.attr if isinstance(node, ast.Attribute) else ""
