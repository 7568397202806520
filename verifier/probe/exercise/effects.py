"""What a unit does beside returning numbers, which its driver's loss does not see."""

from __future__ import annotations

import atexit
import sys
import zlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ..log import Log
from ..observe.modes import unobserved
from ..observe.names import find_values, modules_of
from ..observe.tensors import is_accumulator, nodes_under, tensors_in


class Effects:
    def __init__(self, driver: dict[str, Any], module: ModuleType, log: Log) -> None:
        """A test that was written by hand may have no `build` and no `inputs`."""
        self._module = module
        self._log = log
        self._given: list[list[tuple[Tensor, Tensor]]] = []  # for each call: a tensor, and its first value
        self._owner: Any = None
        self._fields: dict[str, Any] = {}  # of the owner, as it was built
        self._result: Any = None
        for name, watch in (("build", self._note_unit), ("inputs", self._note_inputs)):
            if callable(make := driver.get(name)):
                driver[name] = lambda make=make, watch=watch: watch(make())
        self._score = driver.get("score")
        self._depth = 0
        driver.update({"score": self._note_result} if callable(self._score) else {})
        atexit.register(self._report)  # before the recorder's, which was registered earlier

    def _note_unit(self, unit: Any) -> Any:
        self._owner = getattr(unit, "__self__", unit)
        self._fields = dict(getattr(self._owner, "__dict__", {}))
        return unit

    def _note_inputs(self, made: Any) -> Any:
        with unobserved():
            self._given.append([(tensor, tensor.detach().clone()) for tensor in tensors_in(made)])
        return made

    def _note_result(self, value: Any) -> Any:
        self._result = self._result if self._depth else value
        self._depth += 1
        try:
            return self._score(value)  # type: ignore[misc]
        finally:
            self._depth -= 1

    def _report(self) -> None:
        with unobserved():
            written = {i for pairs in self._given for i, (now, old) in enumerate(pairs) if not torch.equal(now, old)}
            graphs = {name: _leaves_below(value) for name, value in self._state() if isinstance(value, Tensor)}
        vars(sys.modules["__main__"]).update(self._left_behind())  # where the recorder looks for variables
        unread = sorted({type(part).__name__ for part in _parts(self._result) if _is_unreadable(part)})
        self._log.write("effects", written=sorted(written), graphs=graphs, unread=unread)

    def _left_behind(self) -> Iterator[tuple[str, Any]]:
        """A constructor's own tensors and a file's may be uninitialised, and the recorder has those of a module."""
        yield from self._assigned() if not isinstance(self._owner, nn.Module) else ()
        yield from ((name, value) for name, value in vars(self._module).items() if type(value) in (list, dict))
        others = [part for part in _parts(self._result) if not isinstance(part, (Tensor, nn.Module))]
        yield "result", [part for part in others if hasattr(part, "__dict__")]
        texts = "".join(part for part in others if isinstance(part, str))
        yield "the checksum of its text", list(zlib.crc32(texts.encode(errors="replace")).to_bytes(4, "big"))

    def _assigned(self) -> Iterator[tuple[str, Any]]:
        for name, value in getattr(self._owner, "__dict__", {}).items():
            if value is not self._fields.get(name) or type(value) in (list, dict):
                yield f"self.{name}", value

    def _state(self) -> Iterator[tuple[str, Any]]:
        if not isinstance(self._owner, nn.Module):
            return find_values([dict(self._assigned())])
        layers = (pair for pair in modules_of("self", self._owner) if not type(pair[1]).__module__.startswith("torch."))
        fields = ((path, key, value) for path, layer in layers for key, value in vars(layer).items())
        return find_values([{f"{path}.{key}": value for path, key, value in fields if key != "_modules"}])


def _leaves_below(tensor: Tensor) -> int:
    return sum(map(is_accumulator, nodes_under([tensor.grad_fn])))


def _parts(value: Any, depth: int = 4) -> Iterator[Any]:
    if depth and isinstance(value, (dict, list, tuple)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _parts(part, depth - 1)
    else:
        yield value


def _is_unreadable(value: Any) -> bool:
    """What it holds shows only once it is called or consumed."""
    return not isinstance(value, (nn.Module, type)) and (callable(value) or isinstance(value, Iterator))
