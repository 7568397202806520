"""Leaves out a costly call that several earlier scripts have made in the same way.

A library's many examples each build its model and call `fit`. Where a script has no backward pass of its own, such a
call can only show again what it has shown before, unless something that it is given is new: a class, a flag, a dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.program import Bound, Class, Function, Instance
from codemods.analysis.facts.values import (
    Const,
    External,
    Kind,
    Mapping,
    Sequence,
    Tensor,
    Value,
    options,
    tensors_in,
    unknown,
)
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import unknown_calls
from codemods.analysis.triggers import BACKWARD
from codemods.syntax.scopes import Scope

SCRIPTS_IN_FULL = 3
LEAST_COST = 1000  # expressions


@dataclass
class Explored:
    """What the calls of one function have been given, and have left."""

    scripts: set[str] = field(default_factory=set)
    features: set[Hashable] = field(default_factory=set)
    stored: set[tuple[Hashable, Hashable]] = field(default_factory=set)  # attributes, by their object's kind
    is_closed: bool = True  # it has returned no graph, and no object but one like its own
    returns_receiver: bool = False
    is_costly: bool = False

    def add(self, more: Explored) -> None:
        self.scripts |= more.scripts
        self.features |= more.features
        self.stored |= more.stored
        self.is_closed &= more.is_closed
        self.returns_receiver |= more.returns_receiver
        self.is_costly |= more.is_costly


def is_from_script(m: Machine, function: Function) -> bool:
    """Whether a program with no backward pass of its own is calling into another file."""
    script = m.trace.source
    if m.trace.entry or m.frame.source is not script or function.frame.source is script or m.modules.in_full:
        return False
    is_constructor = getattr(function.node, "name", "") == "__init__"
    return not is_constructor and BACKWARD.isdisjoint(Scope.of(script, script.tree).words - {"Trainer"})


def unless_explored(m: Machine, function: Function, values: dict[str, Value], run: Callable[[], Value]) -> Value:
    place = function.frame.source.path, function.node.lineno
    known: Explored | None = m.modules.project.explored.get(place)
    cost = m.repeats.costs.get(function.node, LEAST_COST)
    if cost < LEAST_COST or (known and not known.is_closed):
        return run()
    objects: list[Instance] = []
    features = {(m.recording, feature) for feature in _features(values, objects)}
    receiver = values.get(Scope.of(function.frame.source, function.node).parameters[0]) if values else None
    own = m.modules.explored.get(place) or Explored()
    if (
        known
        and known.is_costly
        and len(known.scripts) >= SCRIPTS_IN_FULL
        and features - known.features <= own.features
    ):
        result = _leave_out(m, known, values, objects)
        return receiver if receiver and known.returns_receiver else result
    budget, mark = m.budget, m.heap.mark()
    result = run()
    if m.budget > 0:  # or else it was cut short
        kinds = {id(one.cells): _kind(one) for one in objects}
        stored = {(kinds[holder], name) for holder, name in m.heap.changes(mark) if holder in kinds}
        made = {_kind(one) for one in _objects_in(result)}
        is_copy = isinstance(receiver, Instance) and made == {_kind(receiver)} and not tensors_in(result)
        is_closed = (is_copy or not made) and not any(tensor.graph for _, tensor in tensors_in(result))
        found = Explored(
            {m.trace.source.path}, set(features), stored, is_closed, is_copy, budget - m.budget >= LEAST_COST
        )
        m.modules.explored.setdefault(place, Explored()).add(found)
    return result


def _leave_out(m: Machine, known: Explored, values: dict[str, Value], objects: list[Instance]) -> Value:
    m.trace.complete = False
    m.modules.shortcuts += 1
    for one in objects:
        kind = _kind(one)
        for name in [name for holder, name in known.stored if holder == kind and name != "training"]:
            if not any(_objects_in(one.cells.get(name))):  # a part may be replaced, but by one like it
                m.heap.store(one.cells, name, unknown())
    return unknown_calls.unfollowed(m, Arguments.of(*values.values()))


def _kind(value: Value) -> Hashable:
    """What it is, in words that mean the same in every script."""
    match value:
        case Instance():
            return value.cls and _kind(value.cls), value.library_class
        case Function() | Class():
            return value.frame.source.path, value.node.lineno
        case Bound():
            return _kind(value.function)
        case External():
            return value.name
        case Const(value=int() | float() as number):
            return number > 0
        case Const():
            return value.value
        case Tensor():
            return value.kind if value.kind is Kind.PLAIN else (value.kind, value.dtype, value.graph, value.contiguous)
    return type(value).__name__


def _is_ordinary(value: Value) -> bool:
    """Whether no finding can rest on it: a size, an unknown, a container, or float data with no graph."""
    if isinstance(value, Const):
        return type(value.value) in (int, float) and _kind(value) is True
    if isinstance(value, Tensor) and value.kind in (Kind.TENSOR, Kind.UNKNOWN):
        is_float = value.dtype in (None, "float", "float32")
        return is_float and not value.graph and value.contiguous is not False and not value.repeated_axes
    return isinstance(value, Tensor | Sequence | Mapping)


def _parts(value: Value) -> Iterator[tuple[Hashable, Value]]:
    if isinstance(value, Instance | Mapping):
        yield from ((name if isinstance(name, str) else None, part) for name, part in value.cells.items())
    if isinstance(value, Instance):
        yield from ((name, setting.value) for name, setting in value.settings.items())
        yield from [(None, value.members)] if value.members else []
    if isinstance(value, Sequence):
        yield from ((None, item) for item in value.items.values)
    if isinstance(value, Bound):
        yield None, value.receiver


def _features(values: dict[str, Value], objects: list[Instance]) -> Iterator[Hashable]:
    """Each kind of value that can be reached, with the name under which it is held. It also gathers the objects."""
    pending: list[tuple[Hashable, Value]] = list(values.items())
    seen: set[Value] = set()
    while pending:
        label, held = pending.pop()
        for _, value in options(held):
            if isinstance(label, str) or not _is_ordinary(value):
                yield label, _kind(value)
            if value not in seen and not isinstance(value, Const | Tensor):
                seen.add(value)
                objects += [value] if isinstance(value, Instance) else []
                holder = _kind(value) if isinstance(value, Instance) else label
                pending += [((holder, name), part) for name, part in _parts(value)]


def _objects_in(held: Value | None, depth: int = 3) -> Iterator[Value]:
    for _, value in options(held) if held and depth else ():
        if isinstance(value, Instance | Function | Bound | Class):
            yield value
        else:
            yield from (found for _, part in _parts(value) for found in _objects_in(part, depth - 1))
