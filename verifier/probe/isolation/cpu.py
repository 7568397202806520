"""Runs code that hard-codes CUDA on a machine without it. `is_available()` stays false, except in a guard."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..observe import modes
from ..observe.modes import unobserved
from ..observe.private import internals
from ..observe.tensors import ByIdentity, storage_of, tensors_in
from ..sites import Sites
from .cuda_guards import guard_lines

_TENSOR_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_IGNORED = ("set_device", "synchronize", "empty_cache", "init", "reset_peak_memory_stats", "ipc_collect")
_ZERO = ("current_device", "memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")


def pretend_cuda(sites: Sites) -> None:
    modes.install(_Device())
    internals.cuda.is_available = _in_guards(torch.cuda.is_available, True, sites)
    internals.cuda.device_count = _in_guards(torch.cuda.device_count, 1, sites)
    internals.Tensor.cuda = cuda
    internals.Tensor.pin_memory = lambda tensor, *_, **__: tensor
    for name in _TENSOR_TYPES:
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    for name in _IGNORED:
        setattr(torch.cuda, name, lambda *_, **__: None)
    for name in _ZERO:
        setattr(torch.cuda, name, lambda *_, **__: 0)
    internals.cuda.get_device_name = lambda *_, **__: "CPU"
    internals.cuda.device = _NoDevice
    internals.cuda.Event = _Event
    internals.set_default_tensor_type = _on_cpu(torch.set_default_tensor_type)
    internals.set_default_device = _on_cpu(torch.set_default_device)
    internals.load = _loading_to_cpu(torch.load)
    if torch.distributed.is_available():
        _use_gloo()


def _in_guards(ask: Callable[[], Any], answer: Any, sites: Sites) -> Callable[[], Any]:
    """A program that can choose the CPU is left to do so, and so is torch."""

    @functools.wraps(ask)
    def answered() -> Any:
        caller = sys._getframe(1)
        filename = caller.f_code.co_filename
        return answer if sites.path_of(filename) and caller.f_lineno in guard_lines(filename) else ask()

    return answered


def cuda(tensor: Tensor, *_args: Any, **_kwargs: Any) -> Tensor:
    """The parser of `to` would start CUDA for a real device, so the mode is asked directly."""
    in_mode = torch.overrides.has_torch_function((tensor,))
    return torch.overrides.handle_torch_function(_transfer, (tensor,), tensor) if in_mode else _transfer(tensor)


_on_device: ByIdentity[bool] = ByIdentity()  # storages that the program believes to be on the GPU


def _transfer(tensor: Tensor) -> Tensor:
    """A real transfer copies. Returning the same tensor would invent an alias."""
    moved = tensor if _is_on_device(tensor) else tensor.clone()
    _mark(moved)
    return moved


_transfer.__name__ = "cuda"


def _is_on_device(tensor: Tensor) -> bool:
    with unobserved():
        return storage_of(tensor) in _on_device


def _mark(result: Any) -> None:
    with unobserved():
        for storage in map(storage_of, tensors_in(result)):
            if storage is not None:
                _on_device[storage] = True


class _Device(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        asked = _is_cuda(kwargs.get("device"), numbers=True)
        if asked:
            kwargs["device"] = "cpu"
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if name in ("to", "_parse_to", "type"):
            asked = asked or any(_is_cuda(value, numbers=True) for value in args)
            args = [_to_cpu(value, numbers=True) for value in args]
        result = func(*args, **kwargs)
        if name == "cpu":
            return result.clone() if _is_on_device(result) else result
        if asked and args and result is args[0]:
            return _transfer(result)
        if asked or (tensors_in(result) and any(map(_is_on_device, tensors_in(list(args))))):
            _mark(result)
        return result


def _is_cuda(value: Any, *, numbers: bool = False) -> bool:
    if isinstance(value, str):
        return value.startswith(("cuda", "torch.cuda."))
    return value.type == "cuda" if isinstance(value, torch.device) else numbers and type(value) is int


def _to_cpu(value: Any, *, numbers: bool = False) -> Any:
    if not _is_cuda(value, numbers=numbers):
        return value
    return value.replace(".cuda", "") if isinstance(value, str) and value.startswith("torch.") else "cpu"


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(function)(lambda value: function(_to_cpu(value)))


def _loading_to_cpu(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_to_cpu(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        return load(f, "cpu", *args, **kwargs)

    return load_to_cpu


def _use_gloo() -> None:
    join = torch.distributed.init_process_group
    wrapper = internals.nn.parallel.DistributedDataParallel
    construct = wrapper.__init__

    @functools.wraps(join)
    def join_with_gloo(backend: Any = None, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("device_id", None)
        return join("gloo", *args, **kwargs)

    @functools.wraps(construct)
    def construct_without_devices(
        self: Any, module: Any, device_ids: Any = None, output_device: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        construct(self, module, None, None, *args, **kwargs)

    internals.distributed.init_process_group = join_with_gloo
    wrapper.__init__ = construct_without_devices


class _NoDevice(contextlib.nullcontext):  # type: ignore[type-arg]
    idx = 0


class _Event:
    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self._time = 0.0

    def record(self, *_args: Any) -> None:
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        """Work on the CPU is done when its call returns."""

    def elapsed_time(self, end: _Event) -> float:
        return (end._time - self._time) * 1000
