"""What a piece of code uses, gathered by one walk of its tree. Comments and layout have no part in it."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

# The features that are no attribute or keyword. An operator's feature is the name of its `ast` class, such as "Sub".
STORES_ITEM = "x[i] = y"
UPDATES = "x += y"
SUBSCRIPTS = "x[i]"  # with an index that is not written out, and so may be a tensor
SLICES = "x[a:b]"
PASSES_TRUE = "f(True)"
CALLS_VALUE = "f(x)(y)"  # it calls the result of a call or a subscript

_TEXT = (ast.JoinedStr, ast.List, ast.Tuple, ast.ListComp)
_LEAVES = (ast.Constant, ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal, str, type(None))
_PARTS = {
    kind: tuple(name for name in kind._fields if name not in ("ctx", "op", "ops", "annotation", "simple", "conversion"))
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
} | dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), ("decorator_list",))


class Words:
    """It does not enter the functions and classes that the code defines."""

    def __init__(self, nodes: Iterable[ast.AST]) -> None:
        # Attributes; "name=" for a keyword that is not False; "name/2" for a call with two positional arguments.
        self.features: set[str] = set()
        self.reads: set[str] = set()  # names and chains of attributes, such as "F.relu"
        self.calls: set[str] = set()  # those of `reads` that are called
        pending: list[Any] = list(nodes)
        while pending:
            node = pending.pop()
            kind = type(node)
            if kind is ast.Name or kind is ast.Attribute:
                self._read(node, pending)
            elif kind is list:
                pending += node
            elif kind not in _LEAVES:
                self._visit(node, pending)

    def _read(self, node: ast.expr, pending: list[Any]) -> str | None:
        chain = ""
        while type(node) is ast.Attribute:
            self.features.add(node.attr)
            chain, node = f".{node.attr}{chain}", node.value
        if type(node) is not ast.Name:
            pending.append(node)
            return None
        self.reads.add(chain := node.id + chain)
        return chain

    def _visit(self, node: Any, pending: list[Any]) -> None:
        kind, note = type(node), self.features.add
        if kind is ast.Call:
            if callee := self._read(node.func, pending):
                self.calls.add(callee)
                note(f"{callee.rpartition('.')[2]}/{len(node.args)}")
            elif type(node.func) is not ast.Attribute:
                note(CALLS_VALUE)
            if any(_constant(argument) is True for argument in node.args):
                note(PASSES_TRUE)
            self.features.update(f"{word.arg}=" for word in node.keywords if _constant(word.value) is not False)
            pending += [*node.args, *(word.value for word in node.keywords)]
            return
        if kind is ast.Subscript and not _is_text(node.slice):
            parts = getattr(node.slice, "elts", None) if type(node.slice) is ast.Tuple else None
            note(SLICES if parts or type(node.slice) is ast.Slice else "")
            if not all(isinstance(getattr(p, "operand", p), ast.Constant | ast.Slice) for p in parts or [node.slice]):
                note(SUBSCRIPTS)
            note(STORES_ITEM if type(node.ctx) is ast.Store else "")
        elif kind is ast.AugAssign and not _is_text(node.value) and not isinstance(node.value, _TEXT):
            self.features.update((UPDATES, type(node.op).__name__))
        elif kind is ast.BinOp or kind is ast.UnaryOp:
            note(type(node.op).__name__)
        elif kind is ast.Compare and not isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            note("Compare")
        elif kind is ast.If and type(node.test) is ast.Compare:  # only its truth is used, so it gives no mask
            pending += [node.test.left, node.test.comparators, node.body, node.orelse]
            return
        pending += [getattr(node, name) for name in _PARTS.get(kind, ())]


def _constant(node: ast.AST) -> object:
    return node.value if type(node) is ast.Constant else None


def _is_text(node: ast.AST) -> bool:
    return type(node) is ast.JoinedStr or isinstance(_constant(node), str)
