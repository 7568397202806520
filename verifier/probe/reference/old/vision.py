"""The old ways of torchvision's data sets and transforms."""

from __future__ import annotations

import copy
import functools
import sys
from typing import Any

from .excuses import Excuses


def restore(excuses: Excuses) -> None:
    vision = sys.modules["torchvision"]
    _spare_channels(excuses, vision.transforms.Normalize)
    for part in ("train", "test"):
        for old, new in ((f"{part}_data", "data"), (f"{part}_labels", "targets")):
            setattr(vision.datasets.CIFAR10, old, _alias(excuses, old, new))


def _alias(excuses: Excuses, old: str, new: str) -> property:
    """A program that sets the old name before it reads it keeps something of its own there."""
    was_read = f"_read_{old}"

    def read(dataset: Any) -> Any:
        if old in vars(dataset):
            return vars(dataset)[old]
        if not excuses.is_read() or not excuses.removed(f".{old}"):
            raise AttributeError(f"{type(dataset).__name__!r} object has no attribute {old!r}")
        vars(dataset)[was_read] = True
        return getattr(dataset, new)

    def write(dataset: Any, value: Any) -> None:
        vars(dataset)[new if was_read in vars(dataset) and excuses.removed(f".{old}") else old] = value

    return property(read, write)


def _spare_channels(excuses: Excuses, cls: Any) -> None:
    """It paired the channels with the means, and left out the rest. The fault lies where the means are given."""
    construct, forward = cls.__init__, cls.forward

    @functools.wraps(construct)
    def note(transform: Any, *args: Any, **kwargs: Any) -> None:
        construct(transform, *args, **kwargs)
        frame = excuses.caller()
        transform._made_at = frame and (frame.f_code.co_filename, frame.f_lineno)

    @functools.wraps(forward)
    def normalize(transform: Any, tensor: Any) -> Any:
        is_grey = getattr(tensor, "shape", ())[-3:-2] == (1,) and getattr(transform, "_made_at", None)
        for name in ("mean", "std") if is_grey else ():
            if isinstance(given := getattr(transform, name), (list, tuple)) and len(given) > 1:
                excuses.defined("Normalize", *transform._made_at)
                transform = copy.copy(transform)
                setattr(transform, name, given[:1])
        return forward(transform, tensor)

    cls.__init__, cls.forward = note, normalize
