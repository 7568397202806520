"""Which code is worth interpreting. A word that is absent proves that a kind of fault cannot start there."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from codemods.analysis.scopes import Definition, Scope, Scopes
from codemods.analysis.table import OPERATIONS

if TYPE_CHECKING:
    from codemods.source.text import Source

OLD_IDIOMS = ("Variable", "retain_variables")
_AUTOGRAD = ("backward", "grad(", "_anomaly", ".data[", "optim", "requires_grad", *OLD_IDIOMS)
_INDEXING = tuple(
    f"{name}(" for name, row in OPERATIONS.items() if (row.index or row.mask) and not name.endswith("item")
)
_OTHER = ("_(", "inplace", "uint8", "yte", "1 -", "1-", "1. -", "1.0 -", "~")
_SCATTERING = ("transpose(", "permute(", ".t()", ".T", "expand", ":]", ":,", ":-")
_SHORT_PROGRAM = 6_000  # characters


def _has_signs(text: str) -> bool:
    if any(word in text for word in (*_AUTOGRAD, *_OTHER, *_INDEXING)):
        return True
    return ".view" in text and any(word in text for word in _SCATTERING)


def _writes(scope: Scope) -> bool:
    for statement in scope.statements:
        if isinstance(statement, ast.AugAssign):
            return True
        if isinstance(statement, ast.Assign) and not all(
            isinstance(t, ast.Name | ast.Attribute) for t in statement.targets
        ):
            targets = [part for target in statement.targets for part in getattr(target, "elts", [target])]
            if any(isinstance(t, ast.Subscript) and not isinstance(getattr(t.slice, "value", 0), str) for t in targets):
                return True
    return False


def top_level_matters(scope: Scope) -> bool:
    source = scope.source
    assert isinstance(scope.node, ast.Module)
    running = [
        statement
        for statement in scope.node.body
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom)
        and not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
    ]
    text = "".join(source.text[source.line_start(s.lineno) : source.line_end(s.end_lineno or 0)] for s in running)
    if any(not isinstance(statement, ast.Assign | ast.AnnAssign) for statement in running):
        return True
    return "(" in text and (len(text) < _SHORT_PROGRAM or any(word in text for word in _AUTOGRAD))


def function_matters(scopes: Scopes, source: Source, nesting: tuple[Definition | ast.ClassDef, ...]) -> bool:
    scope = scopes.of(source, nesting[-1])
    if _writes(scope) or _has_signs(scope.text):
        return True
    if nesting[-1].name != "forward" or len(nesting) < 2:
        return False
    class_text = scopes.of(source, nesting[-2]).text
    return any(word in class_text for word in ("inplace", "LU(True", "Parameter(", ", True)"))
