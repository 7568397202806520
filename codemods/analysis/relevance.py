"""Which code is worth interpreting on its own: only that in which some fault could show without a caller.

A search for a word rules most code out before its tree is looked at. Nothing here decides a finding.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from itertools import pairwise

from codemods.analysis.modules import Modules
from codemods.analysis.table.layers import LAYERS
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Memory
from codemods.source.blocks import blocks_of
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import Definition, Scope, targets_of

_AUTOGRAD = ("backward(", "_anomaly(", ".data[0]", "requires_grad=True", "requires_grad_(")
_OPTIMIZERS = tuple(f"optim.{initial}" for initial in "ALNRS")
_GRADIENTS = (*_OPTIMIZERS, "autograd.grad(", " grad(", "=grad(", "mindspore")
_BYTES = ("uint8", ".byte(", "ByteTensor")
_INDEXING = frozenset(name for name, row in OPERATIONS.items() if row.index and not name.endswith("item"))
_INDEX_CALLS = tuple(f"{dot}{name}{end}(" for name in _INDEXING for dot, end in ((".", ""), (".", "_"), (" ", "")))
_OTHER_DTYPES = (
    "float",
    "Float",
    ".Tensor(",
    "int(",
    "int32",
    "int16",
    "IntT",
    "zeros(",
    "ones(",
    "round(",
    " / ",
    " > ",
    " < ",
    " >= ",
    " <= ",
)
_EXPANDING = ("expand", "broadcast_", "meshgrid")
_SCATTERING = ("transpose", "permute", "t", "T", "mT", "expand", "expand_as")
_SWITCHABLE = tuple(f"nn.{name}(" for name, row in LAYERS.items() if "inplace" in row.parameters)
_COMPARING = ("eq", "ne", "lt", "le", "gt", "ge", "bool", "isnan", "isinf", "unsqueeze", "view", "expand")
_NEW_BUFFERS = tuple(name for name, row in OPERATIONS.items() if row.template and not row.differentiable)
_AT_RISK = (
    *(
        f"{name}("
        for name, row in OPERATIONS.items()
        if row.memory is Memory.PIECE or ("result", None) in row.saves[:1]
    ),
    *(".weight", ".bias", "parameters()", "Parameter("),
)
_PARAMETER = ("nn.Parameter(", "torch.nn.Parameter(", "Parameter(")
_ASSIGNS_IN_PLACE = ("] =", "]=", "+=", "-=", "*=", "/=", "|=", "&=", "^=", "%=", "], ")
_NO_TENSOR = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.JoinedStr, ast.ListComp, ast.DictComp)
_SHORT_PROGRAM = 3_000  # characters


def _has(text: str, words: Iterable[str]) -> bool:
    return any(map(text.__contains__, words))


def has_old_idiom(scope: Scope) -> bool:
    """`Variable` as a word of its own, under any alias, or `retain_variables`."""
    text = scope.text
    if "retain_variables" in text or "Variable" in scope.words:
        return True
    pieces = text.split("Variable")
    return any(not left[-1:].isalnum() and right[:1] in "(:)" for left, right in pairwise(pieces))


def _text(source: Source, statement: ast.stmt) -> str:
    return source.text[source.line_start(statement.lineno) : source.line_end(statement.end_lineno or 0)]


def _nodes_near(scope: Scope, *words: str) -> Iterator[ast.AST]:
    """The nodes of the simple statements that hold one of the words."""
    if _has(scope.text, words):
        for statement in scope.statements:
            if not blocks_of(statement) and _has(_text(scope.source, statement), words):
                yield from ast.walk(statement)


def _values_of(scope: Scope, node: ast.expr) -> list[ast.expr]:
    """What a name is assigned in the function, or else the expression itself."""
    if not isinstance(node, ast.Name):
        return [node]
    return [s.value for s in scope.bindings.get(node.id, ()) if isinstance(s, ast.Assign | ast.AnnAssign) and s.value]


def _called(node: ast.AST) -> str:
    callee = node.func if isinstance(node, ast.Call) else node
    return callee.attr if isinstance(callee, ast.Attribute) else ""


def top_level_matters(modules: Modules, scope: Scope) -> bool:
    if has_old_idiom(scope):
        return True
    in_package = modules.project.resolve(scope.source.path, None, 1) is not None
    loops = len(scope.text) < 4 * _SHORT_PROGRAM and _has(scope.text, ("\nfor ", "\nwhile "))
    if in_package and not loops and not _has(scope.text, ("backward(", "_anomaly(", "__main__", "manual_seed(")):
        return False  # a library's module, which trains nothing when it is imported
    running = [s for s in scope.statements if not isinstance(s, (*tree.FUNCTIONS, ast.ClassDef)) and not blocks_of(s)]
    calling = [s for s in running if not isinstance(getattr(s, "value", None), ast.Constant)]
    text = "".join(_text(scope.source, s) for s in calling if not isinstance(s, ast.Import | ast.ImportFrom))
    if _has(text, (*_AUTOGRAD, *_GRADIENTS)) or "__main__" in scope.text:
        return True
    loops = any(isinstance(statement, tree.LOOPS) for statement in scope.statements)
    return "(" in text and (loops or len(text) < _SHORT_PROGRAM or _has(scope.text, ("backward(", "manual_seed(")))


def function_matters(modules: Modules, source: Source, nesting: tuple[Definition | ast.ClassDef, ...]) -> bool:
    scope, name = Scope.of(source, nesting[-1]), nesting[-1].name
    text = scope.text
    if _has(text, (*_AUTOGRAD, *_GRADIENTS, *_BYTES, ".scatter")) or has_old_idiom(scope):
        return True
    if _writes_matter(scope, name) or _merges_axes(scope) or _subtracts_mask(scope) or _has_odd_index(scope):
        return True
    if name == "__init__":
        values = (getattr(s, "value", None) for s in scope.statements if "Parameter(" in text)
        return any(_computes_from_parameter(value.func if isinstance(value, ast.Call) else value) for value in values)
    if name != "forward" or len(nesting) < 2:
        return False
    return _class_matters(Scope.of(source, nesting[-2]), modules)


def _written(scope: Scope) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    """Each target of a write, with the value written."""
    for statement in scope.statements if _has(scope.text, _ASSIGNS_IN_PLACE) else ():
        if isinstance(statement, ast.AugAssign):
            yield statement.target, statement.value
        elif isinstance(statement, ast.Assign) and not isinstance(statement.targets[0], ast.Name | ast.Attribute):
            yield from ((t, statement.value) for t in targets_of(statement) if isinstance(t, ast.Subscript))
    if "_(" in scope.text or "inplace=True" in scope.text:
        called = {"." + piece.rpartition(".")[2] + "_(" for piece in scope.text.split("_(")[:-1]}
        switched = ["inplace=True"] if "F." in scope.text or "functional." in scope.text else []
        for node in _nodes_near(scope, *(word for word in called if word[1:-2] in OPERATIONS), *switched):
            if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
                continue
            if (tree.dotted(node.func.value) or "").endswith("init"):
                continue  # torch.nn.init never records
            if node.func.attr[-1] == "_" and node.func.attr[:-1] in OPERATIONS:
                yield node.func.value, node.args[0] if node.args else None
            elif node.func.attr in OPERATIONS and node.args and any(word.arg == "inplace" for word in node.keywords):
                yield node.args[0], None


def has_write(scope: Scope) -> bool:
    return any(_written(scope))


def _writes_matter(scope: Scope, name: str) -> bool:
    decorators = "".join(tree.text_of(scope.source, node) for node in getattr(scope.node, "decorator_list", ()))
    recording = "no_grad" not in decorators and (name == "forward" or "no_grad" not in scope.text)
    for target, value in _written(scope):
        base = tree.base_of(target)
        if isinstance(target, ast.Subscript) and isinstance(getattr(target.slice, "value", None), str):
            continue
        sources = _values_of(scope, base)
        if (sources and isinstance(sources[0], _NO_TENSOR)) or isinstance(value, (ast.List, ast.Tuple, ast.JoinedStr)):
            continue
        if name == "backward" or _has(scope.text, _EXPANDING):
            return True
        if isinstance(value, ast.Subscript | ast.Attribute | ast.Call) and _is_view_of(value, base):
            return True
        if recording and (_may_be_spoiled if name == "forward" else _may_be_refused)(scope, target, sources):
            return True
    return False


def _may_be_spoiled(scope: Scope, target: ast.expr, sources: list[ast.expr]) -> bool:
    """In `forward` any tensor can have a graph."""
    if any(_called(source) in _NEW_BUFFERS for source in sources):
        return _reads_itself(scope, tree.base_of(target))
    return not sources or any(map(_may_compute, sources))


def _may_be_refused(scope: Scope, target: ast.expr, sources: list[ast.expr]) -> bool:
    """Elsewhere only a parameter is known to have one, and only some results are at risk whatever they feed."""
    base = tree.base_of(target)
    texts = [tree.text_of(scope.source, node) for node in (target, *sources)]
    if not sources and tree.dotted(base) in scope.bindings:  # it was unpacked, or a loop gave it
        texts.append(scope.text)
    if any(".data" in text for text in texts[:2]):
        return False
    own = isinstance(base, ast.Attribute) or any(text.startswith("self.") for text in texts[1:])
    return any(_has(text, _AT_RISK) for text in texts) or (own and _is_parameter(scope.source, texts))


def _is_parameter(source: Source, texts: list[str]) -> bool:
    names = {
        text.removeprefix("self.").replace("[", ".").partition(".")[0] for text in texts if text.startswith("self.")
    }
    return any(f"self.{name} = {spelling}" in source.text for name in names for spelling in _PARAMETER)


def _reads_itself(scope: Scope, buffer: ast.expr) -> bool:
    """A new buffer can only be spoiled if a part of it is read while it is being filled."""
    name = tree.dotted(buffer)
    values = (getattr(statement, "value", None) for statement in scope.statements)
    return any(value is not None and f"{name}[" in tree.text_of(scope.source, value) for value in values)


def _is_view_of(value: ast.expr, base: ast.expr) -> bool:
    views = not isinstance(value, ast.Call) or _called(value) in (*_SCATTERING, "unsqueeze")
    return views and tree.dotted(tree.base_of(value)) == tree.dotted(base)


def _may_compute(value: ast.expr) -> bool:
    """Whether a graph could be known to lie behind it: it has an operation of the table, or uses the object."""
    for node in ast.walk(value):
        if isinstance(node, ast.Attribute) and (node.attr in OPERATIONS or tree.dotted(node.value) == "self"):
            return True
    return False


def _has_odd_index(scope: Scope) -> bool:
    """An index that the function itself gives a dtype, within a few assignments."""
    if not _has(scope.text, _OTHER_DTYPES):
        return False
    for node in _nodes_near(scope, *_INDEX_CALLS):
        name = (_called(node) or tree.dotted(getattr(node, "func", None)) or "").removesuffix("_")
        if not isinstance(node, ast.Call) or name not in _INDEXING:
            continue
        row = OPERATIONS[name]
        at = row.parameters.index(row.index or "")
        values = [*node.args[max(at - 1, 0) : at + 1], *(k.value for k in node.keywords)]
        for _ in range(3):
            if any(_has(tree.text_of(scope.source, value), _OTHER_DTYPES) for value in values):
                return True
            names = (part for value in values for part in ast.walk(value) if isinstance(part, ast.Name))
            values = [value for part in names for value in _values_of(scope, part)][:8]
    return False


def _merges_axes(scope: Scope) -> bool:
    if ".view" not in scope.text or not _has(
        scope.text, ("transpose(", "permute(", ".t()", "T.", "expand", "[:", "[...")
    ):
        return False
    for node in _nodes_near(scope, ".view(", ".view_as("):
        if isinstance(node, ast.Attribute) and node.attr in ("view", "view_as"):
            earlier = [value for value in _values_of(scope, node.value) if tree.end_of(value) <= tree.end_of(node)]
            for value in earlier[-1:]:
                if _called(value) in _SCATTERING or (
                    isinstance(value, ast.Subscript) and isinstance(value.slice, ast.Tuple)
                ):
                    return True
    return False


def _subtracts_mask(scope: Scope) -> bool:
    if not _has(scope.text, ("<", ">", "==", "!=", "bool", ".eq(", ".ne(", ".gt(", ".lt(", ".ge(", ".le(", ".isnan(")):
        return False
    for node in _nodes_near(scope, "1 -", "1-", "1. -", "1.0 -"):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub) and isinstance(node.left, ast.Constant):
            values = _values_of(scope, node.right)
            if any(isinstance(value, ast.Compare) or _called(value) in _COMPARING for value in values):
                return True
    return False


def _computes_from_parameter(node: ast.AST | None) -> bool:
    operands = (
        [node.left, node.right]
        if isinstance(node, ast.BinOp)
        else [node.value]
        if isinstance(node, ast.Attribute)
        else []
    )
    return any(isinstance(part, ast.Call) and (tree.dotted(part.func) or "").endswith("Parameter") for part in operands)


def _class_matters(scope: Scope, modules: Modules) -> bool:
    """A layer that works in place, or an attribute that the constructor computes from a parameter."""
    constructor = next(iter(scope.bindings.get("__init__", ())), None)
    if not isinstance(constructor, ast.FunctionDef):
        return False
    made = Scope.of(scope.source, constructor)
    if "True" in made.text and any(_has(line, _SWITCHABLE) and "True" in line for line in made.text.split("\n")):
        return True
    if not _has(made.text, ("Parameter(", ".weight")):
        return False
    lines = [
        (s, _text(scope.source, s))
        for s in made.statements
        if isinstance(s, ast.Assign) or "register_buffer" in _text(scope.source, s)[:60]
    ]
    weights = [
        ".weight",
        *(tree.dotted(t) or "." for s, text in lines if "Parameter(" in text for t in targets_of(s)),
    ]
    return any("Parameter(" not in text and _has(text.partition("=")[2] or text, weights) for _, text in lines)
