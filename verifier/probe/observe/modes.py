"""The probe's function modes: on for the program's code, and off for the probe's own and for the engine."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from . import private
from .private import internals

_installed: list[Any] = []


def install(mode: Any) -> None:
    """The mode that is installed last sees a call first. Raises, and changes nothing, if torch's stack has changed."""
    _swap([*_swap([]), mode])
    _installed.append(mode)


def outside() -> contextlib.AbstractContextManager[None]:
    return _arranged([]) if _installed else contextlib.nullcontext()


def inside() -> contextlib.AbstractContextManager[None]:
    return _arranged(_installed) if _installed else contextlib.nullcontext()


def without(kind: type) -> contextlib.AbstractContextManager[None]:
    return _arranged([mode for mode in _installed if not isinstance(mode, kind)])


unobserved = private.unobserved or outside  # neither a mode nor a tensor subclass sees what is done in there


def is_active(mode: Any) -> bool:
    stack = _swap([])
    _swap(stack)
    return any(other is mode for other in stack)


@contextlib.contextmanager
def _arranged(ours: list[Any]) -> Iterator[None]:
    before = _swap([])
    _swap([mode for mode in before if mode not in _installed] + ours)
    try:
        yield
    finally:
        _swap(before)


def _swap(stack: list[Any]) -> list[Any]:
    push, pop = internals._C._push_on_torch_function_stack, internals._C._pop_torch_function_stack
    old = [pop() for _ in range(internals._C._len_torch_function_stack())]
    for mode in stack:
        push(mode)
    return old[::-1]
