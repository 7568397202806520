"""What takes the place of a package that is not installed, and the record of where numbers may depend on one."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

used: set[str] = set()  # the packages that had a say in what was computed
_PROGRESS_BARS = ("tqdm", "rich")


class StandIn:
    def __init__(self, name: str, wrapped: Any = ()) -> None:
        vars(self).update(_name=name, _wrapped=wrapped)

    def __repr__(self) -> str:
        return f"<stand-in for {self._name}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return StandIn(f"{self._name}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else None
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        if len(args) == 1 and not kwargs and inspect.isclass(first):
            return first  # a registry's decorator
        if len(args) == 1 and not kwargs and inspect.isfunction(first):
            return self._decorated(first)
        if self._package in _PROGRESS_BARS:
            return StandIn(self._name, range(*args) if self._name.endswith("trange") else first or ())
        if not tensors:
            return StandIn(self._name)  # which counts once it is used
        if not (_is_discarded(sys._getframe(1)) and all(tensor.numel() == 1 for tensor in tensors)):  # as in logging
            self._note()
        return tensors[0].clone(memory_format=torch.contiguous_format)  # fresh, so that it invents no fault

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        first = next(base for base in bases if isinstance(base, StandIn))
        has_module = any(inspect.isclass(base) and issubclass(base, nn.Module) for base in bases)
        if self is not first or has_module:
            return (type("Base", (), {"_missing": self._name}),)
        return (type("Base", (_Base,), {"_missing": self._name}),)

    def __iter__(self) -> Iterator[Any]:
        self._note()
        return iter(tuple(self._wrapped))

    def __bool__(self) -> bool:
        self._note()
        return False

    def __eq__(self, other: object) -> bool:
        self._note()
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __getitem__(self, _: Any) -> StandIn:
        return StandIn(self._name)

    def __or__(self, _: Any) -> Any:
        return Any  # in an annotation

    __ror__ = __or__

    def __enter__(self) -> StandIn:
        self._note()
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __instancecheck__(self, _: object) -> bool:
        return False

    @property
    def _package(self) -> str:
        return str(self._name).partition(".")[0]

    def _note(self) -> None:
        if self._package not in _PROGRESS_BARS:
            used.add(self._package)

    def _decorated(self, function: Any) -> Any:
        @functools.wraps(function)
        def noted(*args: Any, **kwargs: Any) -> Any:
            self._note()
            return function(*args, **kwargs)

        return noted


class _Base(nn.Module):
    """A base class that is missing is taken for a framework's module."""

    _missing = ""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        super().__init__()
        used.add(self._missing.partition(".")[0])

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or sys._getframe(1).f_globals.get("__name__", "").startswith(("torch", "_gradm")):
                raise
            return StandIn(f"{self._missing}.{name}")


def missing_bases(kind: type) -> set[str]:
    return {vars(base)["_missing"].partition(".")[0] for base in kind.__mro__ if vars(base).get("_missing")}


def _is_discarded(caller: FrameType) -> bool:
    following = (one for one in dis.get_instructions(caller.f_code) if one.offset > caller.f_lasti)
    return next((one.opname for one in following if one.opname != "CALL"), "") == "POP_TOP"
