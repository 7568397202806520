"""What a unit's own code does with each name, which says what kind of value it expects."""

from __future__ import annotations

import ast
import builtins
import collections
from collections.abc import Iterable
from dataclasses import dataclass, field

_ITERATING = ("zip", "enumerate", "list", "reversed", "iter", "cat", "stack", "concat")


@dataclass
class Uses:
    is_called: bool = False
    is_called_with_data: bool = False  # and not in a constructor
    is_given_values: bool = False  # a call passes it more than constants
    is_sequence: bool = False
    is_tested: bool = False
    is_count: bool = False  # of a `range`
    is_number: bool = False  # it takes part in arithmetic
    is_index: bool = False
    is_numpy: bool = False
    is_fed: bool = False  # to a function or a layer, and not to a constructor or a `range`
    length: int = 0  # the fewest items that it needs
    unpacked: int = 0
    item_length: int = 0  # of each item that a loop unpacks
    results: int = 0  # that a call of it is unpacked into
    rank: int = 0
    least_rank: int = 0
    attributes: set[str] = field(default_factory=set)
    keys: list[str] = field(default_factory=list)
    choices: list[object] = field(default_factory=list)  # the constants that it is compared with
    sources: set[str] = field(default_factory=set)  # the names that it is computed from


def uses_in(trees: Iterable[ast.AST]) -> dict[str, Uses]:
    """By name. `self.depth`, `config.depth` and `config["depth"]` all count as `depth`."""
    found: dict[str, Uses] = collections.defaultdict(Uses)
    aliases = []
    for tree in trees:
        waiting: list[tuple[ast.AST, tuple[ast.AST, ...], bool]] = [(tree, (tree, tree, tree), False)]
        while waiting:
            node, above, in_init = waiting.pop()
            in_init = in_init or (isinstance(node, ast.FunctionDef) and node.name == "__init__")
            if name := name_of(node):
                _note(found[name], node, above, in_init)
            if isinstance(node, ast.Assign):
                read = {name_of(part) for part in ast.walk(node.value)} - {"", "self"}
                for written in {name_of(part) for target in node.targets for part in ast.walk(target)} - {"", "self"}:
                    found[written].sources |= read
                if isinstance(node.targets[0], ast.Attribute) and name_of(node.value):
                    aliases.append((name_of(node.value), node.targets[0].attr))
            waiting += [(child, (node, *above[:2]), in_init) for child in ast.iter_child_nodes(node)][::-1]
    for given, kept in aliases:
        if given != kept:
            for key, value in vars(found[kept]).items():
                vars(found[given])[key] = vars(found[given])[key] or (value if key != "sources" else set())
    return found


def name_of(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
        return node.slice.value
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _note(uses: Uses, node: ast.AST, above: tuple[ast.AST, ...], in_init: bool) -> None:
    parent = above[0]
    if isinstance(parent, ast.Call) and parent.func is node:
        uses.is_called = True
        uses.is_called_with_data |= not in_init
        uses.is_given_values |= len(_constants(parent.args)) < len(parent.args) + len(parent.keywords)
        uses.results = uses.results or _unpacked_into(parent, above[1])
    elif isinstance(parent, ast.Call):
        _note_argument(uses, parent, above[1])
    elif isinstance(parent, ast.Attribute):
        uses.attributes.add(parent.attr)
        uses.is_numpy |= parent.attr == "astype"
        _note_rank(uses, parent, above[1], above[2])
    elif isinstance(parent, ast.Subscript) and parent.value is node:
        _note_subscript(uses, parent.slice)
    elif isinstance(parent, ast.Subscript):
        uses.is_index = True
        table = parent.value
        uses.choices += _constants(table.keys) if isinstance(table, ast.Dict) else []
    elif isinstance(parent, (ast.For, ast.comprehension)) and parent.iter is node:
        uses.is_sequence = True
        uses.item_length = uses.item_length or _length(parent.target)
    elif isinstance(parent, ast.Starred):
        uses.is_sequence = True
    elif isinstance(parent, ast.Compare) and isinstance(parent.ops[0], (ast.In, ast.NotIn)) and parent.left is not node:
        uses.keys += [key for key in _constants([parent.left]) if isinstance(key, str)]
    elif isinstance(parent, ast.Compare):
        sides = [parent.left, *parent.comparators]
        uses.choices += _constants([part for side in sides for part in getattr(side, "elts", [side])])
    elif isinstance(parent, ast.BinOp):
        uses.is_number = True
    elif getattr(parent, "test", None) is node or isinstance(parent, ast.BoolOp) or _is_not(parent):
        uses.is_tested = True
    else:
        uses.unpacked = uses.unpacked or _unpacked_into(node, parent)


def _note_argument(uses: Uses, call: ast.Call, outer: ast.AST) -> None:
    function = name_of(call.func)
    uses.is_count |= function == "range"
    uses.is_numpy |= function == "from_numpy"
    uses.is_fed |= function.islower() and not hasattr(builtins, function)
    uses.is_sequence |= function in _ITERATING
    uses.length = max(uses.length, int(function == "len"))
    if function == "enumerate" and isinstance(outer, ast.For) and _length(outer.target) == 2:
        uses.item_length = uses.item_length or _length(vars(outer.target)["elts"][1])
    if function == "len" and isinstance(outer, ast.Compare) and isinstance(outer.ops[0], (ast.Eq, ast.NotEq)):
        uses.length = max([uses.length, *(n for n in _constants(outer.comparators) if type(n) is int)])


def _note_rank(uses: Uses, attribute: ast.Attribute, outer: ast.AST, outermost: ast.AST) -> None:
    axes = _constants(outer.args if isinstance(outer, ast.Call) else [getattr(outer, "slice", outer)])
    highest = max((axis for axis in axes if type(axis) is int), default=-1)
    if attribute.attr == "shape":
        uses.rank = uses.rank or _unpacked_into(attribute, outer)
    elif attribute.attr == "size":
        uses.rank = uses.rank or _unpacked_into(outer, outermost)
    elif attribute.attr == "permute" and not uses.rank and not uses.attributes & {"view", "reshape", "unsqueeze"}:
        uses.least_rank = max(uses.least_rank, min(highest + 1, 3))
    if attribute.attr in ("shape", "size"):
        uses.least_rank = max(uses.least_rank, highest + 1)


def _note_subscript(uses: Uses, index: ast.expr) -> None:
    if isinstance(index, ast.Tuple):
        uses.least_rank = max(uses.least_rank, sum(_constants([part]) not in ([None], [...]) for part in index.elts))
    elif isinstance(index, ast.Constant) and isinstance(index.value, str):
        uses.keys.append(index.value)
    else:
        numbers = [number for number in _constants([index]) if type(number) is int]
        uses.length = max(uses.length, *(number + 1 for number in numbers), 1)


def _unpacked_into(value: ast.AST, statement: ast.AST) -> int:
    return _length(statement.targets[0]) if isinstance(statement, ast.Assign) and statement.value is value else 0


def _length(target: ast.AST) -> int:
    is_exact = isinstance(target, (ast.Tuple, ast.List)) and not any(isinstance(e, ast.Starred) for e in target.elts)
    return len(vars(target)["elts"]) if is_exact else 0


def _constants(nodes: Iterable[ast.AST | None]) -> list[object]:
    return [node.value for node in nodes if isinstance(node, ast.Constant)]


def _is_not(node: ast.AST) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
