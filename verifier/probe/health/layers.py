"""Assignments on modules that do not do what they look like: plain lists of layers, late layers, and false freezes."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from collections.abc import Hashable
from typing import Any, cast

from torch import Tensor, nn

from ..failures import own_work
from ..observe.modes import unobserved
from ..observe.passes import Pass
from ..observe.private import internals
from ..observe.state import parameters_of
from ..observe.tensors import ByIdentity
from ..sites import Site
from .check import Check, Context, choice, key_of, size_of

_MISSPELT = ("require_grad", "required_grad", "requires_grads", "require_grads", "requires_gradient")
_FLAGS = ("requires_grad", *_MISSPELT)


def weights_of(holder: Any) -> list[Tensor]:
    is_module = isinstance(holder, nn.Module) and "_parameters" in vars(holder)
    found = nn.Module.parameters(holder) if is_module else [holder] if isinstance(holder, nn.Parameter) else []
    return [weight for weight in found if not nn.parameter.is_lazy(weight)]


@functools.cache
def _reads_attribute(kind: type, name: str) -> bool:
    """Whether the class's own code may give the attribute a meaning."""
    own = [base for base in kind.__mro__ if not base.__module__.startswith(("torch.", "builtins"))]
    codes = (
        getattr(inspect.unwrap(member), "__code__", None)
        for base in own
        for member in vars(base).values()
        if inspect.isfunction(member)
    )
    steps = (step for code in codes if code for step in dis.get_instructions(code))
    return hasattr(kind, name) or any(step.argval == name and step.opname != "STORE_ATTR" for step in steps)


class Flag:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.is_off = True


class Layers(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.assigned: ByIdentity[Site | None] = ByIdentity()  # where each layer was registered with a module
        self._containers: ByIdentity[dict[str, Site]] = ByIdentity()  # by module, its plain lists and dicts
        self._hidden: dict[Site, tuple[str, list[Tensor]]] = {}
        self._late: list[tuple[Site, Any, list[Tensor], bool]] = []
        self._flags: ByIdentity[Flag] = ByIdentity()
        self._ignored: dict[Site, bool] = {}  # the flags in spite of which a gradient came, and if of a module
        self._first_sizes: ByIdentity[float] = ByIdentity()

    def stands_still(self, weight: Tensor) -> bool:
        """It gets gradients, and the program does not update it by hand either."""
        return self._first_sizes.get(weight) == size_of(weight)

    def install(self) -> None:
        assign = nn.Module.__setattr__

        @functools.wraps(assign)
        def assign_watched(module: nn.Module, name: str, value: Any) -> None:
            if isinstance(value, nn.Module):
                self._on_layer(module, name, value)
            elif type(value) in (list, tuple, dict) and self.context.sites.path_of(sys._getframe(1).f_code.co_filename):
                value = self._on_container(module, name, value)
            elif name in _FLAGS:
                self._on_flag(module, name, value)
            assign(module, name, value)

        def assign_on_parameter(parameter: nn.Parameter, name: str, value: Any) -> None:
            if name in _MISSPELT:
                self._on_flag(parameter, name, value)
            Tensor.__setattr__(parameter, name, value)

        def note(_module: nn.Module, _name: str, child: Any) -> None:
            if child is not None and child not in self.assigned:
                self.assigned[child] = None

        internals.nn.Module.__setattr__ = assign_watched
        nn.modules.module.register_module_module_registration_hook(note)
        nn.modules.module.register_module_parameter_registration_hook(note)
        internals.nn.Parameter.__setattr__ = assign_on_parameter

    @own_work
    def _on_flag(self, holder: Any, name: str, value: Any) -> None:
        flag, kind = self._flags.get(holder), cast(Hashable, type(holder))
        if value is False and not _reads_attribute(kind, name):
            flag = self._flags[holder] = Flag(self.context.sites.here("freeze"))
        if flag and isinstance(value, bool):
            flag.is_off = not value
            for weight in weights_of(holder) if self.context.excuses("false-freeze", flag.site) else ():
                weight.requires_grad = value

    def _on_container(self, module: nn.Module, name: str, value: Any) -> Any:
        site = self.context.sites.here("assign")
        if container := self.context.plan.get(key_of("unregistered-layers", site)):
            return getattr(nn, container)(value)
        self._containers[module] = {**(self._containers.get(module) or {}), name: site}
        return value

    @own_work
    def _on_layer(self, module: nn.Module, name: str, layer: nn.Module) -> None:
        site = self.context.sites.here("assign")
        if not self.assigned.get(layer):
            self.assigned[layer] = site
        if not self.context.optimizers:
            return
        with unobserved():
            replaced = weights_of(vars(module).get("_modules", {}).get(name))
            old, new = set(map(id, replaced or weights_of(module))), weights_of(layer)
            for key, (optimizer, _) in self.context.optimizers.items():
                if not old or not new or not old <= set(map(id, parameters_of(optimizer))):
                    continue
                if not self.context.excuses("stale-optimizer", site):
                    self._late.append((site, optimizer, new, key in self.context.stepped))
                    continue
                group = next(group for group in optimizer.param_groups if not old.isdisjoint(map(id, group["params"])))
                dropped = set(map(id, [*replaced, *new]))
                group["params"] = [weight for weight in group["params"] if id(weight) not in dropped] + new

    def after_pass(self, request: Pass, leaves: list[Tensor]) -> None:
        new = [leaf for leaf in leaves if isinstance(leaf, nn.Parameter) and leaf not in self._first_sizes]
        for leaf in new:
            self._first_sizes[leaf] = size_of(leaf)
        reached = set(map(id, leaves))
        for holder, flag in self._flags.items():
            if flag.is_off and not reached.isdisjoint(map(id, weights_of(holder))):
                self._ignored[flag.site] = isinstance(holder, nn.Module)
        for module, containers in self._containers.items() if new else ():
            for name, site in containers.items():
                self._look_into(vars(module).get(name), site)

    def _look_into(self, held: Any, site: Site) -> None:
        items = list(held.values()) if type(held) is dict else held if type(held) in (list, tuple) else []
        layers = [item for item in items if isinstance(item, (nn.Module, nn.Parameter)) and item not in self.assigned]
        weights = [weight for layer in layers for weight in weights_of(layer) if weight in self.context.fed]
        if weights and len(items) > 1:  # a list of one is the usual way to hide a layer
            kind = next((kind for kind in (nn.Module, nn.Parameter) if all(isinstance(i, kind) for i in items)), None)
            fits = kind is not None and (type(held) is not dict or all(isinstance(key, str) for key in held))
            container = kind.__name__ + ("Dict" if type(held) is dict else "List") if kind and fits else ""
            self._hidden[site] = (container, weights)

    def finish(self) -> None:
        context, owned = self.context, self.context.owned()

        def are_lost(weights: list[Tensor]) -> bool:
            lost = [weight for weight in weights if id(weight) not in owned and self.stands_still(weight)]
            for weight in lost:
                context.explained[weight] = True
            return bool(lost)

        for site, (container, weights) in self._hidden.items():
            if are_lost(weights):
                choices = choice("trained", "unregistered-layers", site, container) if container else None
                context.faults.report("unregistered-layers", {"assignment": site}, choices, container=container)
        for site, optimizer, weights, had_stepped in self._late:
            if id(optimizer) in context.stepped and are_lost(weights):
                places = {"replacement": site, "optimizer": context.optimizers[id(optimizer)][1]}
                choices = choice("trained", "stale-optimizer", site)
                context.faults.report("stale-optimizer", dict(places), choices, stepped=had_stepped)
        for site, of_module in self._ignored.items():
            choices = choice("frozen", "false-freeze", site)
            context.faults.report("false-freeze", {"assignment": site}, choices, of_module=of_module)
