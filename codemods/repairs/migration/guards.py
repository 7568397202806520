"""The tests that a place is under, for code that chooses its spelling by the release or by the device."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from codemods.analysis.resolution import Defined, Resolved, resolve
from codemods.repairs.migration import uses
from codemods.source.blocks import blocks_of
from codemods.syntax import tree
from codemods.syntax.scopes import IMPORTS, last_name, targets_of

_VERSION = frozenset({"__version__", "version", "version_info", "hasattr", "getattr", "signature"})
_MISSING = frozenset({"ImportError", "ModuleNotFoundError", "AttributeError", "TypeError"})


def tests_over(at: Resolved) -> Iterator[ast.expr]:
    """Those of the branches around it, and of the earlier branches that leave its block."""
    inner = at.node
    for outer in tree.ancestors(at.source, at.node):
        if isinstance(outer, ast.If | ast.IfExp) and inner is not outer.test:
            yield outer.test
        elif isinstance(outer, ast.BoolOp):
            yield from (value for value in outer.values if tree.start_of(value) < tree.start_of(inner))
        for block in blocks_of(outer) if isinstance(inner, ast.stmt) else ():
            for earlier in block[: block.index(inner)] if inner in block else ():
                if isinstance(earlier, ast.If) and isinstance(earlier.body[-1], ast.Return | ast.Continue):
                    yield earlier.test
        inner = outer


def asks(at: Resolved, test: ast.AST, words: Collection[str], depth: int = 3) -> bool:
    """Whether the value is computed with one of the words, here or where its variables are set."""
    for node in ast.walk(test):
        word = last_name(at.source, node)
        if word in words:
            return True
        if word and depth and any(asks(origin, origin.node, words, depth - 1) for origin in _origins(at, node)):
            return True
    return False


def _origins(at: Resolved, node: ast.AST) -> Iterator[Resolved]:
    for found in resolve(at.modules, at.around, tree.dotted(node) or ""):
        if isinstance(found, Defined) and isinstance(found.statement, ast.Assign):
            yield uses.moved(at, found.statement.value, found.scope)
        elif isinstance(found, Defined) and isinstance(found.statement, ast.FunctionDef):
            function = found.scope.child(found.statement)
            yield from (uses.moved(at, s, function) for s in function.statements if isinstance(s, ast.Return))
    if isinstance(node, ast.Attribute):  # an option, on whichever object it was set
        for scope in uses.scopes_with(uses.file_of(at.around), {node.attr}):
            for statement in (s for s in scope.statements if isinstance(s, ast.Assign)):
                if any(getattr(target, "attr", None) == node.attr for target in targets_of(statement)):
                    yield uses.moved(at, statement.value, scope)


def allows_for_releases(at: Resolved) -> bool:
    """Whether the code uses this spelling only where it exists, or has another to fall back on."""
    for outer in tree.ancestors(at.source, at.node):
        for handler in outer.handlers if isinstance(outer, ast.Try) else ():
            caught = {getattr(node, "id", "") for node in ast.walk(handler.type)} if handler.type else {"Exception"}
            is_trial = isinstance(at.node, IMPORTS) or len(getattr(outer, "body", ())) == 1
            falls_back = any(not isinstance(s, ast.Pass | ast.Raise | ast.Expr) for s in handler.body)
            if is_trial and (caught & _MISSING or ("Exception" in caught and falls_back)):
                return True
    return any(asks(at, test, _VERSION) for test in tests_over(at))
