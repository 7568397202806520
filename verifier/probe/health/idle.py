"""Parameters that end the run without a gradient, or without an optimizer."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor, nn

from ..observe.registry import Registry
from ..observe.tensors import gradient_of
from ..sites import Site
from .check import Check, Context
from .cuts import Cuts
from .layers import Layers, weights_of

MOST_REPORTS = 12


class Idleness(Check):
    def __init__(self, context: Context, registry: Registry, layers: Layers, cuts: Cuts) -> None:
        super().__init__(context)
        self._registry, self._layers, self._cuts = registry, layers, cuts
        self._told: set[int] = set()
        self._reports = 0

    def _is_fed(self, weight: Tensor) -> bool:
        return weight in self.context.fed or gradient_of(weight) is not None

    def finish(self) -> None:
        context = self.context
        owned, stepped = context.owned(), context.owned(stepped=True)
        roots = sorted(self._registry.modules.values(), key=lambda root: -len(weights_of(root[1])))
        for name, root in roots if context.passes else ():
            is_trained = not context.optimizers and any(map(self._is_fed, weights_of(root)))

            def starves(weight: Tensor, is_trained: bool = is_trained) -> bool:
                return (is_trained or id(weight) in stepped) and not self._is_fed(weight)

            def is_left_out(weight: Tensor) -> bool:
                return bool(stepped) and id(weight) not in owned and self._layers.stands_still(weight)

            self._search(name, root, None, "gradient", starves)
            self._search(name, root, None, "optimizer", is_left_out)

    def _search(self, name: str, part: object, site: Site | None, lacks: str, test: Callable[[Tensor], bool]) -> None:
        """Names the largest parts of which the test holds throughout."""
        context = self.context
        weights = [w for w in weights_of(part) if w.requires_grad and id(w) not in self._told]
        idle = [weight for weight in weights if weight not in context.explained and test(weight)]
        site = self._layers.assigned.get(part) or context.memory.constructed.get(part) or site
        if not idle or self._reports == MOST_REPORTS:
            return
        if len(idle) < len(weights) and isinstance(part, nn.Module):
            for label, child in (*part.named_children(), *part.named_parameters(recurse=False)):
                self._search(f"{name}.{label}", child, site, lacks, test)
        elif site := site or self._cuts.behind(idle) or next((made for _, made in context.optimizers.values()), None):
            self._told.update(map(id, idle))
            self._reports += 1
            nothing_learns = lacks == "gradient" and context.owned(stepped=True) <= self._told and bool(context.stepped)
            if isinstance(part, nn.Parameter):
                site = context.memory.born(part) or site
            places = {"made": site, "cut": self._cuts.behind(idle) if lacks == "gradient" else None}
            context.faults.report("idle-parameters", places, name=name, lacks=lacks, whole_optimizer=nothing_learns)
