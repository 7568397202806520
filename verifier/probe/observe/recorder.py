"""Records losses, parameters and gradients where they are consumed, and stops the program after enough steps."""

from __future__ import annotations

import collections
import contextlib
import datetime
import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from ..config import STOP_MARKER, Config
from ..log import Log
from ..sites import Site, Sites
from .names import find_named, tensors_of
from .passes import Pass
from .sketch import WHOLE, digest, sketch
from .tensors import ByIdentity, gradient_of, leaves_under, unseen

PASSES_IN_A_STEP = 50  # allowed for gradient accumulation and line searches before a loop counts as never stepping
BARRIER_SECONDS = 30
MOST_VARIABLES = 1000


class Recorder:
    def __init__(self, config: Config, log: Log, sites: Sites) -> None:
        self._config = config
        self._log = log
        self._sites = sites
        self._numbers: ByIdentity[int] = ByIdentity()
        self._count = 0
        self._kept: list[Tensor] = []  # for their final values, which the end of a function would take away
        self._modules: dict[int, tuple[str, nn.Module]] = {}
        self._steps: ByIdentity[int] = ByIdentity()
        self._passes: collections.Counter[Site] = collections.Counter()
        self._backwards = 0
        self._read: set[int] = set()  # since the last backward
        self._stepped = False
        self._announced = 0
        self.has_optimizer = False

    def before_pass(self, request: Pass) -> None:
        self._passes[request.site] += 1
        counts_as_step = request.accumulates and not self.has_optimizer
        if self._passes[request.site] > self._config.steps * (1 if counts_as_step else PASSES_IN_A_STEP):
            self._stop()

    def after_backward(self, request: Pass) -> None:
        with unseen():
            leaves = [leaf for leaf in leaves_under(request.roots) if gradient_of(leaf) is not None]
            self._register(leaves)
            self._backwards += 1
            self._read.clear()
            self._write(
                "backward",
                place=request.site.stack[:1],
                losses=[sketch(root, self._log) for root in request.roots],
                losses_comparable=request.losses_comparable,
                reached=[self._numbers.get(leaf) for leaf in leaves],
                gradients=None if self._stepped else self._sketches((leaf, gradient_of(leaf)) for leaf in leaves),
                values=None if self._stepped else self._sketches((leaf, leaf) for leaf in leaves),
            )

    def after_grad(self, request: Pass, gradients: Sequence[Tensor | None]) -> None:
        with unseen():
            self._register([tensor for tensor in request.inputs if tensor.is_leaf])  # the program may update them
            sketches = [sketch(gradient, self._log) for gradient in gradients]
            self._write("grad", place=request.site.stack[:1], gradients=sketches)

    def before_step(self, optimizer: Any) -> None:
        taken = self._steps.get(optimizer) or 0
        if taken >= self._config.steps:
            self._stop()
        self._steps[optimizer] = taken + 1
        self._stepped = True

    def consume(self, optimizer: Any) -> None:
        scale = getattr(optimizer, "grad_scale", None)  # a fused optimizer unscales for itself
        with unseen():
            parameters = parameters_of(optimizer)
            self._register(parameters)
            pairs = ((parameter, gradient_of(parameter)) for parameter in parameters)
            if scale is not None:
                pairs = ((parameter, grad if grad is None else grad / scale) for parameter, grad in pairs)
            self._write("consume", step=self._steps.get(optimizer), gradients=self._sketches(pairs))

    def after_step(self, optimizer: Any) -> None:
        with unseen():
            parameters = parameters_of(optimizer)
            self._register(parameters)
            self._write("step", step=self._steps.get(optimizer), values=self._sketches((p, p) for p in parameters))

    def on_read(self, tensor: Tensor, gradient: Tensor | None) -> None:
        with unseen():
            if self._backwards and tensor.requires_grad and self._numbers.get(tensor) not in self._read:
                self._register([tensor])
                self._read.add(self._numbers.get(tensor) or 0)
                self._write("read", gradients=self._sketches([(tensor, gradient)]))

    def finish(self, *, whole: bool = True) -> None:
        """Records the state that the program ends in."""
        if self._announced != os.getpid():
            return
        with unseen():
            leaves = [tensor for tensor, _ in self._numbers.items() if tensor.is_leaf]
            buffers = {
                name: {
                    "statistic": isinstance(owner, nn.modules.batchnorm._NormBase),
                    "value": sketch(buffer, self._log),
                }
                for root, module in self._modules.values()
                for name, buffer, owner in tensors_of(root, module, "_buffers")
            }
            variables = itertools.islice(find_named([vars(sys.modules["__main__"])]), MOST_VARIABLES if whole else 0)
            self._write(
                "end",
                values=self._sketches((leaf, leaf) for leaf in leaves),
                gradients=None if self._stepped else self._sketches((leaf, gradient_of(leaf)) for leaf in leaves),
                buffers=buffers,
                variables={name: sketch(value, self._log) for name, value in variables if isinstance(value, Tensor)},
            )

    def _stop(self) -> NoReturn:
        self.finish(whole=False)
        self._log.write("stopped")
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            with contextlib.suppress(RuntimeError):  # so that no rank leaves while another still receives from it
                torch.distributed.barrier(async_op=True).wait(datetime.timedelta(seconds=BARRIER_SECONDS))
        open(os.path.join(self._config.output, STOP_MARKER), "w").close()
        for stream in (sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(OSError, ValueError):
                if stream is not None:
                    stream.flush()
        os._exit(0)

    def _write(self, event: str, **fields: Any) -> None:
        if self._announced != os.getpid():
            self._announced = os.getpid()
            self._log.write("rank", rank=_rank())
        self._log.write(event, **fields)

    def _sketches(self, pairs: Iterable[tuple[Tensor, Tensor | None]]) -> list[tuple[int | None, Any]]:
        return [(self._numbers.get(owner), sketch(tensor, self._log)) for owner, tensor in pairs]

    def _register(self, tensors: Sequence[Tensor]) -> None:
        """Gives each new tensor a number, and logs what is needed to find its twin in another version."""
        new = {id(tensor): tensor for tensor in tensors if tensor not in self._numbers}
        if not new:
            return
        names = self._find_names()
        for tensor in new.values():
            self._count += 1
            self._numbers[tensor] = self._count
            is_parameter = isinstance(tensor, nn.Parameter)
            if tensor.is_leaf and (is_parameter or tensor.numel() <= WHOLE):
                self._kept.append(tensor)
            self._log.write(
                "tensor",
                number=self._count,
                name=names.get(id(tensor)),
                shape=list(tensor.shape),
                digest=digest(tensor),
                parameter=is_parameter,
            )

    def _find_names(self) -> dict[int, str]:
        frames = list(self._sites.frames())[::-1]
        found = list(find_named([*(frame.f_globals for frame in frames), *(frame.f_locals for frame in frames)]))
        names: dict[int, str] = {}
        for root, module in found:
            if isinstance(module, nn.Module):
                self._modules.setdefault(id(module), (root, module))
                for name, parameter, _ in tensors_of(root, module, "_parameters"):
                    names.setdefault(id(parameter), name)
        for name, value in found:
            names.setdefault(id(value), name)
        return names


def parameters_of(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _rank() -> list[int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return [torch.distributed.get_rank()]
    process = sys.modules["multiprocessing"].current_process()
    return list(process._identity)
