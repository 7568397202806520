"""Describes what a call is given, so that two calls that the analysis cannot tell apart compare equal."""

from __future__ import annotations

from collections.abc import Hashable

from codemods.analysis.facts.guards import ALWAYS, Guard
from codemods.analysis.facts.heap import Changes
from codemods.analysis.facts.program import Bound, Instance
from codemods.analysis.facts.values import (
    Cells,
    Const,
    Counter,
    External,
    Items,
    Kind,
    Mapping,
    Sequence,
    Slice,
    Symbol,
    Tensor,
    Union,
    Value,
)

_MOST_VALUES = 2000


class Inputs:
    """The values that were described, in order. Where the descriptions are equal, so are the positions."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.positions: dict[Value, int] = {}
        self.conditions: Guard = ALWAYS  # those that choose among alternatives
        self.before: Changes = {}  # what changed cells held when the call began

    def describe(self, value: Value | None) -> Hashable:
        kind = type(value)
        if value is None:
            return None
        if isinstance(value, Const):
            return Symbol if type(value.value) is Symbol else (kind, type(value.value), value.value)
        if isinstance(value, External):
            return value.name
        if value in self.positions:
            return self.positions[value]
        if len(self.values) > _MOST_VALUES:
            return object()
        self.positions[value] = len(self.values)
        self.values.append(value)
        if isinstance(value, Tensor):
            return _facts(value)
        if isinstance(value, Instance):
            return value, self.describe(self.held(value.cells, "training")), self.describe(value.members)
        return self._parts(value)

    def _parts(self, value: Value) -> Hashable:
        match value:
            case Sequence():
                items = self.held(value.cells, "items")
                assert isinstance(items, Items)
                return value.kind, value.names, value.every, items.exact, *map(self.describe, items.values)
            case Union():
                for guard, _ in value.options:
                    self.conditions |= guard
                return tuple((guard, self.describe(option)) for guard, option in value.options)
            case Mapping():
                removed = [key for (holder, key) in self.before if holder == id(value.cells) and key not in value.cells]
                held = ((key, self.held(value.cells, key)) for key in (*value.cells, *removed))
                return type(value), value.open, *((key, self.describe(item)) for key, item in held if item)
            case Slice():
                return Slice, *map(self.describe, (value.lower, value.upper, value.step))
            case Bound():
                return value.function, self.describe(value.receiver)
        return value

    def held(self, cells: Cells, key: Hashable) -> Value | None:
        """What the cell held when the call began."""
        changed = self.before.get((id(cells), key)) if self.before else None
        return changed[1] if changed else cells.get(key)


def _facts(tensor: Tensor) -> Hashable:
    if tensor.kind is Kind.PLAIN:
        position = min(tensor.position, 2) if isinstance(tensor, Counter) else None
        return type(tensor).__name__, tensor.dtype, position, tensor.default, tensor.length_of, bool(tensor.exports)
    if _has_identity(tensor):
        return tensor, tensor.graph, tensor.current_node(), tensor.weights and tensor.weights.graph
    shape = None if tensor.shape is None else tuple(-1 if type(size) is Symbol else size for size in tensor.shape)
    layout = shape, tensor.contiguous, tensor.link, tensor.repeated_axes, tensor.root.leaf
    made_by = tensor.origin and tensor.origin.name
    return tensor.kind, tensor.dtype, tensor.graph, layout, made_by, tensor.has_values_above_one, tensor.role


def _has_identity(tensor: Tensor) -> bool:
    """No other can stand for a weight, or for an unknown object such as a module or a set of options."""
    if tensor.parameter or tensor.weights is not None:
        return True
    return tensor.kind is Kind.UNKNOWN and any(type(name) is str and name[0] != "<" for name in tensor.members)
