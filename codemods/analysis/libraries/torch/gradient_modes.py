"""`no_grad` and its kin, as context managers and as decorators."""

from __future__ import annotations

import ast
from dataclasses import replace

from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.program import Function
from codemods.analysis.facts.values import Const, Value, constant, plain
from codemods.analysis.libraries.registry import DECORATORS, FUNCTIONS, models, register
from codemods.analysis.machine import Machine, Model
from codemods.analysis.table.autograd import GRADIENT_MODES


class GradientMode(Model):
    inside: bool | None

    def recording_inside(self, m: Machine) -> bool | None:
        return self.inside

    def call(self, m: Machine, arguments: Arguments) -> Value | None:
        function = arguments.value(0)
        return replace(function, recording=Const(self.inside)) if isinstance(function, Function) else None


def _mode(name: str, argument: Argument | None) -> bool | None:
    given = flag(argument, True)
    return given if name == "set_grad_enabled" else GRADIENT_MODES.get(name, False) if given else None


@register(FUNCTIONS, *(f"torch.*.{name}" for name in GRADIENT_MODES))
def _create(m: Machine, dotted: str, arguments: Arguments) -> Value | None:
    name, manager = dotted.rpartition(".")[2], GradientMode(None, m.site)
    decorates = isinstance(arguments.value(0), Function)
    manager.inside = _mode(name, None if decorates else arguments.get(0, "mode"))
    if name == "set_grad_enabled":
        m.recording = manager.inside
    return manager.call(m, arguments) if decorates else manager


@register(DECORATORS, *GRADIENT_MODES, "once_differentiable")
def _decorate(m: Machine, name: str, function: Function, decorator: ast.expr) -> None:
    given = [*decorator.args, *(word.value for word in decorator.keywords)] if isinstance(decorator, ast.Call) else []
    function.recording = function.recording or Const(_mode(name, Argument(m.evaluate(given[0])) if given else None))


@models("torch.is_grad_enabled")
def _is_enabled(m: Machine, arguments: Arguments) -> Value:
    return plain("bool") if m.recording is None or m.trace.entry else constant(m.recording)
