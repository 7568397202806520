"""Numbers the program's tensors, and logs what is needed to find each again in another version."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from ..config import Variation
from ..log import Log
from ..sites import Sites
from .names import find_named, modules_of
from .private import internals
from .sketch import WHOLE, digest, sketch
from .tensors import ByIdentity

Pairs = Iterable[tuple[Tensor, Any]]  # a registered tensor, and a value of its shape or None


class Registry:
    def __init__(self, variation: Variation, log: Log, sites: Sites) -> None:
        self._log = log
        self._sites = sites
        self._splits = {tuple(shape): list(rows) for shape, rows in variation.splits}
        self._numbers: ByIdentity[list[int]] = ByIdentity()  # several, for a fused tensor that is recorded in parts
        self._counter = itertools.count(1)
        self._kept: list[Tensor] = []  # for their final values, which the end of a function would take away
        self._owners: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self.modules: dict[int, tuple[str, nn.Module]] = {}  # those that a variable holds, with its name

    def watch_modules(self) -> None:
        """Finds the modules that no optimizer owns and no nearby variable holds, such as a callback's average."""
        restore = internals.nn.Module.__setstate__

        def note(module: nn.Module, *_: Any) -> None:
            self._owners[id(module)] = module

        def restore_noted(module: nn.Module, state: Any) -> None:
            restore(module, state)
            note(module)

        nn.modules.module.register_module_parameter_registration_hook(note)
        internals.nn.Module.__setstate__ = restore_noted

    def numbers_of(self, tensor: Tensor) -> list[int]:
        return self._numbers.get(tensor) or []

    def leaves(self) -> list[Tensor]:
        return [tensor for tensor, _ in self._numbers.items() if tensor.is_leaf]

    def parts(self, pairs: Pairs) -> Iterator[tuple[int, Tensor | None]]:
        for owner, value in pairs:
            numbers = self.numbers_of(owner)
            if value is None or len(numbers) == 1:
                yield from ((number, value) for number in numbers)
            elif numbers:
                yield from zip(numbers, value.detach().split(self._splits[tuple(owner.shape)]))

    def sketches(self, pairs: Pairs) -> list[tuple[int, Any]]:
        return [(number, sketch(value, self._log)) for number, value in self.parts(pairs)]

    def register_parameters(self) -> None:
        """Those of every module, and those that only a variable holds."""
        owned = [p for module in list(self._owners.values()) for p in nn.Module.parameters(module, recurse=False)]
        self.register([*owned, *(value for _, value in self._find() if isinstance(value, nn.Parameter))])

    def register(self, tensors: Sequence[Tensor]) -> None:
        new = {
            id(tensor): tensor for tensor in tensors if tensor not in self._numbers and not nn.parameter.is_lazy(tensor)
        }
        if not new:
            return
        names = self._find_names()
        for tensor in new.values():
            is_parameter = isinstance(tensor, nn.Parameter)
            if tensor.is_leaf and (is_parameter or tensor.numel() <= WHOLE):
                self._kept.append(tensor)
            rows = self._splits.get(tuple(tensor.shape)) if is_parameter else None
            self._numbers[tensor] = [next(self._counter) for _ in rows or [0]]
            name = names.get(id(tensor))
            for index, (number, part) in enumerate(self.parts([(tensor, tensor)])):
                assert part is not None
                label = f"{name} (part {index + 1})" if name and rows else name
                fields = {"shape": list(part.shape), "digest": digest(part), "parameter": is_parameter}
                self._log.write("tensor", number=number, name=label, **fields)

    def _find(self) -> list[tuple[str, Tensor | nn.Module]]:
        frames = list(self._sites.frames())[::-1]
        return list(find_named([*(frame.f_globals for frame in frames), *(frame.f_locals for frame in frames)]))

    def _find_names(self) -> dict[int, str]:
        found = self._find()
        names: dict[int, str] = {}
        for root, module in found:
            if isinstance(module, nn.Module):
                self.modules.setdefault(id(module), (root, module))
                for path, owner in modules_of(root, module):
                    for name, parameter in nn.Module.named_parameters(owner, path, recurse=False):
                        names.setdefault(id(parameter), name)
        for name, value in found:
            names.setdefault(id(value), name)
        return names
