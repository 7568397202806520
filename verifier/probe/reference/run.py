"""Passes every call into torch, and every backward pass, through the leniencies."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from ..failures import own_work, report_own
from ..log import Log
from ..observe.modes import unobserved
from ..observe.passes import Pass, in_gradcheck
from ..observe.private import is_transformed
from ..observe.tensors import leaves_under, map_tensors, tensors_in
from ..sites import Sites, stack
from . import operations
from .call import Call
from .cuts import Cuts
from .dtypes import Dtypes
from .faults import ONE_THREAD, Faults
from .leaves import Leaves
from .lifetimes import Lifetimes
from .memory import Memory
from .replay import Entry, Tape
from .stale import StaleValues
from .taint import Flow
from .views import Views


class Observer(Protocol):
    """It sees each call last before it runs, and last after it."""

    def before_call(self, call: Call) -> None: ...
    def after_call(self, call: Call, result: Any) -> None: ...
    def recover(self, call: Call) -> Callable[[], None] | None: ...


class Reference(TorchFunctionMode):
    observer: Observer | None = None

    def __init__(self, plan: dict[str, str], log: Log, sites: Sites) -> None:
        super().__init__()
        self.sites = sites
        self.faults = faults = Faults(log)
        self.memory = memory = Memory(sites, faults)
        self._flow = flow = Flow()
        self.cuts = Cuts(plan, flow, faults)
        self._views = Views(plan, memory, faults)
        self._leaves = Leaves(plan, sites, memory, self._views, flow, faults)
        self._dtypes = Dtypes(plan, flow, faults)
        self._lifetimes = Lifetimes(memory, flow, faults)
        self._tape = Tape(memory, faults) if {"replay", "redraw"} & set(plan.values()) else None
        self.stale = StaleValues(plan, self._lifetimes, self._tape, faults)
        self._thread = threading.get_ident()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = _name_of(func)
        if name is None or is_transformed() or (name in operations.PERTURBING and _called_by_gradcheck()):
            return func(*args, **(kwargs or {}))
        return self.handle(name, func, args, kwargs or {})

    def handle(self, name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        call = Call(function, args, kwargs, self.sites.here(name))
        if any(map(is_lazy, call.inputs)):  # it has no values yet
            return function(*args, **kwargs)
        outer, self.memory.call = self.memory.call, call
        try:
            return self._handle(call)
        except Exception as error:
            if error is call.error:
                raise
            # Arguments that torch refuses may trip a leniency first, and then the error is the program's after all.
            own = error
        finally:
            self.memory.call = outer
        result = call.result if call.has_run else function(*args, **kwargs)
        report_own(own)
        return result

    def _handle(self, call: Call) -> Any:
        with unobserved():
            for leniency in (self._leaves, self.stale, self._views, self._dtypes, self.cuts):
                if call.inputs:
                    leniency.before(call)
            if self.observer:
                self.observer.before_call(call)
        result, entry = self._run_leniently(call)
        with unobserved():
            return result if result is NotImplemented else self._after(call, result, entry)

    def _run_leniently(self, call: Call) -> tuple[Any, Entry | None]:
        """Error texts vary between releases, so a leniency is tried, and counts only if the call then succeeds."""
        report = None
        while True:
            with unobserved():
                entry = self._tape.before(call) if self._tape else None
                if call.targets:
                    self.memory.before_write(call)
            try:
                result = call.run()
            except Exception as error:
                call.error = call.error or error
                with unobserved():
                    may_recover = not report and isinstance(error, (RuntimeError, IndexError, TypeError))
                    if may_recover and (self._leaves.recover(call) or (report := self._recover(call))):
                        continue
                raise call.error from None
            if report:
                with unobserved():
                    report()
            return result, entry

    def _recover(self, call: Call) -> Callable[[], None] | None:
        return self._dtypes.recover(call) or (self.observer.recover(call) if self.observer else None)

    def _after(self, call: Call, result: Any, entry: Entry | None) -> Any:
        for leniency in (self._views, self._leaves, self.cuts):
            result = leniency.after(call, result)
        outputs = call.outputs(result)
        self.memory.after(call, result)
        self._lifetimes.after(call, outputs)
        self._flow.after(call, outputs)
        self.stale.after(call, outputs)
        self._dtypes.after(call, result)
        if self._tape and entry:
            self._tape.after(call, entry, outputs)
        if self.observer:
            self.observer.after_call(call, result)
        return result

    def differentiate(self, request: Pass) -> Any:
        try:
            return self._differentiate(request)
        except Exception as error:
            if error is not request.error:
                report_own(error)
            raise

    def _differentiate(self, request: Pass) -> Any:
        if threading.get_ident() != self._thread:
            self.faults.mark_unreliable(
                "it trains in a thread of its own, where the leniencies do not reach", request.site, ONE_THREAD
            )
        if "retain_variables" in request.arguments:
            request.arguments["retain_graph"] = request.arguments.pop("retain_variables")
            self.faults.report("removed-spelling", {"use": request.site}, spelling="retain_variables")
        self.cuts.before_pass(request)
        self.stale.before_pass(request)
        graphless = [root for root in request.roots if not root.requires_grad]
        if graphless and self.cuts.blame(request, graphless):
            self.faults.mark_unreliable("its loss has no graph", request.site)
            return None if request.accumulates else tuple(map(torch.zeros_like, request.inputs))
        lenient = not request.accumulates and not request.arguments.get("allow_unused")
        lenient = lenient and not request.arguments.get("materialize_grads") and not in_gradcheck()
        if lenient:
            request.arguments["allow_unused"] = True
        result = self._lifetimes.run(request)
        if lenient and isinstance(result, tuple) and any(gradient is None for gradient in result):
            result = self._fill_unused(request, result)
        result = self._views.after_pass(request.site, result)
        self._flow.feed(leaves_under(request.inputs or request.roots))
        self.cuts.after_pass(request, tensors_in(result))
        self._leaves.after_pass()
        self._flow.report_all()
        if self._tape:
            self._tape.forget()
        return result

    def _fill_unused(self, request: Pass, gradients: tuple[Tensor | None, ...]) -> tuple[Tensor, ...]:
        if not self.cuts.blame(request, request.roots):
            self.faults.report("unused-input", {"grad": request.site})
        self.faults.mark_unreliable(
            "it asks for the gradient of an input that the output does not depend on", request.site
        )
        return tuple(torch.zeros_like(x) if grad is None else grad for x, grad in zip(request.inputs, gradients))

    @own_work
    def adopt(self, group: dict[str, Any]) -> None:
        given = group.get("params")
        if given is None or isinstance(given, set):
            return
        with unobserved():
            group["params"] = map_tensors(self._leaves.adopt, [given] if isinstance(given, Tensor) else list(given))
            for parameter in tensors_in(group["params"]):
                self._flow.owned[parameter] = True
            self._flow.use_as_leaves(tensors_in(group["params"]))

    @own_work
    def on_attribute(self, tensor: Tensor) -> None:
        with unobserved():
            self._leaves.on_attribute(tensor)

    @own_work
    def on_read(self, tensor: Tensor, gradient: Tensor | None) -> None:
        with unobserved():
            if self._lifetimes.passes:
                self._leaves.on_read(tensor)
            self.cuts.on_read(tensor, gradient)

    @contextlib.contextmanager
    def in_closure(self) -> Iterator[None]:
        self.memory.stepping = False
        try:
            yield
        finally:
            self.memory.stepping = True


def _called_by_gradcheck() -> bool:
    """It moves its inputs and puts them back, which is no step."""
    modules = (str(frame.f_globals.get("__name__")) for frame in stack())
    return next(name for name in modules if not name.startswith("_gradmend_probe")) == "torch.autograd.gradcheck"


def _name_of(function: Any) -> str | None:
    """None for the calls that neither make nor change a tensor. An attribute's setter is named like `data=`."""
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__", "__delete__"):
        name = getattr(function.__self__, "__name__", "") + ("" if name == "__get__" else "=")
        return name if name in operations.TENSOR_ATTRIBUTES else None
    return None if name in operations.UNINTERESTING else name
