"""What a piece of code uses, gathered by one walk of its tree. Comments and layout have no part in it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from typing import Any

# The features that are no attribute or keyword. An operator's feature is the name of its `ast` class, such as "Sub".
STORES_ITEM = "x[i] = y"
UPDATES = "x += y"
INDEXES = "x[i]"  # with an index that is not written out, and so may be a tensor
OWN_INDEX = "x[x] = y"
SUBSCRIPTS = "x[0]"  # with any index that is no string
SLICES = "x[a:b]"
KEEPS = "self.x = f(y)"  # its operand is y: what an attribute is computed from
SETS_ATTRIBUTE = "x.a = y"  # to anything but a constant
WRITTEN = "x[i] = (y)"  # its operand is the value that an item is set to, or that an update takes
MASKS = "x.masked_fill(y)"  # its operand is the mask, unless a comparison or `~` makes that
RETURNS = "return x"
CALLS_VALUE = "f(x)(y)"  # it calls the result of a call or a subscript

_NO_TENSOR = (ast.JoinedStr, ast.List, ast.Tuple, ast.ListComp)
_NO_NUMBERS = (ast.Compare, ast.UnaryOp)
_NOTED = {ast.Subscript, ast.AugAssign, ast.BinOp, ast.Compare, ast.Assign, ast.Return, ast.If, ast.IfExp, ast.Assert}
_UNPACKED = {ast.Subscript, ast.Tuple}
_SKIPPED = ("ctx", "op", "ops", "annotation", "simple", "conversion", "names", "type_comment", "kind")
_PARTS = {
    kind: tuple(name for name in kind._fields if name not in _SKIPPED)
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST) and kind is not ast.Constant
}
_PARTS |= dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), ("decorator_list", "args"))
_PARTS |= {ast.ClassDef: ("decorator_list", "bases"), ast.arguments: ("defaults", "kw_defaults")}


class Words:
    """It does not enter the functions and classes that the code defines."""

    def __init__(self, nodes: Iterable[ast.AST], barriers: Collection[str] = ()) -> None:
        self._barriers = barriers  # attributes and calls that are left out, with all that they are applied to
        # Attributes; "name=" for a keyword that is not False; "name/2" for a call with two positional arguments;
        # "name(x)" for one whose only argument is computed; "name[]" for an attribute with a subscript.
        self.features: set[str] = set()
        self.operands: list[tuple[str, ast.expr]] = []  # what a call, an operator, a write or an index applies to
        self.reads: set[str] = set()  # names and chains of attributes, such as "F.relu"
        self.calls: set[str] = set()  # those of `reads` that are called
        pending: list[Any] = list(nodes)
        while pending:  # it runs on every node of a project, so it tests exact types
            kind = type(node := pending.pop())
            if kind is ast.Name or kind is ast.Attribute:
                self._read(node, pending)
            elif kind is list:
                pending += node
            elif kind is ast.Call:
                self._call(node, pending)
            elif kind in _NOTED:
                self._note(node, pending)
            elif kind in _PARTS:
                pending += [getattr(node, name) for name in _PARTS[kind]]
        self.features |= {feature for feature, _ in self.operands} - self.calls

    def _read(self, node: Any, pending: list[Any]) -> str:
        chain = ""
        while type(node) is ast.Attribute:
            if node.attr in self._barriers:
                return ""
            self.features.add(node.attr)
            chain, node = f".{node.attr}{chain}", node.value
        if type(node) is not ast.Name:
            pending.append(node)
            return ""
        self.reads.add(chain := node.id + chain)
        return chain

    def _call(self, node: ast.Call, pending: list[Any]) -> None:
        if self._barriers and getattr(node.func, "attr", getattr(node.func, "id", "")) in self._barriers:
            return
        if callee := self._read(node.func, pending):
            self.calls.add(callee)
            self.operands += [(callee, argument) for argument in node.args if type(argument) is not ast.Constant]
            self.features.add(f"{callee.rpartition('.')[2]}/{len(node.args)}")
            if not node.keywords and len(node.args) == 1 and type(node.args[0]) not in (ast.Constant, ast.UnaryOp):
                self.features.add(f"{callee.rpartition('.')[2]}(x)")
        if type(node.func) is ast.Attribute:
            self.operands.append((node.func.attr, node.func.value))
            self.operands += [(WRITTEN, argument) for argument in node.args if node.func.attr[-1] == "_"]
            if node.func.attr.startswith("masked_") and node.args and type(node.args[0]) not in _NO_NUMBERS:
                self.operands.append((MASKS, node.args[0]))
        elif not callee:
            self.features.add(CALLS_VALUE)
        pending += node.args
        for word in node.keywords:
            if type(word.value) is not ast.Constant:
                self.operands.append((callee, word.value))
                pending.append(word.value)
            if getattr(word.value, "value", None) is not False:
                self.features.add(f"{word.arg}=")

    def _note(self, node: Any, pending: list[Any]) -> None:
        kind = type(node)
        if kind is ast.Subscript and not _is_text(node.slice):
            parts = node.slice.elts if type(node.slice) is ast.Tuple else [node.slice]
            self.features.add(f"{getattr(node.value, 'attr', '')}[]")
            self.features.update([SLICES] * (type(node.slice) in (ast.Tuple, ast.Slice)), [SUBSCRIPTS])
            self.operands += [(INDEXES, part) for part in parts if type(part) not in (ast.Constant, ast.Slice)]
            if type(node.ctx) is ast.Store:
                self.operands.append((STORES_ITEM, node.value))
                if type(node.slice) is type(node.value) and ast.dump(node.slice) == ast.dump(node.value):
                    self.features.add(OWN_INDEX)
        elif kind is ast.AugAssign and not _is_text(node.value) and not isinstance(node.value, _NO_TENSOR):
            self.operands += [(UPDATES, node.target), (WRITTEN, node.value), (type(node.op).__name__, node.value)]
        elif kind is ast.BinOp:
            self.operands += [(type(node.op).__name__, node.left), (type(node.op).__name__, node.right)]
        elif kind is ast.Compare and not isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            self.features.add("Compare")
        elif kind is ast.Assign and type(node.targets[0]) is ast.Attribute:
            self.operands += [(KEEPS, part) for part in _inputs(node.value)]
        elif kind is ast.Assign and not _UNPACKED.isdisjoint(map(type, node.targets)):
            self.operands.append((WRITTEN, node.value))
        elif kind is ast.Return and node.value is not None:
            self.features.add(RETURNS)
        if kind is ast.Assign:  # a name or attribute that is only set is not read
            pending.append(node.value)
            if len(node.targets) == 1 and type(node.targets[0]) is ast.Name:
                return
            pending += [target for target in node.targets if type(target) not in (ast.Name, ast.Attribute)]
            stored = (part for target in node.targets for part in getattr(target, "elts", [target]))
            if type(node.value) is not ast.Constant and ast.Attribute in map(type, stored):
                self.features.add(SETS_ATTRIBUTE)
            self.features.update(target.attr for target in node.targets if type(target) is ast.Attribute)
            return
        for name in _PARTS[kind]:
            pending.append(_tested(node.test) if name == "test" else getattr(node, name))


def _inputs(value: ast.expr) -> list[ast.expr]:
    if type(value) is ast.Call:  # what a class is given is its own affair
        name = getattr(value.func, "attr", getattr(value.func, "id", ""))
        return [] if name[:1].isupper() else [*value.args, getattr(value.func, "value", value.func)]
    if type(value) is ast.IfExp:
        return _inputs(value.body) + _inputs(value.orelse)
    return [value] if type(value) in (ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Attribute, ast.Name) else []


def _tested(test: ast.expr) -> list[Any]:
    """A comparison of which only the truth is used gives no mask."""
    if type(test) is ast.BoolOp:
        return list(map(_tested, test.values))
    return [test.left, test.comparators] if type(test) is ast.Compare else [test]


def _is_text(node: ast.AST) -> bool:
    return type(node) is ast.JoinedStr or (type(node) is ast.Constant and isinstance(node.value, str))
