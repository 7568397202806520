"""Hands LibCST one expression or statement, and reduces what comes back to an edit."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

import libcst as cst

from codemods.findings import Edit
from codemods.rewrites.kinds import Range
from codemods.source.edits import apply_edits, shared_start
from codemods.source.text import Source
from codemods.syntax import tree

_PRIMARY = (cst.Name, cst.Attribute, cst.Subscript, cst.Call, cst.List, cst.Dict, cst.Set, cst.BaseString, cst.BaseComp)


class RewriteError(Exception):
    """The rewrite cannot be made in this text. The message says why."""


def path_to(source: Source, at: Range) -> list[ast.AST]:
    def position(offset: int) -> tuple[int, int]:
        line = source.position(offset)[0]
        return line, len(source.masked[source.line_start(line) : offset].encode())

    return tree.path_at(source, position(at[0]), position(at[1]))


def indentation(source: Source, offset: int) -> str:
    line = source.line_text(source.position(offset)[0])
    return line[: len(line) - len(line.lstrip(" \t\f"))].rpartition("\f")[2]


def code_of(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)


class _KeepNewlines(cst.CSTTransformer):
    """Spells each line end out, since a node that is moved would take its new module's default."""

    def __init__(self, default: str) -> None:
        self.default = default

    def leave_Newline(self, original_node: cst.Newline, updated_node: cst.Newline) -> cst.Newline:
        return updated_node.with_changes(value=updated_node.value or self.default)


def statement(text: str) -> cst.BaseSmallStatement:
    module = cst.parse_module(text)
    line = module.visit(_KeepNewlines(module.default_newline)).body[0]
    if not isinstance(line, cst.SimpleStatementLine) or code_of(line.body[0]) != text:
        raise RewriteError("LibCST would change this statement's layout")
    return line.body[0]


def expression(text: str) -> cst.BaseExpression:
    """It is parsed in brackets, as it may span lines."""
    holder = statement(f"[{text}]")
    assert isinstance(holder, cst.Expr)
    if not isinstance(holder.value, cst.List) or len(holder.value.elements) != 1:
        return expression(f"({text})")
    return holder.value.elements[0].value


def parenthesized(node: cst.BaseExpression) -> cst.BaseExpression:
    return node if node.lpar else node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def as_operand(node: cst.BaseExpression) -> cst.BaseExpression:
    """The node in a form that can stand before a dot, or beside any operator."""
    return node if isinstance(node, _PRIMARY) and not spans_bare_lines(node) else parenthesized(node)


def spans_bare_lines(node: cst.BaseExpression) -> bool:
    try:
        ast.parse(code_of(node).replace("async", "ASYNC"), mode="eval")
    except SyntaxError:
        return True
    return False


def comments(node: cst.CSTNode) -> list[str]:
    """`libcst.matchers` would find them too, and takes longer to import than the rest of LibCST."""
    return (
        [node.value] if isinstance(node, cst.Comment) else [text for part in node.children for text in comments(part)]
    )


def masked(source: Source, at: Range) -> str:
    return source.masked[at[0] : at[1]]


def edited(source: Source, at: Range, edits: Iterable[Edit]) -> str:
    """A range's text, with those of the edits that fall in it."""
    local = (Edit(e.start - at[0], e.end - at[0], e.text) for e in edits if at[0] <= e.start and e.end <= at[1])
    return apply_edits(masked(source, at), sorted(local))


def unmasked(source: Source, at: Range, text: str) -> str:
    has_async = any(at[0] <= start < at[1] for start, _ in source.async_keywords)
    return text.replace("ASYNC", "async") if has_async else text


def smallest_edit(source: Source, at: Range, new: str) -> list[Edit]:
    old = masked(source, at)
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    return [Edit(at[0] + head, at[1] - tail, unmasked(source, at, new[head : len(new) - tail]))]


def change_expression(
    source: Source, at: Range, change: Callable[[cst.BaseExpression], cst.BaseExpression]
) -> list[Edit]:
    old = expression(masked(source, at))
    new = change(old)
    lost = comments(old)
    for comment in comments(new):
        if comment in lost:
            lost.remove(comment)
    text = code_of(new)
    if lost:
        newline, indent = source.newline_at(at[0]), indentation(source, at[0])
        text = f"(  {'  '.join(lost)}{newline}{indent}{source.indent_unit}{text}{newline}{indent})"
    return smallest_edit(source, at, text)
