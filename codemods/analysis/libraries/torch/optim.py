"""Optimizers, and the scaler that wraps one."""

from __future__ import annotations

import ast

from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.program import Method
from codemods.analysis.facts.trace import Marker, Optimizer, Replacement, Update
from codemods.analysis.facts.values import NONE, Const, Mapping, Sequence, Tensor, Value, options, plain, unknown
from codemods.analysis.interpreter import loops
from codemods.analysis.libraries.registry import CLASSES, FUNCTIONS, models, register
from codemods.analysis.machine import Machine, Model
from codemods.analysis.tensors import apply, recorder


@register(CLASSES, "torch.optim.*")
class TorchOptimizer(Model):
    methods = ("__init__", "step", "zero_grad", "add_param_group")
    is_optimizer = True
    record: Optimizer | None = None  # none until torch's constructor has run

    def construct(self, m: Machine, arguments: Arguments) -> None:
        given = arguments.get(0, "params") or Argument(unknown())
        self.record = Optimizer([], True, m.site, given.expression)
        m.trace.optimizers.append(self.record)
        _own(m, self.record, given.value)
        leaves = Sequence("list", tuple(self.record.leaves), False)
        leaves.every = True
        self.cells["param_groups"] = Sequence("list", (Mapping({"params": leaves}, True),), False)

    def overridden(self, m: Machine, name: str) -> None:
        if name == "step" and self.record is not None:
            m.trace.steps.append(Update(m.now(), self.record))

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value:
        if method.name == "__init__":
            self.construct(m, arguments)
        elif self.record is None:
            return unknown()
        elif method.name == "zero_grad":
            m.trace.clearings.append(Update(m.now(), self.record, method.expression))
        elif method.name == "add_param_group":
            self.record.expression = None
            _own(m, self.record, arguments.value(0, "param_group"))
        elif method.name == "step":
            return self._step(m, self.record, method.expression, arguments.value(0, "closure"))
        return NONE

    def _step(self, m: Machine, record: Optimizer, expression: ast.expr | None, closure: Value) -> Value:
        results: list[Value] = [NONE]

        def once(_: int) -> None:
            if closure is not NONE:
                with m.gradient_mode(True):
                    results.append(m.call(closure, Arguments()))
            m.trace.steps.append(Update(m.now(), record, expression))

        if self.library_class == "LBFGS":
            loops.repeat(m, once, 2, sampled=True, certain=True)
        else:
            once(0)
        return results[-1]


class GradScaler(Model):
    methods = ("scale", "step", "unscale_", "get_scale")
    enabled: bool | None = None

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value:
        given, first = arguments.get(0, "optimizer"), len(m.trace.steps)
        if method.name in ("unscale_", "get_scale"):
            recorder.note(m, Marker.UNSCALE)
            return plain("float32")
        if given is not None and method.name == "scale":
            return apply.run(m, "mul", Arguments([given, Argument(Const(1.0))]))
        for _, option in options(given.value) if given else ():
            stepped = unknown_optimizer(option) if isinstance(option, Tensor) else option
            if given and isinstance(stepped, TorchOptimizer):
                stepped.call_method(m, Method(stepped, "step", given.expression), Arguments())
        for step in m.trace.steps[first:] if self.enabled is not False else ():
            step.scaler = Argument(self, method.expression)
        return unknown()


@register(FUNCTIONS, "torch.optim.*")
def _create(m: Machine, dotted: str, arguments: Arguments) -> Value | None:
    name = dotted.rpartition(".")[2]
    if not name[:1].isupper():
        return None
    optimizer = TorchOptimizer(None, m.site, name)
    optimizer.construct(m, arguments)
    return optimizer


@models("torch.*.GradScaler")
def _scaler(m: Machine, arguments: Arguments) -> Value:
    m.trace.mixed_precision = True
    scaler = GradScaler(None, m.site)
    scaler.enabled = flag(arguments.keywords.get("enabled"), True)
    return scaler


@models("torch.*.clip_grad_norm_", "torch.*.clip_grad_norm", "torch.*.clip_grad_value_")
def _clip(m: Machine, arguments: Arguments) -> Value:
    limit = arguments.get(1, "max_norm") or arguments.get(1, "clip_value")
    recorder.record(m, Marker.CLIP_GRADIENTS, [], {"limit": limit} if limit else {})
    return plain()


def note_replacement(m: Machine, old: list[Tensor], added: list[Tensor]) -> None:
    """`old` are the parameters that the new ones take the place of, or join."""
    for optimizer in m.trace.optimizers if old and added else ():
        if {*old} <= {*optimizer.leaves}:
            event = Replacement(m.now())
            event.optimizer, event.added = optimizer, added
            m.trace.replacements.append(event)


def _own(m: Machine, optimizer: Optimizer, value: Value, depth: int = 0) -> None:
    for _, option in options(value):
        if isinstance(option, Sequence) and depth < 4:
            optimizer.complete &= bool(option.items.values) or option.items.exact
            for item in option.items.values:
                _own(m, optimizer, item, depth + 1)
        elif isinstance(option, Mapping) and "params" in option.cells and depth < 4:
            _own(m, optimizer, option.cells["params"], depth + 1)
        elif isinstance(option, Tensor) and option.is_tensor:
            recorder.note(m, Marker.OPTIMISE, Argument(option))
            optimizer.leaves.append(option)
            if m.unsure_weights and option.holder and option.holder.weights is option and option.graph is None:
                option.has_graph = True  # it stands for all of a module's parameters, and some of those are trained
        elif not isinstance(option, Const):
            optimizer.complete = False


def unknown_optimizer(holder: Tensor) -> Value:
    """What an unknown object is taken for when its `step` is called."""
    optimizer = TorchOptimizer(None, None)
    optimizer.record = Optimizer([], False, None)
    return holder.members.setdefault(TorchOptimizer, optimizer)


def clear(m: Machine, leaves: list[Tensor], *, complete: bool) -> None:
    m.trace.clearings.append(Update(m.now(), Optimizer(leaves, complete, None)))
