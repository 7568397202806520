"""Takes away the differences between two runs that say nothing about the change: the order of draws, and drift."""

from __future__ import annotations

import collections
import linecache
import os
import random
import shutil
import sys
import zlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..config import Config
from ..failures import own_work
from ..log import Log
from ..sites import Sites
from .tensors import ByIdentity, unseen

KEPT_BYTES = 8 * 2**30  # of gradients, for each process; and no more than a quarter of the free disk
_load, _save = torch.load, torch.save  # from before they are watched


def generator_digest() -> int:
    """Changes with every draw from the global generators."""
    states = [torch.get_rng_state(), *_device_states()]
    digest = zlib.crc32(b"".join(bytes(state.tolist()) for state in states))
    numpy = sys.modules.get("numpy.random")
    others = [random.getstate()[1][-2:], *([numpy.get_state()[1][0].item(), numpy.get_state()[2]] if numpy else [])]
    return zlib.crc32(repr(others).encode(), digest)


def has_drawn() -> bool:
    fresh = torch.Generator().manual_seed(torch.initial_seed())
    return bool(_device_states()) or not torch.equal(fresh.get_state(), torch.get_rng_state())


def _device_states() -> list[Tensor]:
    return [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]


def key_draws(unshared_lines: Iterable[str], sites: Sites, log: Log) -> None:
    """Seeds each draw by its operation, its shape, its line's text, and how many such draws came before it.

    Two versions that draw the same in another order then get the same numbers, and two that draw from other
    distributions still do not. The counts are filed under the generator's seed, so that restoring its state, as a
    checkpoint does, restores them too.
    """
    from torch.utils._python_dispatch import TorchDispatchMode

    unshared, seeded = set(unshared_lines), torch.Tag.nondeterministic_seeded
    histories: dict[int, tuple[int, collections.Counter[str]]] = {}

    latest = [-1]

    def reseed(func: Any, args: Any) -> None:
        shapes = [list(a.shape) if isinstance(a, Tensor) else a for a in args if isinstance(a, (Tensor, list, tuple))]
        frame = next(iter(sites.frames()), None)
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip() if frame else ""
        shape = [shape for shape in shapes[:1] if all(type(size) is int for size in shape)]
        key = f"{func} {shape} {'' if line in unshared else line}"
        last = torch.default_generator.initial_seed()
        if last != latest[0]:
            log.write("reseeded")
        base, counts = histories.get(last) or (last, collections.Counter())
        counts = counts + collections.Counter([key])
        seed = _hashed(base, key, counts[key]) | _hashed(base, sorted(counts.items())) << 32
        histories[seed], latest[0] = (base, counts), seed
        torch.default_generator.manual_seed(seed)  # its Mersenne Twister takes the low 32 bits alone
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.manual_seed_all(seed % 2**32)

    class KeyedDraws(TorchDispatchMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if seeded in func.tags and kwargs.get("generator") is None and _draws(func, args, kwargs):
                reseed(func, args)
            return func(*args, **kwargs)

    KeyedDraws().__enter__()  # type: ignore[no-untyped-call]


def _hashed(*parts: object) -> int:
    return random.Random(repr(parts)).getrandbits(31)


def _draws(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Attention counts as random even without dropout."""
    given = {**dict(zip((argument.name for argument in func._schema.arguments), args)), **kwargs}
    return "attention" not in str(func) or bool(given.get("dropout_p"))


class Pins:
    """One run keeps its gradients, and another takes them for its own. Each step then starts from the same weights."""

    def __init__(self, config: Config) -> None:
        self._source = config.variation.follows
        self._target = config.output if config.variation.repeats else ""
        self._twins = dict(config.variation.twins)
        self._counts: collections.Counter[int] = collections.Counter()
        self._room = min(KEPT_BYTES, shutil.disk_usage(config.output).free // 4)

    def exchange(self, rank: list[int], gradients: Iterable[tuple[int, Tensor | None]]) -> None:
        """Call it `unseen`, once the gradients have been recorded."""
        if not (self._source or self._target):
            return
        process = zlib.crc32(repr([rank, os.path.basename(sys.argv[0])]).encode())
        for number, gradient in gradients:
            self._counts[number] += 1
            if gradient is None or type(gradient) is not Tensor or gradient.layout is not torch.strided:
                continue
            name = f"{process}-{self._twins.get(number) if self._source else number}-{self._counts[number]}.gradient"
            if self._source and os.path.exists(path := os.path.join(self._source, name)):
                kept = _load(path, map_location="cpu", weights_only=True)
                if kept.shape == gradient.shape:
                    gradient.data.copy_(kept)
            elif self._target:
                self._room -= gradient.numel() * gradient.element_size()
                if self._room > 0:
                    _save(gradient.detach().clone(), os.path.join(self._target, name))


class Jitter:
    """Moves each weight by one rounding step, to show how much of a gradient is rounding noise."""

    def __init__(self) -> None:
        self._generator = torch.Generator().manual_seed(0)
        self._moved: ByIdentity[bool] = ByIdentity()
        nn.modules.module.register_module_forward_pre_hook(self._before_forward)

    @own_work
    def move(self, weights: Iterable[Tensor]) -> None:
        with unseen():
            for weight in weights:
                if weight.is_floating_point() and weight.layout is torch.strided and not nn.parameter.is_lazy(weight):
                    signs = torch.empty(weight.shape, device="cpu").random_(2, generator=self._generator) * 2 - 1
                    weight.data.add_(weight.data * signs.to(weight) * torch.finfo(weight.dtype).eps)

    def _before_forward(self, module: nn.Module, _inputs: Any) -> None:
        if module not in self._moved:  # again, since loading a checkpoint may have undone it
            self._moved[module] = True
            self.move(nn.Module.parameters(module, recurse=False))
