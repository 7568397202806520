"""How many passes of a sampled loop are worth running."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager

from codemods.analysis.facts.heap import Changes
from codemods.analysis.facts.program import Instance
from codemods.analysis.facts.trace import Marker
from codemods.analysis.facts.values import NONE, Const, Items, Kind, Sequence, Tensor, Value, options, tensors_in
from codemods.analysis.interpreter.repeats.calls import event_counts
from codemods.analysis.machine import Machine
from codemods.source.blocks import blocks_of
from codemods.syntax.scopes import Scope, names_bound_by

MOST_PASSES = 4
_UPDATES_IN_FULL = 2

_Facts = dict[tuple[int, Hashable], frozenset[Hashable]]


class Sampling:
    """One run of a loop. It gets two passes, and up to two more while the tensors that it carries change.

    Nested loops would multiply those passes. So where an earlier run began as this one does, and its later passes
    changed no fact, the first pass is enough.
    """

    def __init__(self, m: Machine, mark: int) -> None:
        self._m, self._mark, self._node, self._context = m, mark, m.node, m.context()
        self._events, self._visited = len(m.trace.backwards) + len(m.trace.writes), len(m.trace.visited)
        self._key: Hashable = None
        self._first: _Facts = {}
        self._carried: dict[Hashable, frozenset[Hashable]] = {}

    def passes_wanted(self, done: int) -> int:
        """To be asked after each pass."""
        if done == 1 and not self._m.modules.in_full and self._is_settled():
            self._m.modules.shortcuts += 1
            return 1
        if (self._is_changing() or done == 1) and done < MOST_PASSES:
            return done + 1
        self._note_if_settled()
        return done

    def _is_settled(self) -> bool:
        m, trace = self._m, self._m.trace
        changes = m.heap.changes(self._mark)
        self._first = {place: _facts(value) for place, (_, value) in changes.items()}
        # A write or a backward pass is judged by what surrounds it.
        is_eventful = len(trace.backwards) + len(trace.writes) > self._events
        own = frozenset((key, self._first[at, key]) for (at, key), (c, _) in changes.items() if c is m.frame.cells)
        self._key = self._node, m.recording, own, is_eventful and (self._context, _with_graphs(m))
        return len(trace.visited) == self._visited and self._key in m.repeats.settled_loops

    def _is_changing(self) -> bool:
        """Whether the next pass would begin with other tensors than the last one did."""
        cells = self._m.frame.cells
        held = (
            (name, tensors_in(cells[name], depth=0))
            for name in (cells if self._m.modules.in_full else self._m.frame.scope.asked(_carried_names, self._node))
            if name in cells
        )
        now: dict[Hashable, frozenset[Hashable]] = {
            name: frozenset((tensor.dtype, tensor.graph) for _, tensor in found) for name, found in held
        }
        before, self._carried = self._carried, now
        return before != now

    def _note_if_settled(self) -> None:
        before: Changes = self._m.heap.earlier(self._mark)
        for place, (cells, old) in before.items():
            first = self._first.get(place) or (old and _facts(old))
            if first and (place in self._first or place[1] != "items") and first != _facts(cells.get(place[1])):
                return
        self._m.repeats.settled_loops.add(self._key)


class Initialising:
    """One run of a loop over the parts of a model. A pass that only sets first values speaks for all of its kind."""

    def __init__(self, m: Machine) -> None:
        self._m = m
        self._done: set[Hashable] = set()

    def run(self, element: Value, body: Callable[[Value], None]) -> None:
        m, kind = self._m, _kind_of(element)
        if kind is None or m.trace.backwards:
            return body(element)
        if kind in self._done:
            return None
        trace, mark, flagged = m.trace, m.heap.mark(), len(m.repeats.flagged)
        events, ops, writes = event_counts(trace), len(trace.ops), len(trace.writes)
        body(element)
        is_local = all(cells is m.frame.cells for cells, _ in m.heap.changes(mark).values())
        is_quiet = not trace.backwards and event_counts(trace) == events and len(m.repeats.flagged) == flagged
        sets_values = len(trace.writes) > writes and all(
            not w.op.recording or w.untracked for w in trace.writes[writes:]
        )
        if m.alive and is_local and is_quiet and (sets_values or len(trace.ops) == ops):
            self._done.add(kind)
        return None


@contextmanager
def updating(m: Machine, count: int) -> Iterator[list[int]]:
    """The positions to visit in a long list of weights. A hand-written optimizer goes through it many times a step."""
    trace, key = m.trace, (m.node, count)
    if m.repeats.updates.get(key, 0) >= _UPDATES_IN_FULL and not m.modules.in_full:
        m.modules.shortcuts += 1
        yield [0, count - 2, count - 1]
        return
    flagged, writes, reads = len(m.repeats.flagged), len(trace.writes), len(trace.by_name[Marker.READ_GRAD])
    events = event_counts(trace), len(trace.backwards)
    yield list(range(count))
    updates = len(trace.writes) > writes or len(trace.by_name[Marker.READ_GRAD]) > reads
    is_quiet = len(m.repeats.flagged) == flagged and (event_counts(trace), len(trace.backwards)) == events
    if updates and is_quiet and trace.backwards:
        m.repeats.updates[key] = m.repeats.updates.get(key, 0) + 1


def _kind_of(element: Value) -> Hashable:
    if not isinstance(element, Instance):
        return None
    return element.cls, element.library_class, element.cells.get("bias") is NONE


def _with_graphs(m: Machine) -> frozenset[Hashable]:
    """The variables, and the attributes of `self`, that hold a computed tensor with a graph."""
    attributes = m.frame.receiver.cells if isinstance(m.frame.receiver, Instance) else {}
    held = ((name, tensors_in(value, depth=1)) for name, value in (*m.frame.cells.items(), *attributes.items()))
    return frozenset(name for name, found in held if any(tensor.graph and not tensor.leaf for _, tensor in found))


def _facts(value: Value | None) -> frozenset[Hashable]:
    if value is None:
        return frozenset({None})
    if isinstance(value, Items):
        return frozenset({Items, *(fact for item in value.values[-2:] for fact in _facts(item))})
    return frozenset(map(_fact, (one for _, one in options(value))))


def _fact(value: Value) -> Hashable:
    if isinstance(value, Tensor):
        return Kind.PLAIN if value.kind is Kind.PLAIN else (value.dtype, value.graph)
    if isinstance(value, Const):  # a count is a constant at first
        return Kind.PLAIN if isinstance(value.value, int | float) and type(value.value) is not bool else value.value
    if isinstance(value, Sequence):
        return frozenset(tensor.graph for _, tensor in tensors_in(value, depth=1))
    return type(value).__name__


def _carried_names(_: Scope, loop: ast.AST) -> frozenset[str]:
    return frozenset(_read_first([loop], set()) if isinstance(loop, ast.For | ast.AsyncFor | ast.While) else ())


def _read_first(block: Iterable[ast.stmt], bound: set[str]) -> set[str]:
    """The names that the statements may read before they bind them. It adds those that they always bind to `bound`."""
    found: set[str] = set()
    for statement in block:
        inner = blocks_of(statement)
        for part in ast.iter_child_nodes(statement):
            if isinstance(part, ast.expr | ast.withitem):
                names = (node for node in ast.walk(part) if isinstance(node, ast.Name))
                is_update = isinstance(statement, ast.AugAssign)
                found.update(n.id for n in names if n.id not in bound and (is_update or type(n.ctx) is ast.Load))
        bound.update(names_bound_by(statement))
        endings = [bound if isinstance(statement, ast.With) else set(bound) for _ in inner]
        for body, ending in zip(inner, endings, strict=True):
            found |= _read_first(body, ending)
        if isinstance(statement, ast.If) and statement.orelse:
            bound.update(set.intersection(*endings))
    return found
