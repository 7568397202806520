from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Effect, Rewrite, Severity
from codemods.repairs.migration import guards, imports, uses
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell, SetArgument
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_BASES = frozenset({"Sampler", "_ConvNd"})
_TENSORS = ["data_tensor", "target_tensor"]
_ADAMS = frozenset({"Adam", "AdamW"})


class RefusedArgument(Rule):
    """Some arguments that were once accepted now raise: an integer among Adam's `betas`, a plain number as its
    `state["step"]`, a data source for `Sampler.__init__`, `_ConvNd.__init__` without a padding mode, `uniform_` with
    the upper bound first, `TensorDataset` with keywords, and a generator given to `np.sum`. A packed sequence has four
    fields now, and cannot be unpacked into two.

    Withheld: When `TensorDataset` is given its targets first.
    """

    summary = "An argument that an optimizer, a base class or `np.sum` now refuses."
    before = """
        optimizer = torch.optim.Adam(model.parameters(), betas=(0, 0.9))
    """
    after = before.replace("(0, ", "(0.0, ")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        found = (
            one for find in (_betas, _steps, _bases, _sums, _packed, _bounds, _datasets) for one in find(modules, scope)
        )
        for at, message, title, rewrites in found:
            if not guards.allows_for_releases(at):
                mend = fix(title, Effect.REPAIRS, at.source, *rewrites)
                yield self.claim(Severity.ERROR, at.span, message, fixes=[mend], advice=f"To mend it, {title}.")


class Refused(NamedTuple):
    at: Resolved
    message: str
    title: str
    rewrites: Sequence[Rewrite | None]


def _is_int(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int


def _is_adam(names: list[str]) -> bool:
    return any(name.startswith("torch.optim.") and name.rpartition(".")[2] in _ADAMS for name in names)


def _betas(modules: Modules, scope: Scope) -> Iterator[Refused]:
    for at, call in uses.calls(modules, scope, _ADAMS):
        given = uses.argument(call, 2, "betas")
        pairs = [pair for pair in uses.values(at, given) if pair] if given and _is_adam(uses.names(at)) else []
        whole = [
            builders.template(at.source, beta.node, f"{ast.unparse(beta.node)}.0")
            for pair in pairs
            for part in (pair.node.elts if isinstance(pair.node, ast.Tuple | ast.List) else ())
            for beta in uses.values(pair, part)
            if beta and _is_int(beta.node) and (beta.node is part or ast.unparse(beta.node) == "0")
        ]
        if whole:
            yield Refused(at, "Adam refuses an integer among its `betas` since torch 2.6", "make it a float", whole)


def _steps(modules: Modules, scope: Scope) -> Iterator[Refused]:
    """A subclass that has its own `step` keeps whatever state it likes."""
    for cls in uses.scopes_with(scope, {"state"}) if not _ADAMS.isdisjoint(scope.words) else ():
        if not isinstance(cls.node, ast.ClassDef) or cls.binds("step"):
            continue
        at = Resolved(cls.source, cls.node, modules=modules, around=cls)
        methods = cls.children if any(_is_adam(at.names_of(base)) for base in cls.node.bases) else []
        for statement in (statement for method in methods for statement in method.statements):
            match statement:
                case ast.Assign([ast.Subscript(slice=ast.Constant("step"))], value) if _is_int(value):
                    tensor, needed = imports.spelled(at, "torch.tensor")
                    rewrite = builders.template(at.source, value, f"{tensor}({ast.unparse(value)}.0)")
                    message = "Adam needs its count of steps as a tensor since torch 1.12"
                    yield Refused(uses.moved(at, statement), message, "make it a tensor", [rewrite, *needed])


def _bases(modules: Modules, scope: Scope) -> Iterator[Refused]:
    for at, call in uses.calls(modules, scope, {"__init__"}) if not _BASES.isdisjoint(scope.words) else ():
        cls, holder = at.around.parent, getattr(call.func, "value", None)
        if not cls or not isinstance(cls.node, ast.ClassDef) or len(cls.node.bases) != 1 or uses.is_open(call):
            continue
        bases = uses.names(at, cls.node.bases[0]) if uses.names(at, holder) == ["builtins.super"] else []
        base = next((name.rpartition(".")[2] for name in bases if name.startswith("torch.")), None)
        given = [*call.args, *(word.value for word in call.keywords)]
        if base == "Sampler" and len(given) == 1 and isinstance(given[0], ast.Name | ast.Attribute | ast.Constant):
            rewrite = SetArgument(at.source.range_of(call), "data_source", None, 0)
            yield Refused(at, "`Sampler` takes no data source since torch 2.10", "drop the argument", [rewrite])
        elif base == "_ConvNd" and len(given) == 10 and not uses.argument(call, 10, "padding_mode"):
            rewrite = SetArgument(at.source.range_of(call), "padding_mode", '"zeros"')
            yield Refused(at, "`_ConvNd` needs a `padding_mode` since torch 1.1", "pad with zeros", [rewrite])


def _sums(modules: Modules, scope: Scope) -> Iterator[Refused]:
    for at, call in uses.calls(modules, scope, {"sum"}) if "numpy" in scope.packages else ():
        if len(call.args) == 1 and isinstance(call.args[0], ast.GeneratorExp) and "numpy.sum" in uses.names(at):
            name, needed = imports.spelled(at, "builtins.sum")
            rewrites = [Respell(at.source.range_of(call.func), name), *needed, *[None] * len(call.keywords)]
            yield Refused(at, "`np.sum` refuses a generator since NumPy 2.4", "use Python's `sum`", rewrites)


def _packed(modules: Modules, scope: Scope) -> Iterator[Refused]:
    for at, call in uses.calls(modules, scope, {"pack_padded_sequence"}):
        match at.statement:
            case ast.Assign([ast.Tuple([ast.Name(), ast.Name()])], value) if value is call:
                if any(name.startswith("torch.") for name in uses.names(at)):
                    rewrite = builders.template(at.source, call, "__0[:2]", call)
                    yield Refused(
                        at, "a packed sequence has four fields since torch 1.1", "take the first two", [rewrite]
                    )


def _datasets(modules: Modules, scope: Scope) -> Iterator[Refused]:
    for at, call in uses.calls(modules, scope, {"TensorDataset"}):
        named = [word.arg for word in call.keywords]
        if named and set(named) <= set(_TENSORS) and any(name.startswith("torch.") for name in uses.names(at)):
            texts = ((at.source.range_of(word), tree.text_of(at.source, word)) for word in call.keywords)
            rewrites = [Respell(place, text.partition("=")[2].strip()) for place, text in texts]
            in_order = [*rewrites] if named == _TENSORS[len(call.args) :] else [None]
            yield Refused(at, "`TensorDataset` takes no keywords since torch 0.4", "pass them by position", in_order)


def _bounds(modules: Modules, scope: Scope) -> Iterator[Refused]:
    for at, call in uses.calls(modules, scope, {"uniform_"}):
        if len(call.args) == 2 and uses.names(at) == [".uniform_"] and _is_greater(at, *call.args):
            swaps = (call.args, call.args[::-1])
            rewrites = [Respell(at.source.range_of(old), tree.text_of(at.source, new)) for old, new in swaps]
            yield Refused(at, "`uniform_` needs the lower bound first since torch 1.5", "swap the bounds", rewrites)


def _is_greater(at: Resolved, first: ast.expr, second: ast.expr) -> bool:
    match first, second:
        case ast.Constant(int() | float() as high), ast.Constant(int() | float() as low):
            return high > low
        case _, ast.UnaryOp(ast.USub(), negated) if ast.dump(first) == ast.dump(negated):
            return all(held and _is_positive(held.node) for held in uses.values(at, first))
    return False


def _is_positive(node: ast.AST) -> bool:
    match node:
        case ast.Constant(int() | float() as number):
            return number > 0
        case ast.BinOp(left, ast.Div() | ast.Mult(), right):
            return _is_positive(left) and _is_positive(right)
    return (tree.dotted(getattr(node, "func", None)) or "").endswith("sqrt")
