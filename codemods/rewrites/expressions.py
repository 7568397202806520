"""Rewrites within one expression or simple statement."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TypeVar

import libcst as cst

from codemods.findings import Edit
from codemods.rewrites import fragments, statements
from codemods.rewrites.fragments import RewriteError, as_operand, code_of, parenthesized
from codemods.rewrites.kinds import OutOfPlace, Range, Remove, Rename, Replace, SetArgument
from codemods.source.text import Source

Element = TypeVar("Element", bound=cst.CSTNode)

_NO_SPACE = cst.SimpleWhitespace("")
_TAKES_ANYTHING = (ast.stmt, ast.keyword, ast.List, ast.Tuple, ast.Dict, ast.Set)


class _Fill(cst.CSTTransformer):
    def __init__(self, parts: dict[str, cst.BaseExpression]) -> None:
        self.parts = parts
        self.loose: set[cst.CSTNode] = set()

    def visit_Arg(self, node: cst.Arg) -> None:
        self.loose.add(node.value)

    def visit_Element(self, node: cst.Element) -> None:
        self.loose.add(node.value)

    def visit_BinaryOperation(self, node: cst.BinaryOperation) -> None:
        sides = (side for side in (node.left, node.right) if isinstance(side, cst.Name))
        self.loose.update(side for side in sides if isinstance(self.parts.get(side.value), cst.BaseNumber))

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.BaseExpression:
        part = self.parts.get(original_node.value)
        return updated_node if part is None else part if original_node in self.loose else as_operand(part)


def replace(rewrite: Replace, source: Source) -> list[Edit]:
    if rewrite.parts == (rewrite.at,) and fragments.masked(source, rewrite.at).endswith(rewrite.template[3:]):
        raise RewriteError("the same change is already there, and did not help")
    inner = [] if rewrite.inner is None else set_argument(rewrite.inner, source)
    parts = {f"__{n}": fragments.expression(fragments.edited(source, at, inner)) for n, at in enumerate(rewrite.parts)}
    new = parts.get(rewrite.template) or fragments.expression(rewrite.template).visit(_Fill(parts))
    assert isinstance(new, cst.BaseExpression)
    if not _stands_alone(source, rewrite.at):
        new = as_operand(new)
    elif fragments.spans_bare_lines(new) and not _is_bracketed(source, rewrite.at):
        new = parenthesized(new)
    return fragments.change_expression(source, rewrite.at, lambda _: new)


def _is_bracketed(source: Source, at: Range) -> bool:
    before, after = source.masked[max(at[0] - 80, 0) : at[0]].rstrip(), source.masked[at[1] : at[1] + 80].lstrip()
    return before.endswith("(") and after.startswith(")")


def _stands_alone(source: Source, at: Range) -> bool:
    """Whether any expression can take this place without parentheses."""
    *_, parent, node = fragments.path_to(source, at)
    if isinstance(parent, ast.Call):
        return node is not parent.func
    if isinstance(parent, ast.Subscript):
        return node is parent.slice or _is_bracketed(source, at)
    return isinstance(parent, _TAKES_ANYTHING) or _is_bracketed(source, at)


def _change_call(source: Source, at: Range, change: Callable[[cst.Call], cst.Call]) -> list[Edit]:
    def checked(node: cst.BaseExpression) -> cst.BaseExpression:
        if not isinstance(node, cst.Call):
            raise RewriteError("this is not a direct call")
        return change(node)

    return fragments.change_expression(source, at, checked)


def _find(call: cst.Call, keyword: str | None, position: int | None = None) -> int | None:
    for at, argument in enumerate(call.args):
        if (argument.keyword and argument.keyword.value == keyword) or (at == position and not argument.keyword):
            return at
    return None


def _with_argument(call: cst.Call, at: int, **changes: object) -> cst.Call:
    return call.with_changes(args=[*call.args[:at], call.args[at].with_changes(**changes), *call.args[at + 1 :]])


def rename(rewrite: Rename, source: Source) -> list[Edit]:
    def change(call: cst.Call) -> cst.Call:
        if not isinstance(call.func, cst.Attribute):
            raise RewriteError("the name is not written in this call")
        return call.with_changes(func=call.func.with_changes(attr=cst.Name(rewrite.name)))

    return _change_call(source, rewrite.call, change)


def _without(elements: Sequence[Element], at: int) -> list[Element]:
    """The last element's trailing comma and space pass to the one before it."""
    kept = [*elements[:at], *elements[at + 1 :]]
    if kept and at == len(kept):
        endings = [name for name in ("comma", "whitespace_after_arg") if hasattr(elements[at], name)]
        kept[-1] = kept[-1].with_changes(**{name: getattr(elements[at], name) for name in endings})
    return kept


def set_argument(rewrite: SetArgument, source: Source) -> list[Edit]:
    def change(call: cst.Call) -> cst.Call:
        if any(argument.star == "**" or (argument.star and rewrite.position is not None) for argument in call.args):
            raise RewriteError("the call passes arguments that cannot be seen")
        at = _find(call, rewrite.keyword, rewrite.position)
        if rewrite.value is None:
            if at is None or any(not later.keyword for later in call.args[at + 1 :]):
                raise RewriteError("the argument cannot be taken out of this call")
            kept = _without(call.args, at)
            return call.with_changes(
                args=kept, whitespace_before_args=call.whitespace_before_args if kept else _NO_SPACE
            )
        value = fragments.expression(rewrite.value)
        if at is not None:
            return _with_argument(call, at, value=value)
        if (at := _find(call, rewrite.replaces)) is not None:
            return _with_argument(call, at, keyword=cst.Name(rewrite.keyword), value=value)
        return _appended(call, cst.Arg(value, cst.Name(rewrite.keyword), cst.AssignEqual(_NO_SPACE, _NO_SPACE)))

    return _change_call(source, rewrite.call, change)


def _appended(call: cst.Call, new: cst.Arg) -> cst.Call:
    if not call.args:
        return call.with_changes(args=[new])
    last = call.args[-1]
    if isinstance(last.value, cst.GeneratorExp):
        last = last.with_changes(value=parenthesized(last.value))
    new = new.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    gap: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
    opening = call.whitespace_before_args
    one_a_line = isinstance(last.comma, cst.Comma) and isinstance(opening, cst.ParenthesizedWhitespace)
    if one_a_line and isinstance(opening, cst.ParenthesizedWhitespace):
        gap = opening.with_changes(
            first_line=cst.TrailingWhitespace(newline=opening.first_line.newline), empty_lines=[]
        )
    last = last.with_changes(comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=_NO_SPACE)
    return call.with_changes(args=[*call.args[:-1], last, new])


def out_of_place(rewrite: OutOfPlace, source: Source) -> list[Edit]:
    match fragments.statement(fragments.masked(source, rewrite.statement)):
        case cst.AugAssign(target=target, operator=operator, value=value):
            sign = code_of(operator).strip(" \t\\\r\n")[:-1]
            binds_tighter = isinstance(value, cst.BaseNumber) or (
                sign in "+-"
                and isinstance(value, cst.BinaryOperation)
                and isinstance(value.operator, cst.Multiply | cst.Divide | cst.MatrixMultiply | cst.Power)
            )
            operand = value if binds_tighter else as_operand(value)
            text = f"{code_of(target)} = {code_of(target)} {sign} {code_of(operand)}"
        case cst.Expr(value=cst.Call(func=cst.Attribute() as method) as call):
            renamed = call.with_changes(func=method.with_changes(attr=cst.Name(method.attr.value.removesuffix("_"))))
            text = f"{code_of(method.value)} = {code_of(renamed)}"
        case _:
            raise RewriteError("this write has no out-of-place form")
    return fragments.smallest_edit(source, rewrite.statement, text)


def drop_import(rewrite: Remove, source: Source) -> list[Edit]:
    node = fragments.statement(fragments.masked(source, rewrite.statement))
    if not isinstance(node, cst.ImportFrom) or isinstance(node.names, cst.ImportStar):
        raise RewriteError("this is not an import of names")
    at = [alias.evaluated_alias or alias.evaluated_name for alias in node.names].index(rewrite.imported or "")
    if len(node.names) == 1:
        return statements.remove(rewrite, source)
    new = node.with_changes(names=_without(node.names, at))
    if fragments.comments(new) != fragments.comments(node):
        raise RewriteError("a comment in the import would be lost")
    return fragments.smallest_edit(source, rewrite.statement, code_of(new))
