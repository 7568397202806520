"""The private names of torch that the whole probe needs, each tried once. One that fails gets a weaker stand-in."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from ..failures import optional

internals: Any = torch  # for private names and for patching


def _tried(name: str, feature: str, trial: Callable[[Any], object], stand_in: Any) -> Any:
    with optional(feature):
        found = functools.reduce(getattr, name.split("."), torch)
        trial(found)
        return found
    return stand_in


def _enter(manager: Any) -> None:
    with manager():
        pass


def _call(function: Any) -> None:
    function()


unobserved = _tried("_C.DisableTorchFunction", "hiding the probe from tensor subclasses", _enter, None)
uncast = _tried("_C._DisableAutocast", "recording under autocast at full precision", _enter, contextlib.nullcontext)
graph_task = _tried("_C._current_graph_task_id", "telling a backward within a backward", _call, lambda: -1)
is_transformed = _tried("_C._are_functorch_transforms_active", "passing over torch.func", _call, lambda: False)
has_storage = _tried(
    "_C._has_storage", "passing over tensors without storage", lambda f: f(torch.empty(0)), lambda _: True
)


def try_graph_names() -> None:
    """Raises if the reference run cannot follow views and writes. The lesser names are only missed."""
    leaf = torch.ones(1, requires_grad=True)
    if leaf.view(1)._base is not leaf or leaf._version != 0:
        raise RuntimeError("Tensor._base or Tensor._version has another meaning")
    with optional("finding a second backward"):
        if not any(name.startswith("_raw_saved_") for name in dir((leaf * leaf).grad_fn)):
            raise AttributeError("a node has no _raw_saved_ attribute")
    with optional("telling a write in a module's forward"):
        _ = internals.nn.Module._call_impl
