"""The tests by which a program chooses its device, or refuses to run without a GPU."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.resolution import Resolved
from codemods.findings import Rewrite
from codemods.repairs.migration import uses
from codemods.rewrites import builders
from codemods.rewrites.kinds import Remove, Respell
from codemods.syntax import tree

_EXITS = ("sys.exit", "builtins.exit", "builtins.quit")


def is_off(at: Resolved, test: ast.expr) -> bool:
    """Whether it is false until the user asks for it: a `store_true` flag of this file, or a plain `False`."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return any(is_off(at, part) for part in test.values)
    if all(one and getattr(one.node, "value", None) is False for one in uses.values(at, test)):
        return True
    return isinstance(test, ast.Attribute) and test.attr in _flags(at)


def _flags(at: Resolved) -> Iterator[str]:
    for _, call in uses.calls(at.modules, uses.file_of(at.around), {"add_argument"}):
        given = {word.arg: getattr(word.value, "value", True) for word in call.keywords}
        if given.get("action") == "store_true" and not given.get("default"):
            names = [given["dest"]] if "dest" in given else [getattr(name, "value", "") for name in call.args]
            yield from (str(name).lstrip("-").replace("-", "_") for name in names)


def only_with(at: Resolved, test: ast.expr, available: str, *, wanted: bool) -> Rewrite:
    """The test, changed so that it comes out as `wanted` only where there is a GPU."""
    return builders.template(at.source, test, f"__0 and {available}" if wanted else f"__0 or not {available}", test)


def without_insisting(at: Resolved, asking: ast.AST) -> Rewrite | None:
    """Removes what stops the program when this call of `is_available` gives false."""
    source, whole = at.source, Remove(at.source.range_of(at.statement))
    match statement := at.statement:
        case ast.Assert(test) if test is asking:
            return whole
        case ast.If(test, [*_, last], []) if _stops(at, last):
            parts = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
            is_asked = any(isinstance(part, ast.UnaryOp) and part.operand is asking for part in parts)
            outer = tree.parent_of(source, statement)
            is_elif = isinstance(outer, ast.If) and outer.orelse == [statement]
            return whole if is_asked and not is_elif and not is_off(at, test) else None
        case ast.If(test, [*_, kept], [*_, last]) if test is asking and _stops(at, last):
            return Respell((source.line_end(kept.end_lineno or 0), source.line_end(last.end_lineno or 0)), "")
    return None


def _stops(at: Resolved, statement: ast.stmt) -> bool:
    exits = isinstance(statement, ast.Expr) and any(name in _EXITS for name in uses.names(at, statement.value))
    return exits or isinstance(statement, ast.Raise)
