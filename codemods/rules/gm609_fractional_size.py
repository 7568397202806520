from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import TypeGuard

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.migration import uses
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import Respell
from codemods.rules.base import Claim, Rule
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import Scope, last_name

_ALL = range(99)
_WINDOWS = ("kernel_size", "stride", "padding", "dilation", "groups", "output_padding")
_KEYWORDS = frozenset({*_WINDOWS, "in_channels", "out_channels", "in_features", "out_features", "hidden_size", "size"})
_LAYERS = "Conv ConvTranspose MaxPool AvgPool AdaptiveAvgPool AdaptiveMaxPool ZeroPad ReflectionPad ReplicationPad"
# By last name, the positions that take only whole numbers.
_FUNCTIONS = {
    **{f"{name}{axes}d": range(7) for name in _LAYERS.split() for axes in "123"},
    **{f"{name}{axes}d": range(1) for name in ("BatchNorm", "InstanceNorm") for axes in "123"},
    **{f"{name}{axes}d": range(1, 4) for name in ("max_pool", "avg_pool") for axes in "123"},
    **dict.fromkeys(("Linear", "Embedding", "GroupNorm", "LSTM", "GRU", "LSTMCell", "GRUCell"), range(2)),
    **dict.fromkeys(("zeros", "ones", "empty", "rand", "randn", "eye", "randperm"), _ALL),
    **dict.fromkeys(("split", "chunk", "topk", "pad"), range(1, 2)),
    **dict.fromkeys(("range", "xrange"), _ALL),
}
_METHODS = frozenset({"view", "reshape", "expand", "narrow", "resize_", "chunk", "topk", "new_zeros"})


class FractionalSize(Rule):
    """In Python 2 `n / 2` of two integers was an integer. It is now a float, and torch refuses a float as a size, a
    padding, a count of channels or the bound of a slice. The fix is `//`.

    Withheld: It is unsafe where the quotient is kept in a variable that is also used for something else.
    """

    summary = "`n / 2` is used as a size."
    before = """
        import torch

        convolution = torch.nn.Conv1d(8, 8, width, padding=(width - 1) / 2)
    """
    after = before.replace("/", "//")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for inner in uses.scopes_with(scope, {"Div"}) if "torch" in scope.packages else ():
            if "Div" in inner.own_words.features:
                yield from self._in_scope(Resolved(scope.source, inner.node, modules=modules, around=inner))

    def _in_scope(self, at: Resolved) -> Iterator[Claim]:
        source, scope = at.source, at.around
        halved = {
            name
            for name, setters in scope.bindings.items()
            if any(isinstance(s, ast.Assign) and any(_is_quotient(p) for p in _terms(s.value)) for s in setters)
        }
        sizes = [term for node in uses.own_nodes(scope) for term in _suspects(at, node, halved)]
        for term in sizes:
            held = [one.node for one in uses.values(at, term, 1) if one] if isinstance(term, ast.Name) else [term]
            quotients = [part for one in held for part in _terms(one) if _is_quotient(part)]
            is_only_size = not isinstance(term, ast.Name) or all(
                r in sizes for r in tree.reads([scope.node], [term.id])
            )
            if quotients and all(any(map(_is_quotient, _terms(one))) for one in held):
                rewrites = [_floored(source, one) for one in quotients]
                guess = None if is_only_size else Guess.FACT
                yield self.claim(
                    Severity.ERROR,
                    source.span_of(quotients[0]),
                    "`/` gives a float, which is refused as a size",
                    related=[(NodeAt(source, term), "it is used here")],
                    fixes=[fix("divide with `//`", Effect.REPAIRS, source, *rewrites, guess=guess)],
                    advice="Use `//` if its other uses want a whole number too.",
                )


def _is_quotient(node: ast.AST) -> TypeGuard[ast.BinOp]:
    """With a float in it, it was no integer in Python 2 either."""
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Div):
        return False
    return not any(isinstance(getattr(inner, "value", None), float | str) for inner in ast.walk(node))


def _terms(node: ast.AST | None) -> Iterator[ast.AST]:
    """The parts that make the whole a float if they are one."""
    match node:
        case ast.Tuple(parts) | ast.List(parts):
            yield from (term for part in parts for term in _terms(part))
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), right):
            yield from (node, *_terms(left), *_terms(right))
        case ast.UnaryOp(ast.USub(), operand):
            yield from _terms(operand)
        case ast.Name():
            yield node


def _suspects(at: Resolved, node: ast.AST, halved: set[str]) -> list[ast.AST]:
    given: list[ast.expr | None] = []
    word = last_name(at.source, getattr(node, "func", None))
    if isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") != "loc":  # pandas slices by label
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        given = [bound for part in parts if isinstance(part, ast.Slice) for bound in (part.lower, part.upper)]
    elif isinstance(node, ast.Call) and (word in _FUNCTIONS or word in _METHODS):
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        given = _sizes_of(at, node, word) if any(_halves(one, halved) for one in arguments) else []
    return [term for one in given for term in _halves(one, halved)]


def _halves(node: ast.AST | None, halved: set[str]) -> list[ast.AST]:
    return [term for term in _terms(node) if _is_quotient(term) or getattr(term, "id", "") in halved]


def _sizes_of(at: Resolved, call: ast.Call, word: str) -> list[ast.expr | None]:
    """`reshape(x / 2, shape)` on an unknown object is a library's function, and no tensor's method."""
    names = uses.names(at, call)
    if word in _FUNCTIONS and any(
        name.startswith("builtins." if word.endswith("range") else "torch.") for name in names
    ):
        by_keyword = [keyword.value for keyword in call.keywords if keyword.arg in _KEYWORDS]
        return [*(given for position, given in enumerate(call.args) if position in _FUNCTIONS[word]), *by_keyword]
    if word not in _METHODS or names != [f".{word}"]:
        return []
    return [*call.args] if len(call.args) > 2 else [*call.args[1:]]


def _floored(source: Source, node: ast.BinOp) -> Respell | None:
    start, end = source.range_of(node.left)[1], source.range_of(node.right)[0]
    sign = re.compile(r"(?:[^/#]|#[^\r\n]*[\r\n])*/").match(source.text, start, end)  # past any comment
    return Respell((sign.end() - 1, sign.end()), "//") if sign else None
