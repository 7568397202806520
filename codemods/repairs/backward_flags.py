"""The `retain_graph` and `create_graph` arguments, which several rules set."""

from __future__ import annotations

import ast

from codemods.analysis.table.autograd import BACKWARD_FUNCTION, BACKWARD_METHOD, GRAD_FUNCTION
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import SetArgument
from codemods.source.text import Source
from codemods.syntax.scopes import last_name


def set_flag(source: Source, call: ast.AST, name: str, value: str | None) -> Rewrite | None:
    """Sets an argument of `backward` or `grad`, or removes it."""
    if not isinstance(call, ast.Call) or any(keyword.arg == "retain_variables" for keyword in call.keywords):
        return None
    is_function = isinstance(call.func, ast.Name) or last_name(source, getattr(call.func, "value", None)) == "autograd"
    backward = BACKWARD_FUNCTION if is_function else BACKWARD_METHOD
    parameters = backward if last_name(source, call.func) == "backward" else GRAD_FUNCTION
    position = None if last_name(source, call.func) == "manual_backward" else parameters.index(name)
    retains = next((keyword.value for keyword in call.keywords if keyword.arg == "retain_graph"), None)
    needless = name == "create_graph" and isinstance(retains, ast.Constant)
    return SetArgument(source.range_of(call), name, value, position, "retain_graph" if needless else None)


def retain(title: str, effect: Effect, source: Source, call: ast.AST, guess: Guess | None = None) -> Fix | None:
    return fix(title, effect, source, set_flag(source, call, "retain_graph", "True"), guess=guess)
