"""einops. It splits axes, reorders them, reduces or repeats some, and merges the rest, in that order."""

from __future__ import annotations

import re
from collections.abc import Callable
from math import prod
from typing import NamedTuple

from codemods.analysis.facts import memory, shapes
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.values import Const, Kind, Sequence, Shape, Symbol, Tensor, Value, options, unknown
from codemods.analysis.libraries.registry import FUNCTIONS, models, register
from codemods.analysis.libraries.torch.nn import TorchModule
from codemods.analysis.machine import Machine
from codemods.analysis.table.schema import Memory
from codemods.analysis.tensors import apply, recorder

_REDUCTIONS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin", "prod": "prod"}
_AXIS = r"\w+|\.\.\."


class Pattern(NamedTuple):
    """Each side has a list of names for each axis of the tensor. A number stands for an axis of that size."""

    before: list[list[str]]
    after: list[list[str]]

    @classmethod
    def of(cls, value: Value) -> Pattern | None:
        sides = value.value.split("->") if isinstance(value, Const) and isinstance(value.value, str) else []
        axes = [re.findall(rf"\([^()]*\)|{_AXIS}", side) for side in sides]
        if any("(" in axis and "..." in axis for side in axes for axis in side):
            return None  # it merges any number of axes
        named = [[[name for name in re.findall(_AXIS, axis) if name != "1"] for axis in side] for side in axes]
        return cls(*named) if len(named) == 2 else None

    @property
    def old(self) -> list[str]:
        return [name for axis in self.before for name in axis]

    @property
    def new(self) -> list[str]:
        return [name for axis in self.after for name in axis]

    def merges_within(self, runs: list[list[str]]) -> bool:
        """Whether each new axis is made of names that follow one another in one of these runs."""
        spelled = [f" {' '.join(run)} " for run in runs]
        merged = (f" {' '.join(axis)} " for axis in self.after if len(axis) > 1)
        return all(any(axis in run for run in spelled) for axis in merged)


@models("einops.rearrange", "einops.einops.rearrange", runs="permute")
@models("einops.repeat", "einops.einops.repeat", runs="expand")
def _rearrange(m: Machine, arguments: Arguments) -> Value | None:
    return _each(m, arguments, lambda given, source, pattern: _rearranged(m, given, source, pattern, arguments))


@models("einops.reduce", "einops.einops.reduce", runs="amax")
def _reduce(m: Machine, arguments: Arguments) -> Value | None:
    how = arguments.value(2, "reduction")
    row = _REDUCTIONS.get(str(how.value)) if isinstance(how, Const) else None

    def reduced(given: Argument, source: Tensor, pattern: Pattern | None) -> Value:
        if pattern is None or row is None or {*pattern.old} <= {*pattern.new}:
            return _view_or_copy(m, given, source)
        result = apply.run(m, row, Arguments([given, Argument(unknown())]), proves=False)
        if isinstance(result, Tensor):
            result.shape, result.contiguous = _shape(pattern.after, _sizes(m, source, pattern, arguments)), None
        return result

    return _each(m, arguments, reduced)


def _each(m: Machine, arguments: Arguments, run: Callable[[Argument, Tensor, Pattern | None], Value]) -> Value | None:
    """einops also takes arrays, so a call proves no tensor."""
    given, pattern = arguments.get(0, "tensor"), Pattern.of(arguments.value(1, "pattern"))
    if given is not None and isinstance(given.value, Sequence):
        given = Argument(apply.run(m, "stack", Arguments([given]), proves=False))
    found = [one for _, one in options(given.value)] if given else []
    if given is None or not all(isinstance(one, Tensor) and one.kind in (Kind.TENSOR, Kind.UNKNOWN) for one in found):
        return None
    written = given.expression
    return m.each(
        given.value, lambda one: run(Argument(one, written), one, pattern) if isinstance(one, Tensor) else None
    )


def _view_or_copy(m: Machine, given: Argument, source: Tensor) -> Tensor:
    result = recorder.derive(m, "rearrange", [given], frees_buffers=False)
    result.kind, result.dtype = source.kind, source.dtype
    memory.may_alias(result, source)
    return result


def _rearranged(m: Machine, given: Argument, source: Tensor, pattern: Pattern | None, arguments: Arguments) -> Value:
    if pattern is None:
        return _view_or_copy(m, given, source)
    sizes = _sizes(m, source, pattern, arguments)
    added = [name for name in pattern.new if name not in pattern.old and sizes[name] != 1]
    runs = [pattern.old] if source.contiguous else pattern.before
    # Merging axes that do not follow one another in memory gives a view only if all but one have size 1.
    if not pattern.merges_within(runs):
        result: Value = _view_or_copy(m, given, source)
    else:  # these two rows claim nothing of the shape
        result = apply.run(m, "expand_as" if added else "unflatten", Arguments([given]), proves=False)
    if isinstance(result, Tensor):
        result.shape = _shape(pattern.after, sizes)
        if result.parent is not None and result.shape is not None:
            _lay_out(result, source, pattern, sizes)
    return result


def _lay_out(result: Tensor, source: Tensor, pattern: Pattern, sizes: dict[str, int]) -> None:
    assert result.shape is not None
    if result.link is Memory.EXPANDED:
        new = (at for at, axis in enumerate(pattern.after) if axis and axis[0] not in pattern.old)
        result.repeated_axes = frozenset(at for at in new if result.shape[at] != 1)
    outer = shapes.strides_of(source)
    if outer is None or len(outer) != len(pattern.before):
        return
    steps = {
        name: stride * prod(sizes[later] for later in axis[at + 1 :])
        for axis, stride in zip(pattern.before, outer, strict=True)
        for at, name in enumerate(axis)
    }
    result.strides = tuple(steps.get(axis[-1], 0) if axis else 1 for axis in pattern.after)
    result.contiguous = shapes.is_dense(result.shape, result.strides)


def _sizes(m: Machine, source: Tensor, pattern: Pattern, arguments: Arguments) -> dict[str, int]:
    sizes = {name: shapes.size_from(given.value, m.symbol) for name, given in arguments.keywords.items()}
    sizes |= {name: int(name) for name in (*pattern.old, *pattern.new) if name.isdecimal()}
    known = source.shape if source.rank == len(pattern.before) and "..." not in pattern.old else ()
    for axis, whole in zip(pattern.before, known or (), strict=False):
        missing = [name for name in axis if name not in sizes]
        rest = prod(sizes.get(name, 1) for name in axis)
        if len(axis) == 1:
            sizes[axis[0]] = whole
        elif len(missing) == 1 and rest > 0 and whole % rest == 0:
            sizes[missing[0]] = Symbol(whole // rest) if isinstance(whole, Symbol) else whole // rest
    return {name: sizes[name] if name in sizes else m.symbol() for name in (*pattern.old, *pattern.new)}


def _shape(axes: list[list[str]], sizes: dict[str, int]) -> Shape | None:
    return None if "..." in sizes else tuple(shapes.count(tuple(sizes[name] for name in axis)) for axis in axes)


@models("einops.einsum", runs="einsum")
def _einsum(m: Machine, arguments: Arguments) -> Value | None:
    *tensors, pattern = arguments.positional or [Argument(unknown())]
    return apply.run(m, "einsum", Arguments([pattern, *tensors], open=arguments.open), proves=False)


@models("einops.pack", runs="cat")
def _pack(m: Machine, arguments: Arguments) -> Value | None:
    packed = apply.run(m, "hstack", Arguments(arguments.positional[:1]), proves=False)
    return Sequence("tuple", (packed, unknown()))


class Layer(TorchModule):
    function: str
    given: Arguments

    def call(self, m: Machine, arguments: Arguments) -> Value:
        return m.libraries.call(m, self.function, self.given.after(arguments.get(0, "input") or Argument(unknown())))


@register(FUNCTIONS, "einops.layers.torch.Rearrange", "einops.layers.torch.Reduce")
def _layer(m: Machine, dotted: str, arguments: Arguments) -> Value:
    layer = Layer(None, m.site, dotted.rpartition(".")[2])
    layer.function, layer.given = f"einops.{dotted.rpartition('.')[2].lower()}", arguments
    return layer
