"""An observation of a run, with its positions turned into nodes of the tree."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from codemods.findings import Span
from codemods.observations import Observation, Place
from codemods.project import Project
from codemods.source.text import Source
from codemods.syntax import tree

_ACTIVE = (ast.Call, ast.Subscript, ast.BinOp, ast.AugAssign, ast.UnaryOp, ast.Compare, ast.Attribute, ast.For)


@dataclass(frozen=True)
class Spot:
    source: Source
    node: ast.AST

    @property
    def span(self) -> Span:
        return Span(self.source.path, *self.source.range_of(self.node))

    @property
    def statement(self) -> ast.stmt:
        return tree.statement_of(self.source, self.node)

    @property
    def scope(self) -> ast.AST:
        return tree.enclosing_scope(self.source, self.node)

    @property
    def expression(self) -> ast.expr | None:
        """The node, if it gives a value."""
        is_target = isinstance(getattr(self.node, "ctx", None), ast.Store)
        return self.node if isinstance(self.node, ast.expr) and not is_target else None

    def operands(self) -> list[ast.expr]:
        """The expressions that the operation here was given."""
        match self.node:
            case ast.Call(func, args, keywords):
                receiver = [func.value] if isinstance(func, ast.Attribute) else []
                found = [*receiver, *args, *(keyword.value for keyword in keywords)]
            case ast.BinOp(left, _, right):
                found = [left, right]
            case ast.AugAssign(_, _, value) | ast.UnaryOp(_, value):
                found = [value]
            case ast.Subscript(_, index):
                found = list(index.elts) if isinstance(index, ast.Tuple) else [index]
            case _:
                found = []
        imported = {alias.asname or alias.name.partition(".")[0] for alias in _imports(self.source)}
        return [
            node
            for node in found
            if not isinstance(node, ast.Constant | ast.Starred | ast.Slice | ast.Tuple | ast.List)
            and not isinstance(getattr(node, "operand", None), ast.Constant)
            and (tree.dotted(node) or "").partition(".")[0] not in imported
        ]


def _imports(source: Source) -> list[ast.alias]:
    return [alias for s in source.tree.body if isinstance(s, ast.Import | ast.ImportFrom) for alias in s.names]


class Seen:
    def __init__(self, project: Project, observation: Observation) -> None:
        self._project, self._places = project, observation.places
        self.kind, self.details = observation.kind, observation.details

    @property
    def home(self) -> str | None:
        """The one file whose survey reports it."""
        return next((stack[0].path for stack in self._places.values() if stack), None)

    @property
    def is_accident(self) -> bool:
        """Of a cut: the run showed that the program cannot have meant it."""
        return self.details.get("reading") != "as-written"

    def stack(self, role: str) -> list[Spot]:
        """Innermost first."""
        return [spot for place in self._places.get(role, ()) if (spot := self._locate(place))]

    def at(self, role: str) -> Spot | None:
        return next(iter(self.stack(role)), None)

    def side_by_side(self, role: str, other: str) -> tuple[Spot, Spot] | None:
        """The two roles' places in the innermost function that both passed through, where they differ."""
        pairs = ((one, two) for one in self.stack(role) for two in self.stack(other))
        return next(((one, two) for one, two in pairs if one.scope is two.scope and one.node is not two.node), None)

    def _locate(self, place: Place) -> Spot | None:
        source = self._project.source(place.path)
        if source is None or not 0 < place.line <= source.line_count:
            return None
        if place.column is None or place.end_line is None or place.end_column is None:
            return _by_line(source, place.line)
        path = tree.path_at(source, (place.line, place.column), (place.end_line, place.end_column))
        node = next((node for node in reversed(path) if isinstance(node, (*_ACTIVE, ast.stmt))), None)
        return None if node is None else Spot(source, node)


def _by_line(source: Source, line: int) -> Spot | None:
    """Before Python 3.11 a position has no columns, so the statement's main operation is taken."""
    text = source.line_text(line)
    start = (line, len(text[: len(text) - len(text.lstrip())].encode()))
    path = tree.path_at(source, start, start)
    statement = next((node for node in reversed(path) if isinstance(node, ast.stmt)), None)
    match statement:
        case ast.Assign([ast.Subscript() as target]):
            return Spot(source, target)
        case ast.Assign(value=value) | ast.Expr(value) | ast.Return(ast.expr() as value):
            return Spot(source, value)
    return None if statement is None else Spot(source, statement)
