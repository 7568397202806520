from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.declared.containers import plain_containers
from codemods.analysis.modules import Modules
from codemods.findings import Severity
from codemods.repairs.training import parameters
from codemods.rules.base import Claim, Rule
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import Scope


class UnregisteredLayers(Rule):
    """A module finds its layers among its attributes, and does not look into a Python list or dict. Layers that are
    kept in one are missing from `parameters()`, so no optimizer trains them. `state_dict()` does not save them, and
    `.to(device)` and `.eval()` pass them by. A list of layers that are also registered in another way, and a list of
    one, which is the usual way to hide a layer on purpose, are left alone.

    Withheld: It is always unsafe: it adds keys to `state_dict()`, so older checkpoints no longer load strictly. There
    is none for a nested list, or a dict whose keys may not be strings.
    """

    summary = "Layers are kept in a plain list or dict, where `parameters()` does not find them."
    before = """
        from torch import nn


        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = [nn.Linear(4, 4) for _ in range(3)]

            def forward(self, x):
                return sum(layer(x) for layer in self.layers)
    """
    after = before.replace("= [nn", "= nn.ModuleList([nn").replace("(3)]", "(3)])")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for target, container in plain_containers(modules, scope):
            yield self._claim(NodeAt(scope.source, target), container, observed=False)

    def observed(self, fault: faults.UnregisteredLayers) -> Iterator[Claim]:
        yield self._claim(fault.assignment, fault.container, observed=True)

    def _claim(self, target: NodeAt, container: str, *, observed: bool) -> Claim:
        return self.claim(
            Severity.WARNING,
            target.span,
            "the layers in this are not among the module's parameters, so they are neither trained nor saved",
            fixes=[parameters.register(target, container)] if container else [],
            advice="Keep them in an `nn.ModuleList` or `nn.ModuleDict`, or parameters in an `nn.ParameterList`.",
            observed=observed,
        )
