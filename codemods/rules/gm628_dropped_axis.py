from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.migration import uses
from codemods.repairs.migration.spellings import OLD_MEANING
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import SetArgument
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.scopes import Scope, last_name

_AXIS_AT = {**dict.fromkeys(("sum", "mean", "std", "var", "prod"), 0), "max": 0, "min": 0, "norm": 1}
_PAIRS = frozenset({"max", "min"})
_ELEMENTWISE = frozenset({"sqrt", "pow", "abs", "exp", "clamp"})


class DroppedAxis(Rule):
    """Until torch 0.2 a reduction kept its axis, so `x / x.sum(1).expand_as(x)` normalised the rows. The axis is now
    dropped. The expansion raises, or for a square `x` divides each column by another row's sum. That is always
    reported. An expansion to some other tensor is reported only in code that is [older than the change](migrating.md).

    Withheld: Nothing is reported for axis 0, where both meanings give the same.
    """

    summary = "A reduction is expanded as if it had kept its axis."
    before = """
        def normalise(x):
            return x / x.sum(1).expand_as(x)
    """
    after = before.replace("sum(1)", "sum(1, keepdim=True)")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, call in uses.calls(modules, scope, {"expand_as"}):
            held = uses.values(at, call.func.value, 1) if isinstance(call.func, ast.Attribute) else []
            found = _reduction(held[0], held[0].node) if len(held) == 1 and held[0] and len(call.args) == 1 else None
            if found is None or not isinstance(call.func, ast.Attribute):
                continue
            reduction, operand = found
            is_shared = len(tree.reads([at.around.node], [tree.dotted(call.func.value) or ""])) > 1
            rewrite = SetArgument(at.source.range_of(reduction), "keepdim", "True")
            guess = Guess.FACT if is_shared else None
            yield self.claim(
                Severity.WARNING,
                at.source.span_of(reduction),
                "this reduction drops its axis since torch 0.2, so its expansion raises or takes the wrong axis",
                related=[(at, "it is expanded here")],
                fixes=[fix("keep the axis", Effect.CORRECTS, at.source, rewrite, guess=guess, reading=OLD_MEANING)],
                advice="Pass `keepdim=True`, if the variable's other uses allow it.",
                since=None if ast.dump(operand) == ast.dump(call.args[0]) else "0.2",
            )


def _reduction(at: Resolved, node: ast.AST) -> tuple[ast.Call, ast.AST] | None:
    """The call and what it reduces, through arithmetic that keeps the shape of each."""
    match node := _before_arithmetic(at, node):
        case ast.Subscript(ast.Call() as call, ast.Constant(0)) if last_name(at.source, call.func) in _PAIRS:
            return _along_axis(at, call)
        case ast.Call(callee) if last_name(at.source, callee) in _AXIS_AT.keys() - _PAIRS:
            return _along_axis(at, node)
    return None


def _operand(at: Resolved, call: ast.Call) -> ast.expr | None:
    """The first argument of torch's function, or the receiver of a method."""
    name = next(iter(uses.names(at, call)), "")
    is_method = name.startswith(".") and isinstance(call.func, ast.Attribute)
    return (
        getattr(call.func, "value", None)
        if is_method
        else uses.argument(call, 0)
        if name.startswith("torch.")
        else None
    )


def _before_arithmetic(at: Resolved, node: ast.AST) -> ast.AST:
    match node:
        case ast.BinOp(inner, _, ast.Constant()):
            return _before_arithmetic(at, inner)
        case ast.Call(callee) if last_name(at.source, callee) in _ELEMENTWISE and (operand := _operand(at, node)):
            return _before_arithmetic(at, operand)
    return node


def _along_axis(at: Resolved, call: ast.Call) -> tuple[ast.Call, ast.AST] | None:
    operand = _operand(at, call)
    position = _AXIS_AT[last_name(at.source, call.func)] + (operand in call.args)
    axis = getattr(uses.argument(call, position, "dim"), "value", None)
    is_bare = len(call.args) <= position + 1 and all(word.arg in ("dim", "p") for word in call.keywords)
    return (call, _before_arithmetic(at, operand)) if operand and is_bare and type(axis) is int and axis else None
