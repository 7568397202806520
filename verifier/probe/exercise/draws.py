"""Builds large models quickly. Most of that time goes into drawing weights, whose values no trial needs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..observe.modes import unobserved

MOST_DRAWN = 32_749  # for one tensor; a prime, so that its rows differ


@contextlib.contextmanager
def drawing_fewer() -> Iterator[None]:
    """A large tensor that is filled at random repeats its first numbers."""
    fills = {name: getattr(Tensor, name) for name in ("uniform_", "normal_")}
    for name, fill in fills.items():
        setattr(Tensor, name, _repeating(fill))
    try:
        yield
    finally:
        for name, fill in fills.items():
            setattr(Tensor, name, fill)


def _repeating(fill: Any) -> Any:
    @functools.wraps(fill)
    def repeating(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        with unobserved():
            is_large = type(tensor) in (Tensor, nn.Parameter) and tensor.numel() > 2 * MOST_DRAWN
            is_plain = is_large and tensor.is_contiguous() and not (tensor.requires_grad and torch.is_grad_enabled())
            parts = torch.split(tensor.detach().view(-1), MOST_DRAWN) if is_plain else ()
        if not parts:
            return fill(tensor, *args, **kwargs)
        fill(parts[0], *args, **kwargs)
        with unobserved():
            for part in parts[1:]:
                part.copy_(parts[0][: len(part)])
        return tensor

    return repeating
