"""Mixed precision."""

from __future__ import annotations

import ast

from codemods.analysis.facts.arguments import Arguments, flag
from codemods.analysis.facts.program import Function
from codemods.analysis.facts.values import NONE, Value
from codemods.analysis.libraries.registry import DECORATORS, FUNCTIONS, models, register
from codemods.analysis.machine import Machine, Model


class Autocast(Model):
    enabled = True  # or not known to be disabled

    def recording_inside(self, m: Machine) -> bool | None:
        m.trace.autocast[m.statement] = self.enabled
        return m.recording


@register(FUNCTIONS, "torch.*.autocast")
def create(m: Machine, dotted: str, arguments: Arguments) -> Value:
    m.trace.mixed_precision = True
    manager = Autocast(None, m.site)
    names_its_device = dotted.startswith(("torch.cuda.", "torch.cpu."))
    manager.enabled = flag(arguments.get(0 if names_its_device else 2, "enabled"), True) is not False
    return manager


@register(DECORATORS, "autocast")
def _decorate(m: Machine, name: str, function: Function, decorator: ast.expr) -> None:
    if isinstance(manager := m.evaluate(decorator), Autocast):
        m.trace.autocast[function.node] = manager.enabled


@models("torch.*.set_default_dtype", "torch.*.set_default_tensor_type")
def _set_default(m: Machine, arguments: Arguments) -> Value:
    m.trace.mixed_precision = True
    return NONE
