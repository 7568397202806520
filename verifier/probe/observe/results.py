"""Records the numbers that the project's code takes out of torch, since all its results pass that way."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from ..failures import own_work
from ..log import Log
from ..sites import Sites
from .disguise import replace_method
from .private import internals, is_transformed
from .sketch import sketch
from .state import State
from .tensors import unseen

MOST_RESULTS = 300  # for each line of the program
DEEPEST = 4  # of the containers that are saved
_EXPORTS = ("item", "tolist", "numpy", "__array__", "__float__", "__int__", "__format__", "__repr__")


class Results:
    def __init__(self, state: State, log: Log, sites: Sites) -> None:
        self._state = state
        self._log = log
        self._sites = sites
        self._counts: collections.Counter[tuple[str, int]] = collections.Counter()

    def install(self) -> None:
        for name in _EXPORTS:
            replace_method(name, self._recording(getattr(Tensor, name)))
        internals.save = internals.serialization.save = self._recording(torch.save, " saves")

    def _recording(self, export: Callable[..., Any], key: str = "") -> Callable[..., Any]:
        @functools.wraps(export)
        def exported(*args: Any, **kwargs: Any) -> Any:
            result = export(*args, **kwargs)
            caller = sys._getframe(1)
            if args and self._sites.path_of(caller.f_code.co_filename):
                self._record(caller, key, args[0])
            return result

        return exported

    @own_work
    def _record(self, caller: FrameType, prefix: str, value: Any) -> None:
        place = (self._sites.path_of(caller.f_code.co_filename) or "", caller.f_lineno)
        if self._counts[place] >= MOST_RESULTS or is_transformed():
            return
        with unseen():
            for key, tensor in _tensors_in(prefix, value, DEEPEST):
                self._counts[place] += 1
                comparable = self._state.is_comparable(tensor)
                self._log.write("result", place=place, key=key, value=sketch(tensor if comparable else None, self._log))


def _tensors_in(key: str, value: Any, depth: int) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        if not nn.parameter.is_lazy(value):
            yield key, value
    elif isinstance(value, (int, float)) and abs(value) < 1e300:
        yield key, torch.tensor(float(value), dtype=torch.float64, device="cpu")
    elif isinstance(value, nn.Module):
        yield from _tensors_in(key, dict(nn.Module.named_parameters(value)), 1)
    elif depth and isinstance(value, (dict, list, tuple)):
        items = value.items() if isinstance(value, dict) else enumerate(value[:MOST_RESULTS])
        for name, item in (pair for pair in items if pair[0] != "param_groups"):  # settings are compared by tensor
            yield from _tensors_in(f"{key}[{name!r}]", item, depth - 1)
