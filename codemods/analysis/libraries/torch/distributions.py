"""torch.distributions: a distribution holds the graph of its parameters."""

from __future__ import annotations

from codemods.analysis.facts.heap import same
from codemods.analysis.facts.values import Argument, Arguments, Const, Instance, Value
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import apply

NORMALISING = frozenset({"Categorical", "OneHotCategorical", "Multinomial"})  # their constructors compute


def create(m: Machine, name: str, arguments: Arguments) -> Value:
    instance = Instance(None, "distribution", m.site)
    given = arguments.all()
    for value, _ in given:
        m.mention(value, m.node, stored=True)
    if name in NORMALISING:
        instance.cells["<parameters>"] = apply.derive(m, "distribution", given, holds=True)
    else:
        instance.settings = {f"<{position}>": Argument(value) for position, (value, _) in enumerate(given)}
    instance.cells["<name>"] = Const(name)
    return instance


def call_method(m: Machine, instance: Instance, name: str, arguments: Arguments) -> Value:
    if name == "sample":
        op = apply.record(m, "sample", [])
        op.random = True
        result = apply.result_of(op)
        result.dtype = "int64" if same(instance.cells["<name>"], Const("Categorical")) else None
        return result
    parameters = [*instance.settings.values(), Argument(instance.cells.get("<parameters>", Value()))]
    result = apply.derive(m, name, [*parameters, *arguments.all()], holds=True)
    assert result.origin is not None
    result.origin.random = name == "rsample"
    if result.graph is False and any(isinstance(value, Instance) for value, _ in parameters):
        result.has_graph = result.origin.graph = None  # it wraps another distribution
    result.dtype = "float"
    return result
