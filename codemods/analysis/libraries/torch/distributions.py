"""torch.distributions: a distribution holds the graph of its parameters."""

from __future__ import annotations

from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.program import Instance, Method
from codemods.analysis.facts.values import Value
from codemods.analysis.libraries.registry import FUNCTIONS, register
from codemods.analysis.machine import Machine, Model
from codemods.analysis.tensors import recorder

_NORMALISING = ("Categorical", "OneHotCategorical", "Multinomial")  # their constructors compute


class Distribution(Model):
    methods = ("log_prob", "entropy", "sample", "rsample")
    parameters: list[Argument]

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value:
        if method.name == "sample":
            op = recorder.note(m, "sample")
            op.random = True
            result = recorder.result_of(op)
            result.dtype = "int64" if self.library_class == "Categorical" else None
            return result
        result = recorder.derive(m, method.name, [*self.parameters, *arguments.all()], frees_buffers=True)
        assert result.origin is not None
        result.origin.random, result.dtype = method.name == "rsample", "float"
        if result.graph is False and any(isinstance(value, Instance) for value, _ in self.parameters):
            result.has_graph = result.origin.graph = None  # it wraps another distribution
        return result


@register(FUNCTIONS, "torch.distributions.*")
def _create(m: Machine, dotted: str, arguments: Arguments) -> Value | None:
    name, given = dotted.rpartition(".")[2], [value for value, _ in arguments.all()]
    if not name[:1].isupper():
        return None
    for value in given:
        m.mention(value, m.node, stored=True)
    if name in _NORMALISING:
        given = [recorder.derive(m, "distribution", arguments.all(), frees_buffers=True)]
    distribution = Distribution(None, m.site, name)
    distribution.parameters = list(map(Argument, given))
    return distribution
