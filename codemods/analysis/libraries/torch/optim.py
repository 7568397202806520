"""Optimizers, and the scaler that wraps one."""

from __future__ import annotations

import ast

from codemods.analysis.facts.trace import Optimizer, Update
from codemods.analysis.facts.values import (
    NONE,
    Argument,
    Arguments,
    Const,
    Instance,
    Mapping,
    Sequence,
    Tensor,
    Value,
    options,
    unknown,
)
from codemods.analysis.interpreter import calls, loops
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import apply


def create(m: Machine, name: str, arguments: Arguments) -> Value:
    instance = Instance(None, "LBFGS" if name == "LBFGS" else "optimizer", m.site)
    set_up(m, instance, arguments)
    return instance


def set_up(m: Machine, instance: Instance, arguments: Arguments) -> None:
    given = arguments.get(0, "params") or Argument(unknown())
    optimizer = instance.optimizer = Optimizer([], True, m.site, given.expression)
    m.trace.optimizers.append(optimizer)
    _own(m, optimizer, given.value)
    leaves = Sequence("list", tuple(optimizer.leaves), False)
    leaves.every = True
    instance.cells["param_groups"] = Sequence("list", (Mapping({"params": leaves}, True),), False)


def _own(m: Machine, optimizer: Optimizer, value: Value, depth: int = 0) -> None:
    for _, option in options(value):
        if isinstance(option, Sequence) and depth < 4:
            optimizer.complete &= bool(option.items.values) or option.items.exact
            for item in option.items.values:
                _own(m, optimizer, item, depth + 1)
        elif isinstance(option, Mapping) and "params" in option.cells and depth < 4:
            _own(m, optimizer, option.cells["params"], depth + 1)
        elif isinstance(option, Tensor) and option.certain:
            apply.record(m, "optimise", apply.operands_of(m, "input", Argument(option)))
            optimizer.leaves.append(option)
        elif not isinstance(option, Const):
            optimizer.complete = False


def unknown_optimizer(holder: Tensor) -> Instance:
    instance = holder.members.get("<optimizer>")
    if not isinstance(instance, Instance):
        instance = holder.members["<optimizer>"] = Instance(None, "optimizer", None)
        instance.optimizer = Optimizer([], False, None)
    return instance


def clear(m: Machine, leaves: list[Tensor], *, complete: bool) -> None:
    m.trace.clearings.append(_update(m, Optimizer(leaves, complete, None), None))


def _update(m: Machine, optimizer: Optimizer, expression: ast.expr | None) -> Update:
    event = Update(m.now())
    event.optimizer, event.expression = optimizer, expression
    return event


def call_method(m: Machine, instance: Instance, name: str, expression: ast.expr | None, arguments: Arguments) -> Value:
    optimizer = instance.optimizer
    if name == "__init__":
        set_up(m, instance, arguments)
        return NONE
    if optimizer is None:
        return _call_scaler(m, name, arguments) if instance.model == "scaler" else unknown()
    if name == "zero_grad":
        m.trace.clearings.append(_update(m, optimizer, expression))
    elif name == "add_param_group":
        optimizer.expression = None
        _own(m, optimizer, arguments.value(0, "param_group"))
    elif name == "step":
        closure = arguments.value(0, "closure")
        results: list[Value] = [NONE]

        def once(_: int) -> None:
            if closure is not NONE:
                recording, m.recording = m.recording, True
                results.append(calls.call(m, closure, Arguments()))
                m.recording = recording
            m.trace.steps.append(_update(m, optimizer, expression))

        if instance.model == "LBFGS":
            loops.repeat(m, once, 2, sampled=True, certain=True)
        else:
            once(0)
        return results[-1]
    return NONE


def _call_scaler(m: Machine, name: str, arguments: Arguments) -> Value:
    given = arguments.get(0)
    if given is None:
        return unknown()
    if name == "scale":
        return apply.run(m, "mul", Arguments([given, Argument(Const(1.0))]))
    for _, option in options(given.value):
        stepped = unknown_optimizer(option) if isinstance(option, Tensor) else option
        if isinstance(stepped, Instance) and stepped.optimizer is not None:
            call_method(m, stepped, "step", given.expression, Arguments())
    return unknown()
