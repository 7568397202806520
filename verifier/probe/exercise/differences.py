"""Compares a driver's gradient with finite differences in float64. It uses neither the rules nor the leniencies.

What the unit cuts from the graph on purpose is held at its first value, so that both sides differentiate one function.
"""

from __future__ import annotations

import copy
import inspect
import itertools
import linecache
import random
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..observe.private import internals
from ..observe.tensors import map_tensors, tensors_in
from ..sites import Sites

STEP = 1e-6
TOLERANCE = 1e-4  # of the derivative; the noise is near 1e-8
MOST_WEIGHTS = 2_000_000
MOST_DIRECTIONS = 3  # among the weights, and as many among the inputs
_EXPORTS = ("item", "tolist", "numpy", "__float__", "__array__")


def compare(driver: dict[str, Any], sites: Sites) -> dict[str, Any]:
    """`agrees` is None where the differences say nothing."""
    torch.set_default_dtype(torch.float64)
    internals.FloatTensor = internals.cuda.FloatTensor = torch.DoubleTensor
    unit = _Unit(driver, sites)
    loss, leaves = unit.evaluate({})
    if not loss.requires_grad or sum(leaf.numel() for leaf in leaves) > MOST_WEIGHTS:
        return {"agrees": None}
    drawn = _random_state()
    gradients = torch.autograd.grad(loss, leaves, allow_unused=True)
    is_noisy = drawn != _random_state()  # as in shake-shake
    value, tape = loss.item(), unit.tape
    if unit.evaluate({})[0].item() != value:
        return {"agrees": None}
    numbers = [i for i, gradient in enumerate(gradients) if not (tape.functions and _is_withheld(gradient))]
    verdicts, is_flat = [], True
    for part in ([i for i in numbers if i < unit.weights], [i for i in numbers if i >= unit.weights]):
        for group in filter(None, (part[start::MOST_DIRECTIONS] for start in range(MOST_DIRECTIONS))):
            generator = torch.Generator().manual_seed(group[0])
            way = {i: torch.randn(leaves[i].shape, generator=generator) for i in group}
            exact = sum(float((g.to_dense() * way[i]).sum()) for i in group if (g := gradients[i]) is not None)
            up, down = (unit.evaluate({i: way[i] * step for i in group})[0].item() for step in (STEP, -STEP))
            right, left = (up - value) / STEP, (value - down) / STEP
            room = TOLERANCE * max(abs(exact), abs(right), abs(left)) + 1e-8 * max(abs(value), 1)
            gap = abs(exact - (right + left) / 2)
            is_flat &= up == down
            verdicts.append(True if gap <= room else False if abs(right - left) < gap / 10 else None)  # or a kink
    return {
        "agrees": False if False in verdicts else True if True in verdicts else None,
        "functions": sorted(tape.functions),
        "by_design": tape.is_steered or (bool(tape.functions) and (is_flat or is_noisy or tape.passes_through)),
    }


class _Unit:
    def __init__(self, driver: dict[str, Any], sites: Sites) -> None:
        self._driver = driver
        self.tape = _Tape(sites)
        self.weights = 0  # how many of the leaves are

    def evaluate(self, shifts: dict[int, Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Builds it anew, since a call may change its state."""
        leaves: list[Tensor] = []

        def with_graph(tensor: Tensor) -> Tensor:
            leaves.append((tensor.detach().double() + shifts.get(len(leaves), 0)).requires_grad_())
            return leaves[-1].clone()

        self._driver["with_graph"] = with_graph
        torch.default_generator.manual_seed(0)
        random.seed(0)
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed(0)
        with self.tape:
            unit = self._driver["build"]()
            owner = getattr(unit, "__self__", unit)
            weights = owner.double().parameters() if isinstance(owner, nn.Module) else ()
            for weight in (weight for weight in weights if weight.requires_grad and weight.is_floating_point()):
                weight.data.add_(shifts.get(len(leaves), 0))
                leaves.append(weight)
            self.weights = len(leaves)
            args, kwargs = self._driver["inputs"]()
            return self.tape.play(lambda: self._driver["score"](unit(*args, **kwargs))), leaves


class _Tape(TorchFunctionMode):
    """Keeps everything in float64. On the first call it records each value that leaves the graph, and then replays."""

    def __init__(self, sites: Sites) -> None:
        super().__init__()
        self.functions: set[tuple[str, int]] = set()  # the places of the project's `backward`s that took part
        self.is_steered = False  # a hook, a `Variable` or a new parameter has a say in the gradient
        self.passes_through = False  # a function's result or gradient is only a multiple of what it was given
        self._sites = sites
        self._values: list[Any] | None = None
        self._recorded: list[Any] = []
        self._position = -1  # outside the unit's call
        self._in_function = 0
        self._read: set[int] = set()  # the ids of the tensors that a function's `forward` computes with
        self._watch_functions()

    def play(self, call: Callable[[], Tensor]) -> Tensor:
        self._position = 0
        try:
            return call()
        finally:
            self._position, self._values = -1, self._recorded

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        func = Tensor.double if func is Tensor.float else func
        args = [torch.float64 if value is torch.float32 else value for value in args]
        kwargs = {key: torch.float64 if value is torch.float32 else value for key, value in (kwargs or {}).items()}
        result = func(*args, **kwargs)
        result = result.double() if name == "from_numpy" and result.is_floating_point() else result
        self.is_steered |= "hook" in name
        self._read.update(map(id, tensors_in([args, kwargs]) if self._in_function else ()))
        if self._position < 0 or self._in_function or not any(t.requires_grad for t in tensors_in([args, kwargs])):
            return result
        outputs = tensors_in(result)
        is_cut = any(t.is_floating_point() for t in outputs) and not any(t.requires_grad for t in outputs)
        if not (is_cut or name in _EXPORTS) or (outputs and args and outputs[0] is args[0]):
            return result
        self._position += 1
        if self._values is None:
            self._recorded.append(_copied(result))
            return result
        return _copied(self._values[self._position - 1])

    def _watch_functions(self) -> None:
        method, metaclass = vars(torch.autograd.Function)["apply"], type(torch.autograd.Variable)

        def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
            self._read = self._read if self._in_function else set()
            self._in_function += 1
            try:
                result = method.__get__(None, kind)(*args, **kwargs)
            finally:
                self._in_function -= 1
            code = getattr(inspect.unwrap(kind.backward), "__code__", None)
            first, output = (next(iter(tensors_in(list(values))), None) for values in (args, [result]))
            if self._values is None and code and first is not None and output is not None and output.grad_fn:
                path = self._sites.path_of(code.co_filename)
                self.functions |= {(path, _line_of_def(code))} if path else set()
                self.is_steered |= not path and not kind.__module__.startswith("torch.")
                # An argument that is only for `backward` is there to steer it.
                self.is_steered |= not self._read.issuperset(map(id, tensors_in(list(args))))
                self._note_passing(first, output)
                output.grad_fn.register_hook(lambda returned, given: self._note_passing(given[0], returned[0]))
            return result

        def variable(kind: type, *args: Any, **kwargs: Any) -> Any:
            self.is_steered |= any(tensor.requires_grad for tensor in tensors_in(list(args)))
            return type.__call__(kind, *args, **kwargs)

        def parameter(kind: type, data: Any = None, requires_grad: bool = True) -> Any:
            self.is_steered |= self._position >= 0  # one that a call makes is cut from what it was made of
            return new_parameter(kind, data, requires_grad)

        new_parameter: Any = nn.Parameter.__new__
        internals.nn.Parameter.__new__ = staticmethod(parameter)
        internals.autograd.Function.apply = classmethod(apply)
        setattr(metaclass, "__call__", variable)  # noqa: B010  (a type checker refuses the assignment)

    def _note_passing(self, given: Tensor | None, made: Tensor | None) -> None:
        """As in gradient reversal, scaling and clipping, and in a straight-through estimator."""
        if given is not None and made is not None and given.shape == made.shape and given.numel() > 1:
            self._in_function += 1
            ratios = (made.detach() / given.detach())[(made != 0) & (given != 0)]
            self.passes_through |= len(ratios) > 0 and bool(torch.allclose(ratios, ratios[0]))
            self._in_function -= 1


def _is_withheld(gradient: Tensor | None) -> bool:
    """A custom backward gives an argument that its callers never train either None or zeros."""
    return gradient is None or not gradient.to_dense().any()


def _random_state() -> object:
    numpy = sys.modules["numpy.random"].get_state() if "numpy.random" in sys.modules else (0, [0], 0)
    return torch.get_rng_state().tolist(), random.getstate(), list(numpy[1]), numpy[2]


def _line_of_def(code: Any) -> int:
    """Its first line may be a decorator's."""
    lines = itertools.islice(linecache.getlines(code.co_filename), code.co_firstlineno - 1, None)
    return int(code.co_firstlineno + next((i for i, line in enumerate(lines) if line.lstrip().startswith("def")), 0))


def _copied(value: Any) -> Any:
    return map_tensors(Tensor.clone, value) if tensors_in(value) else copy.deepcopy(value)
