"""Makes the probe's wrappers and references pass where torch or Python expects the real thing."""

from __future__ import annotations

import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..failures import optional
from .private import internals
from .tensors import OwnReference


def replace_method(name: str, wrapper: Callable[..., Any]) -> None:
    """Pickle finds a function by its names."""
    wrapper.__module__, wrapper.__qualname__ = "torch", f"Tensor.{name}"
    setattr(torch.Tensor, name, wrapper)


def disguise_wrappers() -> None:
    """Call it once they are all in place."""
    with optional("TorchScript that calls backward, grad or save"):
        if hasattr(torch.jit, "script"):
            register = sys.modules["torch.jit._builtins"]._register_builtin
            for function in (torch.autograd.backward, torch.autograd.grad, torch.save):
                register(function, f"aten::{function.__name__}")
    with optional("swapping tensors"):
        _ = internals.utils.weakref  # `swap_tensors` refuses a tensor that has a weak reference
        internals.utils.weakref = types.SimpleNamespace(
            **{
                **vars(weakref),
                "getweakrefs": lambda t: [r for r in weakref.getweakrefs(t) if type(r) is not OwnReference],
            }
        )
