"""The probe's function modes: on for the program's code, and off for the probe's own and for the engine."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .tensors import internals

_installed: list[Any] = []


def install(mode: Any) -> None:
    """The mode that is installed last sees a call first."""
    _installed.append(mode)
    internals._C._push_on_torch_function_stack(mode)


def outside() -> contextlib.AbstractContextManager[None]:
    return _arranged([])


def inside() -> contextlib.AbstractContextManager[None]:
    return _arranged(_installed)


def is_active(mode: Any) -> bool:
    return any(other is mode for other in internals.overrides._get_current_function_mode_stack())


@contextlib.contextmanager
def _arranged(ours: list[Any]) -> Iterator[None]:
    before = _swap([])
    _swap([mode for mode in before if mode not in _installed] + ours)
    try:
        yield
    finally:
        _swap(before)


def _swap(stack: list[Any]) -> list[Any]:
    old = [internals._C._pop_torch_function_stack() for _ in range(internals._C._len_torch_function_stack())]
    for mode in stack:
        internals._C._push_on_torch_function_stack(mode)
    return old[::-1]
