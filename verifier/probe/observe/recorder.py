"""Records losses, parameters and gradients where they are consumed, and stops the program after enough steps."""

from __future__ import annotations

import collections
import contextlib
import datetime
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from ..config import STOP_MARKER, Config
from ..failures import own_work
from ..log import Log
from ..sites import Site, Sites, stack
from .alignment import Pins, generator_digest, has_drawn
from .passes import Pass, in_gradcheck
from .registry import Registry
from .sketch import sketch
from .state import State, mark_differentiated, parameters_of
from .tensors import ByIdentity, gradient_of, leaves_under, unseen
from .written import WrittenFiles

PASSES_IN_A_STEP = 50  # allowed for gradient accumulation and line searches before a loop counts as never stepping
BARRIER_SECONDS = 30


class Recorder:
    def __init__(self, config: Config, log: Log, sites: Sites) -> None:
        self._config = config
        self._log = log
        self.registry = Registry(config.variation, log, sites)
        self.state = State(self.registry, log, sites)
        self._pins = Pins(config)
        self._written = WrittenFiles(config.root, log, sites)
        self._steps: ByIdentity[int] = ByIdentity()
        self._stepped: ByIdentity[bool] = ByIdentity()
        self._passes: collections.Counter[Site] = collections.Counter()
        self._backwards = 0
        self._read: set[int] = set()  # since the last backward
        self._has_stepped = False
        self._announced = 0
        self._first_process = os.getpid()
        self.before_finish: Callable[[], None] = lambda: None

    @own_work
    def before_pass(self, request: Pass) -> None:
        if not self._passes:
            with unseen():
                self.registry.register([leaf for leaf in leaves_under(request.roots) if isinstance(leaf, nn.Parameter)])
                self.registry.register_parameters()
        self._passes[request.site] += 1
        counts_as_step = request.accumulates and not self.state.optimizers
        if self._passes[request.site] > self._config.steps * (1 if counts_as_step else PASSES_IN_A_STEP):
            self._stop_unless_testing()
        self.state.hold_frames()
        with unseen():
            mark_differentiated(request.roots)

    @own_work
    def after_backward(self, request: Pass) -> None:
        with unseen():
            leaves = [leaf for leaf in leaves_under(request.roots) if gradient_of(leaf) is not None]
            gradients = [(leaf, gradient_of(leaf)) for leaf in leaves]
            self.registry.register(leaves)
            self._backwards += 1
            self._read.clear()
            # One test's optimizer does not consume the gradients of the next test.
            wanted = not self._has_stepped or _is_testing()
            self._write(
                "backward",
                place=request.site.stack[:1],
                losses=[sketch(root, self._log) for root in request.roots],
                losses_comparable=request.losses_comparable,
                reached=[number for leaf in leaves for number in self.registry.numbers_of(leaf)],
                gradients=self.registry.sketches(gradients) if wanted else None,
                values=self.registry.sketches((leaf, leaf) for leaf in leaves) if wanted else None,
                draws=generator_digest(),
                testing=_is_testing(),
            )
            if not self.state.optimizers:
                self._pins.exchange(_rank(), self.registry.parts(gradients))

    @own_work
    def after_grad(self, request: Pass, gradients: Sequence[Tensor | None]) -> None:
        with unseen():
            self.registry.register([tensor for tensor in request.inputs if tensor.is_leaf])  # it may update them
            sketches = [sketch(gradient, self._log) for gradient in gradients]
            self._write("grad", place=request.site.stack[:1], gradients=sketches, draws=generator_digest())

    @own_work
    def before_step(self, optimizer: Any) -> None:
        taken = self._steps.get(optimizer) or 0
        if taken >= self._config.steps:
            self._stop_unless_testing()
        self._steps[optimizer] = taken + 1
        self.state.optimizers[id(optimizer)] = optimizer
        self._has_stepped = True

    @own_work
    def consume(self, optimizer: Any) -> None:
        scale = getattr(optimizer, "grad_scale", None)  # a fused optimizer unscales for itself
        with unseen():
            parameters = parameters_of(optimizer)
            self.registry.register(parameters)
            pairs = [(parameter, gradient_of(parameter)) for parameter in parameters]
            unscaled = ((p, grad if grad is None or scale is None else grad / scale) for p, grad in pairs)
            sketches = self.registry.sketches(unscaled)
            self._write("consume", step=self._steps.get(optimizer), gradients=sketches, draws=generator_digest())
            self._pins.exchange(_rank(), self.registry.parts(pairs))

    @own_work
    def after_step(self, optimizer: Any) -> None:
        with unseen():
            parameters = parameters_of(optimizer)
            self.registry.register(parameters)
            for parameter in parameters:
                self._stepped[parameter] = True
            values = self.registry.sketches((parameter, parameter) for parameter in parameters)
            self._write("step", step=self._steps.get(optimizer), values=values)

    @own_work
    def on_read(self, tensor: Tensor, gradient: Tensor | None) -> None:
        with unseen():
            if self._backwards and tensor.requires_grad and self._read.isdisjoint(self.registry.numbers_of(tensor)):
                self.registry.register([tensor])
                self._read.update(self.registry.numbers_of(tensor))
                self._write("read", gradients=self.registry.sketches([(tensor, gradient)]))

    @own_work
    def finish(self) -> None:
        """Records the state that the program ends in."""
        if os.getpid() not in (self._announced, self._first_process):
            return
        self.before_finish()
        self._written.record()
        with unseen():
            self.registry.register_parameters()
            optimizers = self.state.of_optimizers(self._stepped.__contains__)
            leaves = self.registry.leaves()
            gradients = ((leaf, gradient_of(leaf)) for leaf in leaves)
            self._write(
                "end",
                values=self.registry.sketches((leaf, leaf) for leaf in leaves),
                gradients=None if self._has_stepped else self.registry.sketches(gradients),
                buffers=self.state.of_buffers(),
                variables=self.state.of_variables(),
                schedulers=self.state.of_schedulers(),
                has_drawn=has_drawn(),
                **optimizers,
            )

    def _stop_unless_testing(self) -> None:
        if not _is_testing() and not in_gradcheck():
            self._stop()

    def _stop(self) -> NoReturn:
        self.finish()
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


def _is_testing() -> bool:
    """Stopping a test suite would leave its later tests out of the verdict."""
    return "PYTEST_CURRENT_TEST" in os.environ or any(f.f_globals.get("__name__") == "unittest.case" for f in stack())


def _rank() -> list[int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return [torch.distributed.get_rank()]
    process = sys.modules["multiprocessing"].current_process()
    return list(process._identity)
