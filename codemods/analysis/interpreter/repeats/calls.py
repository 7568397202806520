"""Runs a call once, and repeats its outcome for later calls that are given the same.

A script calls the same model, logger or loader in every pass of every loop. The rules see the first of those calls in
full. Of a repeated one they see what it gives, stores and depends on, which is all that ties it to the code around it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

from codemods.analysis.facts.guards import ALWAYS, EVALUATING, TRAINING, Guard, both_outcomes
from codemods.analysis.facts.heap import Changes, join
from codemods.analysis.facts.program import Function, Instance
from codemods.analysis.facts.trace import Emptying, Marker, Op, Operand, Trace
from codemods.analysis.facts.values import Cells, Const, Kind, Mapping, Sequence, Symbol, Tensor, Value, options
from codemods.analysis.interpreter.repeats.inputs import Inputs
from codemods.analysis.interpreter.repeats.outputs import Outputs, Recipe, Replay, UnrepeatableError
from codemods.analysis.machine import Machine, Read
from codemods.analysis.queries import graph
from codemods.analysis.tensors import recorder

LEAST_COST = 30  # expressions; a cheaper call is quicker to run than to take down
RUNS_IN_FULL = 2  # after which a call is repeated even where it was not made before
_MOST_SUMMARIES = 4  # for one function and its arguments, which differ in what they read
_REPLAY_COST = 8

# Any other event in a trace, such as a step, concerns more than the call's own values.
_OWN_EVENTS = frozenset({"ops", "writes", "backwards", "effects", "emptyings", "handed_over", "conditions", "returned"})
_OWN_MARKERS = (Marker.LEAF, Marker.POSITIONS, Marker.DATA_ITEM, Marker.MEMBER)


class _History:
    def __init__(self) -> None:
        self.summaries: list[_Summary] = []
        self.contexts: set[Hashable] = set()  # the chains of calls in which it was run


def once(m: Machine, function: Function, values: dict[str, Value], run: Callable[[], Value]) -> Value:
    """The result of `run`, which enters the function with these values."""
    if m.modules.in_full:
        return run()
    budget, costs = m.budget, m.repeats.costs
    if costs.get(function.node, LEAST_COST) < LEAST_COST:
        result = run()
        costs[function.node] = budget - m.budget
        return result
    inputs = Inputs()
    given = tuple(map(inputs.describe, map(values.__getitem__, sorted(values))))
    key = function.node, function.frame, m.heap, m.recording, bool(m.sampling), m.differentiating, given
    history: _History = m.repeats.calls.get(key) or m.repeats.calls.setdefault(key, _History())
    context = m.context()
    is_familiar = context in history.contexts
    if is_familiar or len(history.contexts) >= RUNS_IN_FULL:
        for summary in history.summaries:
            if (is_familiar or summary.is_portable(m.trace)) and (found := summary.replay(m, inputs)):
                m.modules.shortcuts += 1
                return found
    history.contexts.add(context)
    start = _Start(m, inputs)
    result = run()
    costs[function.node] = max(budget - m.budget, costs.get(function.node, 0))
    if made := start.finish(m, result, is_wanted=costs[function.node] >= LEAST_COST):
        history.summaries = [made, *history.summaries[: _MOST_SUMMARIES - 1]]
    return result


def event_counts(trace: Trace) -> list[int]:
    return [len(events) for events in trace.derived(_other_events)]


def _other_events(trace: Trace) -> list[list[object]]:
    return [events for name, events in vars(trace).items() if type(events) is list and name not in _OWN_EVENTS]


def _state(tensor: Tensor) -> tuple[object, ...]:
    return tensor.graph, tensor.current_node()


class _Start:
    """The machine as a call found it."""

    def __init__(self, m: Machine, inputs: Inputs) -> None:
        trace, log = m.trace, m.repeats
        self.inputs, self.time, self.guard, self.recording = inputs, m.time, m.guard, m.recording
        self.mark, self.events, self.room = m.heap.mark(), event_counts(trace), m.deepest_call - m.frame.depth
        self.ops, self.writes, self.backwards = len(trace.ops), len(trace.writes), len(trace.backwards)
        self.effects, self.emptyings = len(trace.effects), len(trace.emptyings)
        self.reads, self.flagged = len(log.reads), len(log.flagged)
        self.states = {value: _state(value) for value in inputs.values if isinstance(value, Tensor)}
        self._outer = log.consulted, trace.complete
        log.consulted, trace.complete = ALWAYS, True

    def finish(self, m: Machine, result: Value, *, is_wanted: bool) -> _Summary | None:
        log, trace = m.repeats, m.trace
        self.consulted, self.is_complete = log.consulted, trace.complete
        log.consulted, trace.complete = log.consulted | self._outer[0], trace.complete and self._outer[1]
        if not is_wanted or not self._kept_to_itself(m):
            return None
        before = m.heap.earlier(self.mark)
        outer = {(id(read[0]), read[1]): read for read in log.reads[self.reads :] if _is_of_outer_value(read, before)}
        log.reads[self.reads :] = outer.values()
        try:
            return _Summary(m, self, list(outer.values()), before, result)
        except UnrepeatableError:
            return None

    def _kept_to_itself(self, m: Machine) -> bool:
        trace = m.trace
        return (
            m.recording is self.recording
            and event_counts(trace) == self.events
            and all(event.returns_gradients for event in trace.backwards[self.backwards :])
            and all(self._is_own(write.target) for write in trace.writes[self.writes :])
            and all(map(self._is_own, m.repeats.flagged[self.flagged :]))
            and all(_state(tensor) == state for tensor, state in self.states.items())
            and all(type(op.name) is not Marker or op.name in _OWN_MARKERS for op in trace.ops[self.ops :])
        )

    def _is_own(self, tensor: Tensor) -> bool:
        """Whether the call allocated its memory."""
        if tensor.owner.origin is None or tensor.owner.origin.time <= self.time:
            return False
        return tensor.owner.may_alias is None or self._is_own(tensor.owner.may_alias)


def _is_of_outer_value(read: Read, before: Changes) -> bool:
    """Or else the call had set that cell itself."""
    cells, key, value = read
    changed = before.get((id(cells), key))
    return changed[1] is value if changed else value is None or cells.get(key) is value


@dataclass
class _Store:
    cells: Cells
    holder: int | None  # the position among the inputs of what has these cells
    key: Hashable
    recipes: list[tuple[Guard, Recipe | None]]  # none where the cell keeps its value


class _Summary:
    def __init__(self, m: Machine, start: _Start, reads: list[Read], before: Changes, result: Value) -> None:
        inputs, trace = start.inputs, m.trace
        self.start, self.reads, inputs.before = start, [(cells, key) for cells, key, _ in reads], before
        self.read = [inputs.describe(inputs.held(cells, key)) for cells, key in self.reads]
        self.relevant = start.consulted | both_outcomes(inputs.conditions) | TRAINING | EVALUATING
        self.ending = m.guard & ~start.guard  # what holds because the call returned
        self.outputs = Outputs(inputs, trace.ops[start.ops :], start.time, start.guard)
        self.result = self.outputs.recipe(result)
        self.stores = self._stores(before)
        self.has_effect, self.empties = len(trace.effects) > start.effects, len(trace.emptyings) > start.emptyings
        self.backwards = len(trace.backwards)
        self.awaits_backward = len(trace.writes) > start.writes and any(one.root.graph for one in self.outputs.graphs)
        given = (value for value in inputs.values if isinstance(value, Tensor))
        if self.backwards > start.backwards and (self.outputs.graphs or any(t.graph and not t.leaf for t in given)):
            raise UnrepeatableError

    def _stores(self, before: Changes) -> list[_Store]:
        values = self.start.inputs.values
        holders = {
            id(value.cells): at for at, value in enumerate(values) if isinstance(value, Instance | Sequence | Mapping)
        }
        stores = []
        for (identity, key), (cells, old) in before.items():
            new, holder = cells.get(key), holders.get(identity)
            if holder is None and key != "training" and (old is None or key == "items"):
                continue  # of an object or a list that the call made
            if old is None and holder is not None and isinstance(values[holder], Instance):
                self.reads.append((cells, key))  # the call may have asked whether it is set
                self.read.append(None)
            if new is None:
                raise UnrepeatableError
            held = (one for _, one in options(old)) if old else ()
            kept = [one for one in held if not isinstance(one, Const) and one not in self.start.inputs.positions]
            recipes = [(guard, None if one in kept else self.outputs.recipe(one)) for guard, one in options(new)]
            stores.append(_Store(cells, holder, key, recipes))
        return stores

    def is_portable(self, trace: Trace) -> bool:
        """Whether it may stand for a call from elsewhere. A write in it is only judged once a backward has followed."""
        if self.awaits_backward and len(trace.backwards) > self.backwards:
            nodes = [one.root.node for one in self.outputs.graphs if one.root.node]
            later, events = graph.downstream(nodes, graph.recorded), trace.backwards[self.backwards :]
            self.awaits_backward = not any(root.node in later for event in events for root in event.roots)
            self.backwards = len(trace.backwards)
        return not self.awaits_backward and not trace.autocast

    def replay(self, m: Machine, arguments: Inputs) -> Value | None:
        """None if the call could go another way this time."""
        start = self.start
        goes_deeper = not start.is_complete and m.deepest_call - m.frame.depth > start.room
        if goes_deeper or (m.guard ^ start.guard) & self.relevant:
            return None
        inputs = Inputs()
        inputs.values, inputs.positions = list(arguments.values), dict(arguments.positions)
        if [inputs.describe(cells.get(key)) for cells, key in self.reads] != self.read:
            return None
        if not all(one.is_current(m, inputs.values) for one in self.outputs.graphs):
            return None
        m.budget -= _REPLAY_COST
        m.trace.complete &= start.is_complete
        m.repeats.reads += [(cells, key, cells.get(key)) for cells, key in self.reads]
        m.repeats.consulted |= self.relevant
        replay = Replay(m, inputs.values, self._take(m, inputs.values), self._sizes(inputs.values))
        for store in self.stores:
            self._store(replay, store)
        if self.has_effect:
            m.effect()
        result = self.result(replay)
        m.guard |= self.ending
        return result

    def _take(self, m: Machine, inputs: list[Value]) -> Op:
        """Records the use of the tensors that it is given, and what that use shows of them."""
        operands = []
        for then, now in zip(self.start.inputs.values, inputs, strict=True):
            if (
                isinstance(then, Tensor)
                and isinstance(now, Tensor)
                and now.kind is not Kind.PLAIN
                and not now.parameter
            ):
                now.kind = then.kind if now.kind is Kind.UNKNOWN else now.kind
                now.dtype_tested |= then.dtype_tested
                now.owner.escaped |= then.owner.escaped
                operands.append(Operand(now, "input", None, ALWAYS, now.current_node(), now.graph))
        op = recorder.record(m, "call", operands)
        op.is_modelled = False
        op.random, op.stateful, called = self._traits
        op.calls_object, op.arguments = called is not None, called.arguments if called else {}
        return op

    def _sizes(self, inputs: list[Value]) -> dict[int, int]:
        shapes = (
            zip(then.shape, now.shape, strict=False)
            for then, now in zip(self.start.inputs.values, inputs, strict=True)
            if then is not now and isinstance(then, Tensor) and isinstance(now, Tensor) and then.shape and now.shape
        )
        return {then: now for pairs in shapes for then, now in pairs if type(then) is Symbol and then != now}

    @cached_property
    def _traits(self) -> tuple[bool, bool, Op | None]:
        ops = self.outputs.ops
        called = next((op for op in reversed(ops) if op.calls_object), None)
        return any(op.random for op in ops), any(op.stateful for op in ops), called

    def _store(self, replay: Replay, store: _Store) -> None:
        m = replay.m
        holder = None if store.holder is None else replay.inputs[store.holder]
        cells = holder.cells if isinstance(holder, Instance | Sequence | Mapping) else store.cells
        old = cells.get(store.key)
        choices = [(guard, value) for guard, make in store.recipes if (value := make(replay) if make else old)]
        for _, value in choices:
            if isinstance(value, Tensor):
                value.owner.escaped = True
        if self.empties and isinstance(old, Sequence):
            m.trace.emptyings.append(Emptying(m.now()))
            m.trace.emptyings[-1].sequence = old
        if isinstance(holder, Sequence):
            holder.filled_in.add(m.iterations)
        m.heap.store(cells, store.key, join(choices) if choices else None)
