"""Assignments on modules that do not do what they look like: plain lists of layers, late layers, and false freezes."""

from __future__ import annotations

import functools
import sys
from typing import Any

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


class Flag:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.is_off = True
        self.is_read = False


class Layers(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.assigned: ByIdentity[Site | None] = ByIdentity()  # where each layer was registered with a module
        self._containers: ByIdentity[dict[str, Site]] = ByIdentity()  # by module, its plain lists and dicts
        self._hidden: dict[Site, tuple[str, list[Tensor]]] = {}
        self._late: list[tuple[Site, Any, list[Tensor], bool]] = []
        self._flags: ByIdentity[Flag] = ByIdentity()
        self._ignored: dict[Site, tuple[Flag, bool]] = {}  # the flags in spite of which a gradient came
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
            assign(module, name, value)

        def note(_module: nn.Module, _name: str, child: Any) -> None:
            if child is not None and child not in self.assigned:
                self.assigned[child] = None

        internals.nn.Module.__setattr__ = assign_watched
        nn.modules.module.register_module_module_registration_hook(note)
        nn.modules.module.register_module_parameter_registration_hook(note)
        for owner, names in ((nn.Module, _FLAGS), (nn.Parameter, _MISSPELT)):
            for name in names:
                setattr(owner, name, self._attribute(name))

    def _attribute(self, name: str) -> property:
        """It behaves as a plain attribute, and tells whether the program reads it."""

        def read(holder: Any) -> Any:
            if name not in vars(holder):
                raise AttributeError(f"{type(holder).__name__!r} object has no attribute {name!r}")
            if flag := self._flags.get(holder):
                flag.is_read = True
            return vars(holder)[name]

        def write(holder: Any, value: Any) -> None:
            vars(holder)[name] = value
            self._on_flag(holder, value)

        return property(read, write, lambda holder: vars(holder).pop(name))

    @own_work
    def _on_flag(self, holder: Any, value: Any) -> None:
        flag = self._flags.get(holder)
        if value is False and not (flag and flag.is_read):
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
                self._ignored[flag.site] = (flag, isinstance(holder, nn.Module))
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
        for site, (flag, of_module) in self._ignored.items():
            if not flag.is_read:
                choices = choice("frozen", "false-freeze", site)
                context.faults.report("false-freeze", {"assignment": site}, choices, of_module=of_module)
