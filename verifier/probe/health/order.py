"""Follows each optimizer's gradients from one step to the next: how they are added to, clipped and cleared."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..failures import own_work
from ..observe.passes import Pass
from ..observe.private import internals
from ..observe.state import parameters_of
from ..observe.tensors import gradient_of, unseen
from ..sites import Site
from .check import Check, Context, choice, key_of, size_of

_CLIPPERS = {"clip_grad_norm_": "max_norm", "clip_grad_value_": "clip_value"}
NO_LIMIT = 1e6  # a larger one only measures the norm


class Window:
    """What happens to an optimizer's gradients on the way to one step."""

    def __init__(self) -> None:
        self.passes: list[Site] = []  # whose gradients they hold
        self.wiped: list[tuple[Site, Site]] = []  # a pass that was thrown away, and by which clearing
        self.clearing: Site | None = None  # since the latest pass
        self.carried: Site | None = None  # the pass that added to those of the last step
        self.is_clipped = False
        self.idle_clip: tuple[Site, str] | None = None  # with what it was asked to do
        self.scaled_clip: Site | None = None
        self.is_read = False  # the program may have taken them for itself


class Ledger:
    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self.now = Window()
        self.last = Window()
        self.last_step: Site | None = None
        self.used = 0.0  # the size of the gradients that the last step left
        self.owes_clearing = False
        self.steps: set[Site] = set()

    def holds(self, tensors: list[Tensor]) -> bool:
        return not set(map(id, tensors)).isdisjoint(map(id, parameters_of(self.optimizer)))

    def size(self) -> float:
        return sum(size_of(gradient_of(parameter)) for parameter in parameters_of(self.optimizer))


class Order(Check):
    def __init__(self, context: Context, on_hopeless_scale: Callable[[], None]) -> None:
        super().__init__(context)
        self._ledgers: dict[int, Ledger] = {}
        self._clippers = {name: getattr(torch.nn.utils, name) for name in _CLIPPERS}
        self._scaler: Any = None  # whose scale is on the gradients
        self._unscaled: set[int] = set()
        self._knows_scale = False  # the program has asked for it
        self._on_hopeless_scale = on_hopeless_scale

    def _all(self) -> list[Ledger]:
        for key, (optimizer, _) in self.context.optimizers.items():
            if key not in self._ledgers:
                self._ledgers[key] = Ledger(optimizer)
        return list(self._ledgers.values())

    def before_pass(self, request: Pass, nodes: list[Any], leaves: list[Tensor]) -> None:
        for ledger in self._all() if request.accumulates else ():
            if not ledger.holds(leaves):
                continue
            now, size = ledger.now, ledger.size()
            is_stale = size == ledger.used != 0
            step = ledger.last_step
            if is_stale and step and (ledger.owes_clearing or self.context.excuses("uncleared-gradient", step)):
                for parameter in parameters_of(ledger.optimizer):
                    parameter.grad = None
            elif is_stale:
                now.carried = request.site
            elif size == 0:
                now.wiped += [(site, now.clearing) for site in now.passes if now.clearing]
                now.passes, now.carried, now.is_clipped = [], None, False
            now.passes.append(request.site)
            ledger.used, ledger.owes_clearing, now.clearing = 0.0, False, None

    def after_pass(self, request: Pass, leaves: list[Tensor]) -> None:
        for ledger in () if self.context.was_finite else self._all():
            ledger.now.passes = []  # they are rightly thrown away

    def on_read(self) -> None:
        for ledger in self._ledgers.values():
            ledger.now.is_read |= bool(ledger.now.passes)

    def before_update(self, optimizer: Any, site: Site) -> None:
        ledger = next(ledger for ledger in self._all() if ledger.optimizer is optimizer)
        now, report = ledger.now, self.context.faults.report
        if action := self.context.plan.get(key_of("idle-clip", site)):
            name, numbers, positions = json.loads(action)
            parameters = parameters_of(optimizer)
            self._clippers[name]([parameters[at] for at in positions if at < len(parameters)], *numbers)
            now.is_clipped = True
        size = ledger.size()
        if now.carried and size and site in ledger.steps:  # one step after a loop may well add to the last
            choices = choice("cleared", "uncleared-gradient", site)
            report("uncleared-gradient", {"step": site, "backward": now.carried}, choices)
        if not now.is_read and now.passes:
            again = [pair for pair in now.wiped if pair[0] is now.passes[-1] and pair in ledger.last.wiped]
            for backward, clearing in [(now.passes[-1], now.clearing)] if now.clearing and not size else again[:1]:
                places = {"clearing": clearing, "step": site, "backward": backward}
                report("wiped-gradient", dict(places), choice("accumulated", "wiped-gradient", clearing))
        if now.idle_clip and not now.is_clipped and size:
            self._report_idle(*now.idle_clip, site)
        if now.scaled_clip:
            choices = choice("unscaled", "scaled-clip", now.scaled_clip)
            report("scaled-clip", {"clip": now.scaled_clip, "step": site}, choices)
        ledger.last, ledger.last_step, ledger.now, ledger.used = now, site, Window(), size
        ledger.steps.add(site)
        for other in self._all():
            other.now.passes = []  # they may have been for this step

    def after_step(self, optimizer: Any) -> None:
        if ledger := self._ledgers.get(id(optimizer)):
            ledger.used = ledger.size()

    def _report_idle(self, clip: Site, request: str, step: Site) -> None:
        choices = choice("clipped", "idle-clip", step, request)
        self.context.faults.report("idle-clip", {"clip": clip, "step": step}, choices)

    def install(self) -> None:
        for owner in (internals.optim.Optimizer, internals.nn.Module):
            owner.zero_grad = self._watched_clearing(owner.zero_grad)
        for name, clip in self._clippers.items():
            watched = self._watched_clip(name, clip)
            setattr(torch.nn.utils, name, watched)
            setattr(sys.modules[clip.__module__], name, watched)
            setattr(torch.nn.utils.clip_grad, name, watched)
        for name in ("scale", "unscale_", "get_scale", "update"):
            setattr(torch.amp.GradScaler, name, self._watched_scaler(name, getattr(torch.amp.GradScaler, name)))

    def _watched_clearing(self, clear: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(clear)
        def zero_grad(*args: Any, **kwargs: Any) -> Any:
            site = self.context.sites.here("zero_grad")
            waiting = [ledger for ledger in self._ledgers.values() if ledger.now.passes]
            is_excused = bool(waiting) and self.context.excuses("wiped-gradient", site)
            for ledger in waiting:
                ledger.owes_clearing, ledger.now.clearing = is_excused, None if is_excused else site
            return None if is_excused else clear(*args, **kwargs)

        return zero_grad

    def _watched_clip(self, name: str, clip: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(clip)
        def watched(parameters: Any, *args: Any, **kwargs: Any) -> Any:
            given = [parameters] if isinstance(parameters, Tensor) else list(parameters)
            numbers = [*args[:2], *(kwargs[key] for key in (_CLIPPERS[name], "norm_type") if key in kwargs)]
            self._before_clip(name, given, numbers)
            result = clip(given, *args, **kwargs)
            self._after_clip()
            return result

        return watched

    @own_work
    def _before_clip(self, name: str, given: list[Tensor], numbers: list[Any]) -> None:
        if not numbers or not all(isinstance(number, (int, float)) for number in numbers) or numbers[0] >= NO_LIMIT:
            return
        site = self.context.sites.here(name)
        with unseen():
            ledgers = [ledger for ledger in self._all() if ledger.holds(given)]
            fresh = [ledger for ledger in ledgers if ledger.size() not in (0, ledger.used)]
            for ledger in fresh:
                ledger.now.is_clipped = True
                if self._scaler is None or self._knows_scale or id(ledger.optimizer) in self._unscaled:
                    continue
                if self.context.excuses("scaled-clip", site):
                    self._scaler.unscale_(ledger.optimizer)
                else:
                    ledger.now.scaled_clip = site
            for ledger in () if fresh else ledgers:
                if ledger.now.passes:  # its gradients are zero by nature
                    continue
                clipped = set(map(id, given))
                positions = [at for at, p in enumerate(parameters_of(ledger.optimizer)) if id(p) in clipped]
                ledger.now.idle_clip = (site, json.dumps([name, numbers, positions]))
                if ledger.last_step and not ledger.last.is_clipped and ledger.size():
                    self._report_idle(*ledger.now.idle_clip, ledger.last_step)

    @own_work
    def _after_clip(self) -> None:
        with unseen():
            for ledger in self._ledgers.values():
                ledger.used = ledger.used and (ledger.size() if ledger.now.idle_clip else ledger.used)

    def _watched_scaler(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        get_scale = torch.amp.GradScaler.get_scale

        @functools.wraps(method)
        def watched(scaler: Any, *args: Any, **kwargs: Any) -> Any:
            result = method(scaler, *args, **kwargs)
            if name == "get_scale":
                self._knows_scale = True
            elif name == "unscale_":
                self._unscaled.add(id(args[0] if args else kwargs["optimizer"]))
            elif name == "scale":
                self._scaler = scaler if scaler.is_enabled() else None
            else:
                if scaler.is_enabled() and get_scale(scaler) < 1:  # no overflow can explain the skipped steps any more
                    self._on_hopeless_scale()
                self._scaler, self._unscaled, self._knows_scale = None, set(), False
            return result

        return watched
