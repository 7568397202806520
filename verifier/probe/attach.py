"""Connects the recorder, and the reference run if this is one, to torch."""

from __future__ import annotations

import atexit
import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .config import Config
from .failures import optional
from .health.monitor import Health
from .isolation.cpu import pretend_cuda
from .isolation.files import FileGuard
from .isolation.imports import Importer
from .log import Log
from .observe import modes, private
from .observe.alignment import Jitter, key_draws
from .observe.disguise import disguise_wrappers
from .observe.kernels import ask_for_repeatable_kernels, note_precision, run_compiled_code_eagerly
from .observe.passes import Pass
from .observe.private import internals, is_transformed
from .observe.recorder import Recorder
from .observe.results import Results
from .reference.old import restore_old_torch
from .reference.patches import patch_torch
from .reference.run import Reference
from .sites import Sites

_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)


def attach_to_torch(
    config: Config, log: Log, sites: Sites, guard: FileGuard | None, importer: Importer, seed: int
) -> None:
    torch.manual_seed(seed)
    if guard:
        _guard_native_writers(guard)
    run_compiled_code_eagerly()
    ask_for_repeatable_kernels()
    recorder = Recorder(config, log, sites)
    pretending = config.cpu and not torch.cuda.is_available()
    if pretending:
        with optional("--cpu"):
            pretend_cuda(sites)
    if config.variation.unobserved:
        sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(lambda own, *_: recorder.before_step(own))
        return
    note_precision(log)
    recorder.registry.watch_modules()
    recorder.state.watch_schedulers()
    Results(recorder.state, log, sites).install()
    jitter = Jitter() if config.variation.jitter else None
    reference = _start_reference(config, log, sites, importer) if config.reference else None
    health = Health(config.plan, reference, recorder.registry) if reference else None
    if reference and health:
        recorder.state.is_comparable = reference.stale.is_fresh
        reference.observer, recorder.before_finish = health, health.finish
    if pretending or reference:
        with optional("the leniencies inside a custom backward"):
            _enter_modes_in_custom_backward(reference)
    if config.variation.keyed_draws:
        with optional("aligning random draws"):
            key_draws(config.variation.unshared_lines, sites, log)
    _watch_passes(recorder, reference, health, sites)
    _watch_optimizers(recorder, reference, health, jitter)
    _watch_reads(recorder, reference, health)
    disguise_wrappers()
    atexit.register(recorder.finish)


def _start_reference(config: Config, log: Log, sites: Sites, importer: Importer) -> Reference | None:
    reference = None
    with optional("every leniency of the reference run"):
        private.try_graph_names()
        modes.install(mode := Reference(config.plan, log, sites))
        reference = mode
    if reference:
        patch_torch(reference, importer)
        restore_old_torch(reference, config.plan, importer)
    return reference


def _watch_passes(recorder: Recorder, reference: Reference | None, health: Health | None, sites: Sites) -> None:
    running = threading.local()

    def watched(function: Callable[..., Any]) -> Callable[..., Any]:
        names = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def watch(*args: Any, **kwargs: Any) -> Any:
            # A checkpoint runs a backward within a backward, and a subclass sends the call here a second time.
            nested = getattr(running, "now", False) or private.graph_task() != -1
            if nested or is_transformed() or len(args) > len(names):
                with modes.outside():
                    return function(*args, **kwargs)
            running.now = True
            try:
                # A device's own thread would have neither the tracer nor the hooks of this one.
                with modes.outside(), torch.autograd.set_multithreading_enabled(False):
                    request = Pass(function, {**dict(zip(names, args)), **kwargs}, sites.here(function.__name__))
                    recorder.before_pass(request)
                    with health.during(request) if health else contextlib.nullcontext():
                        result = reference.differentiate(request) if reference else request.run()
                    if request.accumulates:
                        recorder.after_backward(request)
                    else:
                        recorder.after_grad(request, list(result.values() if isinstance(result, dict) else result))
                    return result
            finally:
                running.now = False

        return watch

    internals.autograd.backward = watched(torch.autograd.backward)
    internals.autograd.grad = watched(torch.autograd.grad)


def _watch_optimizers(
    recorder: Recorder, reference: Reference | None, health: Health | None, jitter: Jitter | None
) -> None:
    optimizers = sys.modules["torch.optim.optimizer"]
    add_param_group = optimizers.Optimizer.add_param_group

    @functools.wraps(add_param_group)
    def add_watched_group(optimizer: Any, group: Any) -> Any:
        recorder.state.optimizers[id(optimizer)] = optimizer
        if reference and isinstance(group, dict):
            reference.adopt(group)
        result = add_param_group(optimizer, group)
        if health:
            health.on_optimizer(optimizer)
        if jitter:
            jitter.move(optimizer.param_groups[-1]["params"])
        return result

    def consume(optimizer: Any) -> None:
        if health:
            health.before_update(optimizer)
        recorder.consume(optimizer)

    def before(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder.before_step(optimizer)
        if reference:
            reference.memory.stepping = True
        if health:
            health.before_step(optimizer)
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            consume(optimizer)
            return None

        def watched_closure(*closure_args: Any, **closure_kwargs: Any) -> Any:
            with reference.in_closure() if reference else contextlib.nullcontext():
                loss = closure(*closure_args, **closure_kwargs)
            consume(optimizer)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": watched_closure}
        return (args[0], watched_closure, *args[2:]), kwargs

    def after(optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if reference:
            reference.memory.stepping = False
        if health:
            health.after_step(optimizer)
        recorder.after_step(optimizer)

    optimizers.Optimizer.add_param_group = add_watched_group
    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)


def _watch_reads(recorder: Recorder, reference: Reference | None, health: Health | None) -> None:
    stored = internals.Tensor.grad

    def read(tensor: Tensor) -> Any:
        gradient = stored.__get__(tensor)
        if not sys._getframe(1).f_code.co_filename.startswith(_LIBRARIES) and not is_transformed():
            recorder.on_read(tensor, gradient)
            if reference:
                reference.on_read(tensor, gradient)
            if health:
                health.on_read()
        return gradient

    internals.Tensor.grad = _Gradient(read, stored.__set__, stored.__delete__)


class _Gradient(property):
    __name__ = "grad"  # tensor subclasses ask which attribute is being read


def _enter_modes_in_custom_backward(reference: Reference | None) -> None:
    node_type = internals.autograd.function.BackwardCFunction
    apply = node_type.apply

    def apply_inside(node: Any, *gradients: Any) -> Any:
        with (
            reference.memory.lending(gradients) if reference else contextlib.nullcontext(gradients) as own,
            modes.inside(),
        ):
            return apply(node, *own)

    node_type.apply = apply_inside


def _guard_native_writers(guard: FileGuard) -> None:
    def guarded(function: Callable[..., Any], position: int) -> Callable[..., Any]:
        @functools.wraps(function)
        def write(*args: Any, **kwargs: Any) -> Any:
            if len(args) > position:
                args = (*args[:position], guard.before_native_write(args[position]), *args[position + 1 :])
            elif "f" in kwargs:
                kwargs["f"] = guard.before_native_write(kwargs["f"])
            return function(*args, **kwargs)

        return write

    internals.save = internals.serialization.save = guarded(torch.save, 1)
    with optional("keeping TorchScript's `save` off linked files"):
        for script in (internals._C.ScriptModule, internals._C.ScriptFunction):
            script.save = guarded(script.save, 1)
