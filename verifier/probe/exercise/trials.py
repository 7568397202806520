"""Tries one plan, and says how far it got and what stopped it."""

from __future__ import annotations

import contextlib
import enum
import functools
import signal
import sys
import traceback
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..observe import modes
from ..observe.private import internals
from ..observe.tensors import tensors_in
from ..reference.run import Reference
from . import plans, stand_ins, template
from .draws import drawing_fewer
from .loading import Project
from .plans import CALL, GLOBALS, Path, Plan
from .targets import Target
from .template import Style

CPU_SECONDS, SECONDS = 5, 20  # of one trial
MOST_WEIGHTS, SLOW_WEIGHTS = 60_000_000, 1_000_000
ENOUGH_PASSES = 4  # of a unit that trains by itself
_ORIGINS = "_gradmend_origins"
_DROPPING = ("detach", "data", "item", "tolist", "__float__")


class Stage(enum.IntEnum):
    BUILD = 0
    CALL = 1
    VALUES = 2  # it ran, and its result is not finite
    BACKWARD = 3
    GRADIENTS = 4  # they are missing or not finite
    DONE = 5


class TooSlow(BaseException):
    """No `except Exception` of the unit's may catch these."""


class TooLarge(BaseException):
    pass


class _Enough(BaseException):
    pass


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    origins: frozenset[Path]  # the made-up tensors that it was computed from


class Operation(NamedTuple):
    name: str
    operands: list[Operand]
    groups: int  # of a convolution


class Attempt(NamedTuple):
    plan: Plan
    style: Style = Style()
    is_lenient: bool = False  # it needs the reference run's leniencies


@dataclass
class Result:
    stage: Stage = Stage.BUILD
    operations: int = 0
    lines: set[tuple[str, int]] = field(default_factory=set)  # by file name
    progress: int = 0  # within the stage
    error: BaseException | None = None
    frames: list[tuple[str, int]] = field(default_factory=list)  # the project's, innermost first
    failed: Operation | None = None
    lacking: tuple[frozenset[str], str] | None = None  # the fields of a `Settings`, and the one that it was asked for
    has_gradient: bool = False
    cut: tuple[str, int] | None = None  # where the project last dropped a graph
    own_steps: int = 0
    is_empty: bool = False  # it returned no number
    is_uninitialised: bool = False
    is_slow_to_build: bool = False
    stand_ins: set[str] = field(default_factory=set)

    @property
    def signature(self) -> tuple[Any, ...]:
        return self.stage, type(self.error), str(self.error)[:200], *self.frames[:1]


class Trials:
    def __init__(self, target: Target, project: Project) -> None:
        self.target = target
        self.project = project
        self.most_weights = MOST_WEIGHTS
        self.unit: Any = None  # the last that was built
        self._built: tuple[Any, set[tuple[str, int]], set[str]] = (None, set(), set())
        self._globals: Any = {}
        self._weights = 0
        self._result = Result()
        self.namespace: dict[str, Any] = {"__builtins__": _Names(target), "sys": sys, "torch": torch}
        exec(compile("import math\n" + "\n".join(template.HELPERS.values()), "<driver>", "exec"), self.namespace)
        self._note_missing_fields(self.namespace["Settings"])
        self._plain_backward = vars(torch.autograd.backward)["__wrapped__"]
        self._count_passes()
        nn.modules.module.register_module_parameter_registration_hook(self._count_weights)
        internals.utils.deterministic.fill_uninitialized_memory = True  # so that it shows as NaN

    @property
    def has_weights(self) -> bool:
        return self._weights > 0

    def run(self, attempt: Attempt, *, only_builds: bool = False, is_fresh: bool = False) -> Result:
        with self._watched(attempt) as result:
            self._build(attempt, result, is_fresh)
            if not only_builds and not result.is_uninitialised:
                self._call(attempt, result)
        return result

    def run_driver(self, attempt: Attempt) -> Result:
        """All of the driver's test, under the leniencies."""
        with self._watched(attempt._replace(is_lenient=True)) as result:
            self._built = (None, set(), set())
            exec(compile(template.test_source(self.target, *attempt[:2]), "<driver>", "exec"), self.namespace)
            self._define(template.build_source(self.target, *attempt[:2]))
            self._define(template.inputs_source(self.target, *attempt[:2]))
            self.namespace["WEIGHTS"].clear()
            self.namespace[f"test_{self.target.name.replace('.', '_')}"]()
            result.stage = Stage.DONE
        return result

    def _build(self, attempt: Attempt, result: Result, is_fresh: bool) -> None:
        source = template.build_source(self.target, attempt.plan, attempt.style)
        if is_fresh or attempt.style.own_steps or (source, attempt.is_lenient) != self._built[0]:
            self._built, self._weights = (None, set(), set()), 0
            self.namespace["WEIGHTS"].clear()
            with drawing_fewer():
                self.unit = self._define(source)()
            weights = self._parameters()
            with modes.unobserved():
                result.is_uninitialised = not attempt.style.initialises and any(w.isnan().any() for w in weights)
            if not result.is_uninitialised:
                self._built = ((source, attempt.is_lenient), set(result.lines), set(stand_ins.used))
        result.lines |= self._built[1]
        result.is_slow_to_build = self._weights > SLOW_WEIGHTS
        stand_ins.used |= self._built[2]
        if not result.is_uninitialised:
            result.stage, result.progress = Stage.CALL, -len(result.lines)

    def _call(self, attempt: Attempt, result: Result) -> None:
        plan, style = attempt.plan, attempt.style
        args, kwargs = self._define(template.inputs_source(self.target, plan, style))()
        given = {**dict(zip(self.target.positional(plan[CALL]), args)), **kwargs}
        for path, array in plans.arrays(plan):
            if path[0] == CALL and array.fill != "numpy":
                vars(functools.reduce(lambda value, key: value[key], path[1:], given))[_ORIGINS] = frozenset([path])
        output = self.unit(*args, **kwargs)
        result.stage, result.is_empty = Stage.VALUES, output is None
        loss = self.namespace["score"]([output, args] if style.scores_inputs else output)
        if not loss.isfinite():
            return
        if result.own_steps:
            result.stage, result.has_gradient = Stage.DONE, True
            return
        result.stage, result.has_gradient = Stage.BACKWARD, loss.requires_grad
        leaves = [*self._parameters(), *self.namespace["LEAVES"]]
        for leaf in leaves:
            leaf.grad = None
        if loss.requires_grad:
            with contextlib.nullcontext() if attempt.is_lenient else modes.outside():
                (self._backward if attempt.is_lenient else self._plain_backward)(loss)
        with modes.unobserved():
            gradients = [leaf.grad.to_dense() for leaf in leaves if leaf.grad is not None]
            is_finite = all(gradient.sum().isfinite() for gradient in gradients)
        result.stage = Stage.DONE if is_finite and loss.requires_grad else Stage.GRADIENTS

    def _parameters(self) -> list[Tensor]:
        owner = getattr(self.unit, "__self__", self.unit)
        found = nn.Module.parameters(owner) if isinstance(owner, nn.Module) and "_modules" in vars(owner) else ()
        return [weight for weight in found if not nn.parameter.is_lazy(weight)]

    def _define(self, source: str) -> Any:
        exec(compile(source, "<driver>", "exec"), self.namespace)
        return self.namespace[source[4 : source.index("(")]]

    @contextlib.contextmanager
    def _watched(self, attempt: Attempt) -> Iterator[Result]:
        result = self._result = Result()
        if attempt.plan[GLOBALS] != self._globals:
            for module, name in ((module, name) for module, names in self._globals.items() for name in names):
                vars(sys.modules[module]).pop(name, None)
            self._globals = attempt.plan[GLOBALS]
            for contents in self.project.modules.values():
                contents.forget_values()
        stand_ins.used.clear()
        self.namespace["LEAVES"].clear()
        torch.default_generator.manual_seed(0)
        leniencies = contextlib.nullcontext() if attempt.is_lenient else modes.without(Reference)
        try:
            tracker = _Tracker(result, self.project.modules)
            with time_limit(), leniencies, tracker, torch.enable_grad(), self._tracing(result.lines):
                yield result
        except _Enough:
            result.stage, result.has_gradient = Stage.DONE, True
        except (Exception, SystemExit, TooSlow, TooLarge) as error:
            result.error = error
            frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
            result.frames = [place for place in reversed(frames) if place[0] in self.project.modules]
            error.__traceback__ = None  # which holds the tensors
        result.progress += len(result.lines) + result.operations
        result.stand_ins = set(stand_ins.used)

    @contextlib.contextmanager
    def _tracing(self, lines: set[tuple[str, int]]) -> Iterator[None]:
        modules = self.project.modules

        def step(frame: FrameType, event: str, _argument: Any) -> Any:
            if event == "line" and not self.project.depth:
                lines.add((frame.f_code.co_filename, frame.f_lineno))
            return step

        def enter(frame: FrameType, _event: str, _argument: Any) -> Any:
            is_ours = frame.f_globals.get("__file__") in modules and frame.f_code.co_filename in modules
            return step if is_ours else None  # the first test spares most calls the audit hooks that `f_code` runs

        sys.settrace(enter)
        try:
            yield
        finally:
            sys.settrace(None)

    def _count_weights(self, _module: nn.Module, _name: str, weight: Any) -> None:
        self._weights += 0 if weight is None or nn.parameter.is_lazy(weight) else weight.numel()
        if self._weights > self.most_weights and self._result.stage is Stage.BUILD:
            raise TooLarge

    def _count_passes(self) -> None:
        self._backward = backward = torch.autograd.backward
        nested: list[bool] = []

        @functools.wraps(backward)
        def counted(*args: Any, **kwargs: Any) -> Any:
            is_own = not nested and self._result.stage is Stage.CALL
            if is_own and self._result.own_steps >= ENOUGH_PASSES:
                raise _Enough
            nested.append(True)
            try:
                backward(*args, **kwargs)
            finally:
                nested.pop()
            self._result.own_steps += is_own

        internals.autograd.backward = counted

    def _note_missing_fields(self, config: Any) -> None:
        def lacks(settings: dict[str, Any], name: str, error: type[Exception]) -> Any:
            if name not in settings:
                self._result.lacking = (frozenset(settings), name)
                raise error(name)
            return settings[name]

        config.__getattr__ = lambda settings, name: lacks(settings, name, AttributeError)
        config.__missing__ = lambda settings, name: lacks(settings, name, KeyError)


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    """Where there is no such timer, the run's own time-out ends it."""

    def give_up(*_: object) -> None:
        raise TooSlow

    timers = [("PROF", "SIGPROF", CPU_SECONDS), ("REAL", "SIGALRM", SECONDS)] if hasattr(signal, "setitimer") else []
    for timer, name, seconds in timers:
        signal.signal(getattr(signal, name), give_up)
        signal.setitimer(getattr(signal, f"ITIMER_{timer}"), seconds)
    try:
        yield
    finally:
        for timer, _, _ in timers:
            signal.setitimer(getattr(signal, f"ITIMER_{timer}"), 0)


class _Names(dict):  # type: ignore[type-arg]
    """A trial's builtins, and behind them the names that its driver would import from the unit's module."""

    def __init__(self, target: Target) -> None:
        builtins = vars(sys.modules["builtins"])
        super().__init__({name: value for name, value in builtins.items() if name != target.owner})
        self._module = target.source

    def __missing__(self, name: str) -> Any:
        return getattr(self._module, name)


class _Tracker(TorchFunctionMode):
    """Counts the operations, follows the made-up tensors through them, and keeps the one that raised."""

    def __init__(self, result: Result, files: Container[str]) -> None:
        super().__init__()
        self._files = files
        self._result = result

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, kwargs = self._result, kwargs or {}
        if result.stage is not Stage.CALL:
            return func(*args, **kwargs)
        operands = tensors_in([args, kwargs])
        try:
            output = func(*args, **kwargs)
        except Exception:
            with modes.unobserved():
                known = [tensor for tensor in operands if not nn.parameter.is_lazy(tensor) and not tensor.is_nested]
                described = [Operand(tuple(t.shape), t.dtype, vars(t).get(_ORIGINS, frozenset())) for t in known]
            groups = args[6] if len(args) > 6 and type(args[6]) is int else kwargs.get("groups", 1)
            result.failed = Operation(getattr(func, "__name__", ""), described, groups)
            raise
        result.operations += 1
        name = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        if name in _DROPPING and operands and operands[0].requires_grad:
            frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))
            result.cut = next((place for place in frames if place[0] in self._files), result.cut)
        result.failed = None if operands else result.failed  # the unit caught that error
        origins = frozenset().union(*(vars(tensor).get(_ORIGINS, ()) for tensor in operands))
        for tensor in tensors_in(output) if origins else ():
            vars(tensor)[_ORIGINS] = origins
        return output
