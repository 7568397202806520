"""A node of the tree, and the way to it from a position that a run reported."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from codemods.findings import Span
from codemods.observations import Place
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import IMPORTS, names_bound_by

_ACTIVE = (ast.Call, ast.Subscript, ast.BinOp, ast.AugAssign, ast.UnaryOp, ast.Compare, ast.Attribute, ast.For)


@dataclass(frozen=True)
class NodeAt:
    source: Source
    node: ast.AST
    callers: tuple[NodeAt, ...] = field(default=(), compare=False)  # innermost first

    @property
    def stack(self) -> tuple[NodeAt, ...]:
        return (self, *self.callers)

    def beside(self, other: NodeAt | None) -> tuple[NodeAt, NodeAt] | None:
        """The places of the two in the innermost function that both passed through, where they differ."""
        pairs = ((one, two) for one in self.stack for two in (other.stack if other else ()))
        return next(((one, two) for one, two in pairs if one.scope is two.scope and one.node is not two.node), None)

    @property
    def span(self) -> Span:
        return self.source.span_of(self.node)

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
        imported = {name for s in self.source.tree.body if isinstance(s, IMPORTS) for name in names_bound_by(s)}
        return [
            node
            for node in found
            if not isinstance(node, ast.Constant | ast.Starred | ast.Slice | ast.Tuple | ast.List)
            and not isinstance(getattr(node, "operand", None), ast.Constant)
            and (tree.dotted(node) or "").partition(".")[0] not in imported
        ]


def locate(source: Source, place: Place) -> NodeAt | None:
    if not 0 < place.line <= source.line_count:
        return None
    if place.column is None or place.end_line is None or place.end_column is None:
        return _by_line(source, place.line)
    path = tree.path_at(source, (place.line, place.column), (place.end_line, place.end_column))
    node = next((node for node in reversed(path) if isinstance(node, (*_ACTIVE, ast.stmt))), None)
    return None if node is None else NodeAt(source, node)


def _by_line(source: Source, line: int) -> NodeAt | None:
    """Before Python 3.11 a position has no columns, so the statement's main operation is taken."""
    text = source.line_text(line)
    start = (line, len(text[: len(text) - len(text.lstrip())].encode()))
    path = tree.path_at(source, start, start)
    statement = next((node for node in reversed(path) if isinstance(node, ast.stmt)), None)
    match statement:
        case ast.Assign([ast.Subscript() as target]):
            return NodeAt(source, target)
        case ast.Assign(value=value) | ast.Expr(value) | ast.Return(ast.expr() as value):
            return NodeAt(source, value)
    return None if statement is None else NodeAt(source, statement)
