"""The interpreter's state, the forking and joining of branches, and what it asks of libraries."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any, Protocol

from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.guards import ALWAYS, Guard, implies, opposite, outcomes, possible
from codemods.analysis.facts.heap import Changes, Heap, join
from codemods.analysis.facts.program import Class, Frame, Function, Instance, Method, Site
from codemods.analysis.facts.trace import Condition, Event, Iterations, Mention, Moment, Trace
from codemods.analysis.facts.values import (
    NONE,
    PLAIN,
    Cells,
    Symbol,
    Tensor,
    Union,
    Value,
    make,
    options,
    tensors_in,
    unknown,
)
from codemods.analysis.modules import Modules

# Primes, so that the product of two stand-ins is no third one.
_STAND_INS = [n for n in range(10_007, 13_000, 2) if all(n % d for d in range(3, 115, 2))]

Split = tuple[Guard | None, Guard | None]  # what holds when a test is true, and when false; None if it cannot be


@dataclass
class Exits:
    """The ways out of a function or a loop pass, to be joined where they meet."""

    mark: int
    taken: list[tuple[Guard, Changes, Value]] = field(default_factory=list)


Read = tuple[Cells, Hashable, Value | None]


@dataclass
class Repeats:
    """What `codemods.analysis.interpreter.repeats` keeps, and what it is told of the running code."""

    reads: list[Read] = field(default_factory=list)  # of attributes, and of variables that are not the function's own
    flagged: list[Tensor] = field(default_factory=list)  # each tensor whose `requires_grad` was set
    consulted: Guard = ALWAYS  # both outcomes of each unknown test that was made
    costs: dict[ast.AST, int] = field(default_factory=dict)  # of a call of each function
    calls: dict[Hashable, Any] = field(default_factory=dict)
    settled_loops: set[Hashable] = field(default_factory=set)
    updates: dict[Hashable, int] = field(default_factory=dict)  # full runs of each loop over gradients or weights


@dataclass(eq=False)
class Native(Value):
    """A callable that the analysis implements."""

    run: Callable[[Machine, Arguments], Value]


class Model(Instance):
    """An object whose class is, or derives from, a library's. A subclass says what that class does."""

    methods: Collection[str] = ()  # those that `call_method` knows

    @classmethod
    def class_attribute(cls, subclass: Class, name: str) -> Value:
        return unknown()

    def construct(self, m: Machine, arguments: Arguments) -> None:
        """Runs the library's constructor."""

    def attribute(self, m: Machine, name: str, expression: ast.expr | None) -> Value | None:
        return Method(self, name, expression) if name in self.methods else None

    def refine(self, name: str, value: Value) -> Value:
        """What is read from an attribute that the project's own code has set to the value."""
        return value

    def storing(self, m: Machine, name: str, value: Value) -> None:
        """An attribute is about to be set."""

    def stored(self, m: Machine, value: Value) -> None:
        """An attribute has been set to the value."""

    def overridden(self, m: Machine, name: str) -> None:
        """The project's own method of that name has run."""

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value | None:
        """None, here and below, says that nothing is known."""

    def call(self, m: Machine, arguments: Arguments) -> Value | None:
        """The object itself is called."""

    def elements(self, m: Machine) -> Callable[[int], Value] | None:
        """What iteration gives at each position."""

    def recording_inside(self, m: Machine) -> bool | None:
        """The gradient mode in a `with` block that it manages."""
        return m.recording

    def is_a(self, dotted: str) -> bool | None:
        """Answers `isinstance` for a library's class."""


class Libraries(Protocol):
    """All that is not Python's own semantics. `codemods.analysis.libraries` implements it."""

    CALLED_METHODS: list[str]  # those that a library's base class runs when its object is called

    def knows(self, dotted: str) -> bool: ...
    def member(self, dotted: str) -> Value: ...
    def call(self, m: Machine, dotted: str, arguments: Arguments) -> Value: ...
    def model_of(self, dotted: str) -> type[Model] | None: ...
    def decorate(self, m: Machine, name: str, function: Function, decorator: ast.expr) -> None: ...
    def tensor_attribute(self, m: Machine, tensor: Tensor, name: str, expression: ast.expr | None) -> Value: ...
    def set_tensor_attribute(self, m: Machine, tensor: Tensor, name: str, value: Value) -> None: ...
    def call_tensor_method(self, m: Machine, method: Method, arguments: Arguments) -> Value: ...
    def call_unknown(self, m: Machine, callee: Tensor, arguments: Arguments) -> Value: ...


class Machine(ABC):
    """Evaluation is recursive. Every module re-enters it through the four abstract methods, and in no other way."""

    @abstractmethod
    def evaluate(self, node: ast.expr, /) -> Value: ...
    @abstractmethod
    def run_block(self, block: list[ast.stmt], /) -> None: ...
    @abstractmethod
    def assign(self, target: ast.expr, given: Argument, /) -> None: ...
    @abstractmethod
    def call(self, callee: Value, arguments: Arguments, /) -> Value: ...

    def __init__(self, modules: Modules, libraries: Libraries, frame: Frame, limits: tuple[int, int]) -> None:
        self.modules, self.libraries, self.frame = modules, libraries, frame
        self.trace = Trace(frame.source, None)
        self.budget, self.deepest_call = limits  # expressions left to evaluate, and calls that may nest
        self.heap = Heap()
        self.guard: Guard = ALWAYS
        self.alive = True  # false after a return, raise, break or continue
        self.recording: bool | None = True
        self.iterations: Iterations = ()
        self.sampling = 0  # how many sampled loops are running
        self.unsure_weights = False  # parameters made now may be frozen by code that is not read
        self.lazily = False  # constructors are not run, and attributes are worked out on first use
        self.has_sparse = False  # some operation has made a sparse tensor
        self.differentiating = 0  # how many of MindSpore's gradient transforms are running
        self.statement: ast.stmt = ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)
        self.node: ast.AST = self.statement
        self.returns: Exits | None = None
        self.breaks: Exits | None = None
        self.continues: Exits | None = None
        self.module_frames = {frame.source.path: frame}
        self.memoised: Cells = {}
        self.repeats = Repeats()
        self.time = 0
        self._conditions: dict[Hashable, tuple[Guard, Guard]] = {}
        self._symbols = 0

    @property
    def site(self) -> Site:
        return make(Site, (self.frame, self.node, self.statement))

    def context(self) -> tuple[ast.AST, ...]:
        """The node that is running, and the calls that led to it."""
        nodes, caller = [self.node], self.frame.caller
        while caller is not None:
            nodes.append(caller.node)
            caller = caller.frame.caller
        return tuple(nodes)

    def now(self) -> Moment:
        self.time += 1
        site = make(Site, (self.frame, self.node, self.statement))
        return make(Moment, (self.time, site, self.guard, self.iterations))

    def effect(self) -> None:
        self.trace.effects.append(Event(self.now()))

    def mention(self, value: Value, node: ast.AST, stored: bool = False, container: Value | None = None) -> None:
        self.time += 1
        if isinstance(value, Tensor):
            held = [] if value.kind is PLAIN else [(ALWAYS, value)]
        else:
            held = tensors_in(value, ALWAYS, 2)
        if held:
            site = make(Site, (self.frame, node, self.statement))
            entry = make(Mention, (self.time, site, self.guard, stored, value, container))
            for _, tensor in held:
                tensor.mentions.append(entry)

    @contextmanager
    def gradient_mode(self, recording: bool | None) -> Iterator[None]:
        before, self.recording = self.recording, recording
        yield
        self.recording = before

    def symbol(self) -> Symbol:
        self._symbols += 1
        return Symbol(_STAND_INS[self._symbols % len(_STAND_INS)])

    def condition(self, key: Hashable | None = None) -> tuple[Guard, Guard]:
        """The two guards of an unknown test. The same key gives the same test."""
        key = object() if key is None else key
        if key not in self._conditions:
            self._conditions[key] = outcomes(len(self._conditions) + 1)
            self.trace.conditions.append(Condition(self.site, key))
        yes, no = self._conditions[key]
        self.repeats.consulted |= yes | no
        return yes, no

    def note_branches(self, split: Split) -> None:
        """The program has an arm for each outcome, so each is taken to happen in some run."""
        if None not in split:
            self.trace.branches.update(self.guard | guard for guard in split if guard)

    def narrow(self, value: Value) -> Value:
        """Drops the alternatives that the branches taken so far rule out."""
        if type(value) is not Union:
            return value
        guard = self.guard
        left = tuple([option for option in value.options if possible(option[0] | guard)])
        if len(left) == 1 and (len(value.options) > 1 or implies(self.guard, left[0][0])):
            return left[0][1]
        return Union(left) if left else unknown()

    def fork(self, arms: Iterable[tuple[Guard | None, Callable[[], Value | None]]]) -> Value:
        """Runs each arm that is possible from the same state, then joins their states and values."""
        entry = self.guard
        open_arms = [(guard, run) for guard, run in arms if guard is not None and possible(guard | entry)]
        if len(open_arms) == 1:
            self.guard |= open_arms[0][0]
            return open_arms[0][1]() or NONE
        exits = Exits(self.heap.mark())
        recording, node = self.recording, self.node
        endings = set()
        for guard, run in open_arms:
            self.guard, self.alive, self.recording, self.node = entry | guard, True, recording, node
            value = run()
            if self.alive:
                endings.add(self.recording)
                self.leave(exits, value or NONE)
            self.heap.undo(exits.mark)
        self.recording, self.node = endings.pop() if len(endings) == 1 else None if endings else recording, node
        self.guard, self.alive = entry, not open_arms
        return self.meet(exits) if open_arms else unknown()

    def each(self, value: Value, action: Callable[[Value], Value | None]) -> Value:
        """Applies an action to every alternative of a value."""
        if type(value) is not Union:
            return action(value) or NONE
        found = value.options
        if len(found) == 1:
            return action(found[0][1]) or NONE

        def arm(option: Value) -> Callable[[], Value | None]:
            return lambda: action(option)

        entry = self.guard
        result = self.fork((guard, arm(option)) for guard, option in found)
        self.guard = entry
        return result

    def where_present(self, member: Value, action: Callable[[Value], Value], otherwise: Value) -> Value:
        """As `each`, for an element that only some branches may have added to its list."""
        entry = self.guard
        needed = reduce(and_, (guard for guard, _ in options(member))) & ~entry
        if not needed:
            return self.each(member, action)
        if needed.bit_count() == 1:
            present, absent = needed, opposite(needed)
        else:
            present, absent = self.condition(("all", needed))
        result = self.fork([(needed | present, lambda: self.each(member, action)), (absent, lambda: otherwise)])
        self.guard = entry
        return result

    def leave(self, exits: Exits | None, value: Value = NONE) -> None:
        if exits is not None:
            exits.taken.append((self.guard, self.heap.changes(exits.mark), value))
        self.alive = False

    def meet(self, exits: Exits, value: Value = NONE) -> Value:
        """Joins the recorded exits with the path that is still running, if one is."""
        if not exits.taken:
            return value
        if self.alive:
            self.leave(exits, value)
        self.heap.undo(exits.mark)
        shared = exits.taken[0][0]
        for guard, _, _ in exits.taken:
            shared &= guard
        self.heap.merge([(guard & ~shared, changes) for guard, changes, _ in exits.taken])
        self.guard, self.alive = shared, True
        return join([(guard & ~shared, result) for guard, _, result in exits.taken])
