"""Makes again what a call returned and stored, for other inputs. One operation stands for all that led to a tensor."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

from codemods.analysis.facts import memory
from codemods.analysis.facts.guards import ALWAYS, Guard
from codemods.analysis.facts.program import Class, Function, Module
from codemods.analysis.facts.trace import Marker, Op, Operand, Saved
from codemods.analysis.facts.values import Const, External, Items, Mapping, Sequence, Shape, Tensor, Union, Value
from codemods.analysis.interpreter.repeats.inputs import Inputs
from codemods.analysis.machine import Machine
from codemods.analysis.queries import graph
from codemods.analysis.tensors import recorder

_MOST_TENSORS = 256
_LINKS = frozenset(
    "root owner parent may_alias origin node holder stands_for mentions users writes members aliases".split()
)


class UnrepeatableError(Exception):
    """The call made something that cannot be made again without running it."""


@dataclass
class Replay:
    m: Machine
    inputs: list[Value]
    call: Op  # it has taken all the tensors among them
    sizes: dict[int, int]  # the unknown sizes of the first call's inputs, and those that take their place
    made: dict[Value, Value] = field(default_factory=dict)

    def resized(self, shape: Shape | None) -> Shape | None:
        return tuple(map(self._size, shape)) if shape and self.sizes else shape

    def _size(self, size: int) -> int:
        factors = [then for then in self.sizes if size and size % then == 0]
        if not factors or size % prod(factors):
            return self.sizes.get(size, size)
        return type(size)(size // prod(factors) * prod(self.sizes[then] for then in factors))


Recipe = Callable[[Replay], Value]


class Outputs:
    """Takes down values as a call left them, since its caller may go on to change them."""

    def __init__(self, inputs: Inputs, ops: list[Op], start: int, guard: Guard) -> None:
        self.inputs, self.ops, self.start, self.guard = inputs, ops, start, guard
        self.graphs: list[Graph] = []
        self._recipes: dict[Value, Recipe | None] = {}
        self._tensors = 0

    def recipe(self, value: Value) -> Recipe:
        if (position := self.inputs.positions.get(value)) is not None:
            return lambda replay: replay.inputs[position]
        if isinstance(value, Const | External | Class | Module) or self._is_from_outside(value):
            return lambda _: value
        if value not in self._recipes:
            self._recipes[value] = None
            self._recipes[value] = self._tensor(value) if isinstance(value, Tensor) else self._container(value)
        if (make := self._recipes[value]) is None:  # it holds itself
            raise UnrepeatableError
        return lambda replay: replay.made.get(value) or replay.made.setdefault(value, make(replay))

    def _is_from_outside(self, value: Value) -> bool:
        if not isinstance(value, Tensor):
            return isinstance(value, Function) and value.frame.parent is None
        if value.origin is None:
            return value.holder is not None and value.kind is not value.kind.PLAIN and not value.graph
        if value.origin.time <= self.start and value.graph and not value.leaf:
            raise UnrepeatableError
        return value.origin.time <= self.start

    def _container(self, value: Value) -> Recipe:
        if isinstance(value, Union):
            choices = [(guard, self.recipe(option)) for guard, option in value.options]
            return lambda replay: Union(tuple((guard, make(replay)) for guard, make in choices))
        if isinstance(value, Items):
            parts = list(map(self.recipe, value.values))
            return lambda replay: Items(tuple(make(replay) for make in parts), value.exact)
        if type(value) is Mapping:
            entries, is_open = {key: self.recipe(item) for key, item in value.cells.items()}, value.open
            return lambda replay: Mapping({key: make(replay) for key, make in entries.items()}, is_open)
        if type(value) is not Sequence:
            raise UnrepeatableError
        items = self.recipe(value.items)

        def sequence(replay: Replay) -> Value:
            made = Sequence(value.kind, ())
            made.cells["items"] = items(replay)
            made.names, made.every, made.born = value.names, value.every, replay.m.time
            return made

        return sequence

    def _tensor(self, tensor: Tensor) -> Recipe:
        self._tensors += 1
        if tensor.leaf or tensor.weights is not None or type(tensor) is not Tensor or self._tensors > _MOST_TENSORS:
            raise UnrepeatableError
        facts = {name: fact for name, fact in vars(tensor).items() if name not in _LINKS}
        parent, twin = (other and self.recipe(other) for other in (tensor.parent, tensor.may_alias))
        shares_graph, origin = tensor.root is not tensor, tensor.origin
        below = None if tensor.graph is False or shares_graph or origin is None else Graph(self, tensor)
        self.graphs += [below] if below else []

        def make(replay: Replay) -> Value:
            made = Tensor(tensor.kind)
            vars(made).update(facts)
            made.shape, made.strides = replay.resized(made.shape), replay.resized(made.strides)
            if parent and isinstance(base := parent(replay), Tensor):
                memory.alias(made, base, tensor.link)
                made.root = base.root if shares_graph else made
            if twin and isinstance(other := twin(replay), Tensor):
                memory.may_alias(made, other)
            if origin is not None and made.parent is not None and not below:
                made.origin = made.node = _view(replay.m, origin, made, made.parent)
            elif origin is not None:
                op = below.record(replay, made) if below else _without_graph(replay)
                op.result, op.random, op.stateful = made, replay.call.random, replay.call.stateful
                made.origin = made.node = op
            return made

        return make


def _view(m: Machine, first: Op, made: Tensor, base: Tensor) -> Op:
    """The operation that made a view is kept, since a write to the view or a reshaping of it is mended there."""
    op, frame = copy(first), copy(first.site.frame)
    op.time, frame.caller, op.guard, op.iterations = m.now()
    op.site, op.result, op.consumers = first.site._replace(frame=frame), made, []
    op.operands = [_operand(base)._replace(expression=operand.expression) for operand in first.operands[:1]]
    base.users.append(op)
    if (node := base.current_node()) is not None:
        node.consumers.append(op)
    return op


def _without_graph(replay: Replay) -> Op:
    op = recorder.record(replay.m, "call", replay.call.operands)
    op.is_modelled = False
    return op


def _operand(tensor: Tensor, guard: Guard = ALWAYS) -> Operand:
    return Operand(tensor, "input", None, guard, tensor.current_node(), tensor.graph)


@dataclass
class _Edge:
    """From a call's graph to one of its inputs or to a weight."""

    operand: Operand
    guard: Guard
    is_certain: bool
    is_saved: bool = False


class Graph:
    """The part of the graph that a call built below one of its outputs."""

    def __init__(self, outputs: Outputs, tensor: Tensor) -> None:
        self._outputs, self.root = outputs, _operand(tensor)

    def is_current(self, m: Machine, inputs: list[Value]) -> bool:
        """Whether its weights are as they were, and no backward pass has gone by since its inputs were computed."""
        latest = m.trace.backwards[-1].time if m.trace.backwards else 0
        for edge in self._edges:
            tensor = self._now(edge.operand.tensor, inputs)
            node = tensor.current_node()
            if tensor is edge.operand.tensor and (
                tensor.graph is not edge.operand.graph or node is not edge.operand.node
            ):
                return False
            if node and node.time < latest and not tensor.root.leaf and _may_be_freed(node, tensor):
                return False
        return True

    def record(self, replay: Replay, made: Tensor) -> Op:
        m, saved = replay.m, []
        operands: dict[bool, list[Operand]] = {True: [], False: []}
        for edge in self._edges:
            operands[edge.is_certain].append(_operand(self._now(edge.operand.tensor, replay.inputs), edge.guard))
            if edge.is_saved:
                saved.append(Saved(operands[True][-1].tensor, operands[True][-1], True))
        if self.root.graph is None or operands[False] or self._certain.meets_unknown:
            op = recorder.record(m, "call", operands[False], replay.call.arguments)
            op.graph, op.is_modelled, op.calls_object = None, False, replay.call.calls_object
            if self.root.graph is None:
                return op
            operands[True].append(_operand(recorder.result_of(op)))
        op = recorder.record(m, "module", operands[True])
        op.graph, op.frees_buffers = True, self._frees_buffers
        op.saved = (*saved, *([Saved(made, None, True)] if self.root.tensor in self._saved else ()))
        return op

    def _now(self, tensor: Tensor, inputs: list[Value]) -> Tensor:
        position = self._outputs.inputs.positions.get(tensor)
        now = tensor if position is None else inputs[position]
        assert isinstance(now, Tensor)
        return now

    def _is_boundary(self, op: Op) -> bool:
        return op.time <= self._outputs.start or op.name == Marker.LEAF

    @cached_property
    def _certain(self) -> graph.Walk:
        return graph.walk([self.root], self._outputs.guard, stops=self._is_boundary)

    @cached_property
    def _always(self) -> list[Op]:
        """The operations of the call that every pass through the output runs through."""
        inside = ((op, routes) for op, routes in self._certain.reached.items() if not self._is_boundary(op))
        return [op for op, routes in inside if len(routes) > 1 or not routes[0] & ~self._outputs.guard]

    @cached_property
    def _frees_buffers(self) -> bool:
        return any(op.frees_buffers for op in self._always)

    @cached_property
    def _saved(self) -> set[Tensor]:
        return {saved.tensor.root for op in self._always for saved in op.saved if saved.certain}

    @cached_property
    def _edges(self) -> list[_Edge]:
        entry, found = self._outputs.guard, dict[tuple[Tensor, Guard], _Edge]()
        possible = graph.walk([self.root], entry, graph.perhaps_recorded, self._is_boundary)
        for run in (self._certain, possible):
            for op, operand in run.edges:
                is_input = operand.tensor in self._outputs.inputs.positions
                if op is not None and (self._is_boundary(operand.node) if operand.node else is_input):
                    guard, is_certain = (run.reached[op][0] | operand.guard) & ~entry, run is self._certain
                    is_saved = is_certain and operand.tensor.root in self._saved
                    found.setdefault((operand.tensor, guard), _Edge(operand, guard, is_certain, is_saved))
        return list(found.values())


def _may_be_freed(node: Op, tensor: Tensor) -> bool:
    """What an unknown function gave is taken for data."""
    return tensor.graph is True or (node.name != Marker.LEAF and (node.is_modelled or node.calls_object))
