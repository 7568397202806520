"""Routes to the reference run what a function mode does not see."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..failures import optional
from ..isolation.imports import Importer
from ..observe import modes
from ..observe.disguise import replace_method
from ..observe.modes import unobserved
from ..observe.private import internals, is_transformed
from ..observe.tensors import tensors_in
from .faults import ONE_THREAD
from .run import Reference

ASYNC = "ASYNC"  # `async=` no longer compiles, so the reference run's source spells it thus, at the same columns
_CHECKPOINT_GENERATORS = ("_checkpoint_without_reentrant_generator_impl", "_checkpoint_without_reentrant_generator")


def patch_torch(reference: Reference, importer: Importer) -> None:
    with optional("the leniencies inside a custom Function"), modes.outside():
        _route_custom_functions(reference)
    with optional("snapshots of saved tensors"):
        _hook_saved_tensors(reference)
    with optional("following Variable()"):
        _route_variable(reference)
    _watch_threads(reference)
    _accept_removed_keywords(reference)
    _watch_modules(reference)
    importer.when_imported("torch.utils.checkpoint", _keep_activations)


def _hook_saved_tensors(reference: Reference) -> None:
    memory, hooks = reference.memory, internals._C._autograd
    graph = internals.autograd.graph
    construct, disable = graph.saved_tensors_hooks.__init__, graph.disable_saved_tensors_hooks
    enter, leave = graph.saved_tensors_hooks.__enter__, graph.saved_tensors_hooks.__exit__
    push, pop = hooks._push_saved_tensors_default_hooks, hooks._pop_saved_tensors_default_hooks
    push(memory.pack, memory.unpack)
    state = {"ours on top": True, "theirs": 0}

    def construct_around_ours(self: Any, pack_hook: Any, unpack_hook: Any) -> None:
        """Only the innermost hooks apply, so the program's own would hide ours."""

        def pack(tensor: Tensor) -> Any:
            with unobserved():
                return memory.pack(tensor), pack_hook(tensor.detach().clone())

        def unpack(pair: Any) -> Any:
            memory.unpack(pair[0])
            return unpack_hook(pair[1])

        construct(self, pack, unpack)

    def enter_counted(self: Any) -> Any:
        state["theirs"] += 1
        return enter(self)

    def leave_counted(self: Any, *details: Any) -> Any:
        state["theirs"] -= 1
        return leave(self, *details)

    @contextlib.contextmanager
    def disable_ours_first(message: str) -> Iterator[None]:
        """`torch.func` refuses to run under any hooks."""
        lifted = state["ours on top"] and not state["theirs"]
        if lifted:
            state["ours on top"] = False
            pop()
        try:
            with disable(message):
                yield
        finally:
            if lifted:
                state["ours on top"] = True
                push(memory.pack, memory.unpack)

    graph.saved_tensors_hooks.__init__ = construct_around_ours
    graph.saved_tensors_hooks.__enter__ = enter_counted
    graph.saved_tensors_hooks.__exit__ = leave_counted
    graph.disable_saved_tensors_hooks = disable_ours_first


def _keep_activations() -> None:
    """Checkpointing changes no number, but its recomputation would run outside the leniencies."""

    def no_checkpoint(*_args: Any, **_kwargs: Any) -> Iterator[None]:
        yield

    with optional("the leniencies inside a checkpoint"):
        module = vars(sys.modules["torch.utils.checkpoint"])
        names = [name for name in _CHECKPOINT_GENERATORS if inspect.isgeneratorfunction(module.get(name))]
        if not names:
            raise AttributeError(f"torch.utils.checkpoint has no {_CHECKPOINT_GENERATORS[0]}")
        module.update(dict.fromkeys(names, no_checkpoint))


def _route_custom_functions(reference: Reference) -> None:
    method = vars(torch.autograd.Function)["apply"]  # a class method, which from torch 2.14 on is a built-in one

    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        return method.__get__(None, cls)(*args, **kwargs)

    trial = type("Trial", (torch.autograd.Function,), {"forward": staticmethod(lambda _, x: x.clone())})
    _ = apply(trial, torch.ones(1, requires_grad=True)).grad_fn._forward_cls

    def apply_inside(cls: type, *args: Any, **kwargs: Any) -> Any:
        with modes.inside():
            return apply(cls, *args, **kwargs)

    def routed(cls: type, *args: Any, **kwargs: Any) -> Any:
        if is_transformed() or not modes.is_active(reference):
            return apply(cls, *args, **kwargs)
        with modes.outside():
            return reference.handle("apply", functools.partial(apply_inside, cls), args, kwargs)

    internals.autograd.Function.apply = classmethod(routed)


def _route_variable(reference: Reference) -> None:
    metaclass = type(torch.autograd.Variable)

    def call(cls: type, *args: Any, **kwargs: Any) -> Any:
        make = functools.partial(type.__call__, cls)
        with unobserved():
            return reference.cuts.variable(make, reference.sites.here("Variable"), *args, **kwargs)

    setattr(metaclass, "__call__", call)  # noqa: B010  (a type checker refuses the assignment)


def _watch_threads(reference: Reference) -> None:
    """Modes and hooks belong to one thread, so a graph that another builds is made without the leniencies."""
    start = threading.Thread.start

    class Witness(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            with unobserved():
                if torch.is_grad_enabled() and any(t.requires_grad and not t.is_leaf for t in tensors_in(result)):
                    reason = "a forward pass runs in a thread of its own, where the leniencies do not reach"
                    reference.faults.mark_unreliable(reason, reference.sites.here(), ONE_THREAD)
            return result

    @functools.wraps(start)
    def start_watched(thread: threading.Thread) -> None:
        run = thread.run

        def run_watched() -> None:
            del vars(thread)["run"]
            with Witness():
                run()

        vars(thread)["run"] = run_watched
        start(thread)

    setattr(threading.Thread, "start", start_watched)  # noqa: B010  (a type checker refuses the assignment)


def _accept_removed_keywords(reference: Reference) -> None:
    def accepting(method: Callable[..., Any], old: str, new: str, spelling: str) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            if old in kwargs:
                kwargs[new] = kwargs.pop(old)
                reference.faults.report("removed-spelling", {"use": reference.sites.here()}, spelling=spelling)
            return method(*args, **kwargs)

        return call

    internals.Tensor.backward = accepting(Tensor.backward, "retain_variables", "retain_graph", "retain_variables")
    for name in ("cuda", "copy_", "to", "type"):
        replace_method(name, accepting(getattr(Tensor, name), ASYNC, "non_blocking", "async"))


def _watch_modules(reference: Reference) -> None:
    construct, assign = torch.nn.Module.__init__, torch.nn.Module.__setattr__

    @functools.wraps(construct)
    def construct_noted(self: Any, *args: Any, **kwargs: Any) -> None:
        reference.memory.constructed[self] = reference.sites.here()
        construct(self, *args, **kwargs)

    @functools.wraps(assign)
    def assign_noted(self: Any, name: str, value: Any) -> None:
        if type(value) is Tensor and not is_transformed():
            reference.on_attribute(value)
        assign(self, name, value)

    internals.nn.Module.__init__ = construct_noted
    internals.nn.Module.__setattr__ = assign_noted
