"""What the interpreter saw the program do, in order."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple, TypeVar

from codemods.analysis.facts.arguments import Argument, flag
from codemods.analysis.facts.guards import ALWAYS, Guard
from codemods.analysis.facts.program import Class, Frame, Function, Instance, Site
from codemods.analysis.facts.values import Sequence, Tensor, Union, Value
from codemods.analysis.table.schema import Memory, Operation
from codemods.source.text import Source

T = TypeVar("T")
_NO_ROW = Operation("", ())


@dataclass(eq=False)
class Loop:
    """One run of a loop, a comprehension, or an optimizer that calls its closure repeatedly."""

    site: Site
    start: int
    certain: bool = False  # it is known to run at least once
    sampled: bool = True  # a few passes stand for all
    beginnings: list[int] = field(default_factory=list)  # the time at which each pass began


Iterations = tuple[tuple[Loop, int], ...]


class Moment(NamedTuple):
    time: int
    site: Site
    guard: Guard
    iterations: Iterations


class Event:
    def __init__(self, moment: Moment) -> None:
        self.time, self.site, self.guard, self.iterations = moment

    def is_in_pass_of(self, other: Event) -> bool:
        """Whether it happens in the same pass of every loop that is around `other`."""
        return self.iterations[: len(other.iterations)] == other.iterations


class Mention(NamedTuple):
    """A name, attribute or subscript that read a tensor or was bound to it."""

    time: int
    site: Site
    guard: Guard
    stored: bool
    held: Value  # the tensor itself, or a container of it
    container: Value | None  # the object or list that it was put in

    @property
    def direct(self) -> bool:
        return isinstance(self.held, Tensor | Union)


class Operand(NamedTuple):
    """A tensor as an operation found it."""

    tensor: Tensor
    parameter: str
    expression: ast.expr | None
    guard: Guard
    node: Op | None
    graph: bool | None


class Saved(NamedTuple):
    tensor: Tensor
    operand: Operand | None  # none for the result
    certain: bool
    wanted_by: tuple[Operand, ...] = ()  # it is saved if one of these has a graph; none if a copy may be
    by_cudnn: bool = False  # certain on a GPU, and not saved on the CPU


class Marker(StrEnum):
    """The names of the events in `Trace.ops` that are no operation of torch's."""

    LEAF = auto()  # a tensor starts to want a gradient
    READ_GRAD = auto()
    OPTIMISE = auto()  # an optimizer is given a tensor
    MEMBER = auto()  # a module keeps a computed tensor as an attribute
    POSITIONS = auto()  # the indices that `max`, `sort` and the like also return
    DATA_ITEM = auto()  # `x.data[i]`
    SET_DATA = auto()
    SET_VOLATILE = auto()
    CLIP_GRADIENTS = auto()
    UNSCALE = auto()  # a scaler takes its scale off the gradients, or tells it
    CHECKPOINT = auto()  # a reentrant one, none of whose inputs has a graph; its argument is the weights inside


class Op(Event):
    """A tensor operation, which is also a node of the graph. One that has no `row` is not in the table."""

    row: Operation | None = None
    result: Tensor | None = None
    graph: bool | None = False  # autograd recorded it
    recording = True
    is_modelled = True  # its result is known to depend on its operands
    frees_buffers = False  # a backward pass frees something in it
    random = False
    stateful = False
    detaches = False  # it drops a graph that its author may have wanted
    calls_object = False  # an unknown object was called, as a model or a loss is
    constructs = False  # a library's call that took no tensor, so it may have made a module
    in_place = False
    autocast = False  # it may have run under autocast
    layer: Instance | None = None
    custom: Class | None = None  # the autograd function that it applies
    inside_container = False  # it ran inside a container, and no expression stands for its result
    saved: tuple[Saved, ...] = ()
    previous: Op | None = None  # of a write that may not happen: what the tensor held before

    def __init__(self, moment: Moment, name: str, operands: list[Operand], arguments: dict[str, Argument]) -> None:
        self.time, self.site, self.guard, self.iterations = moment
        self.name, self.operands, self.arguments = name, operands, arguments
        self.consumers: list[Op] = []

    @property
    def traits(self) -> Operation:
        """Its row, or one in which every column has its default."""
        return self.row or _NO_ROW

    @property
    def label(self) -> str:
        """Its name as a message gives it."""
        return (self.layer.library_class if self.layer else None) or self.traits.spelling or self.name

    def operands_for(self, parameter: str | None) -> list[Operand]:
        return [operand for operand in self.operands if operand.parameter == parameter]


@dataclass(eq=False)
class Write:
    op: Op
    target: Tensor
    expression: ast.expr | None
    guard: Guard
    time: int
    graph_before: bool | None
    leaf: bool  # the base was a leaf that wants a gradient

    @property
    def untracked(self) -> bool:
        return any(tensor.link is Memory.UNTRACKED for tensor in self.target.lineage())

    @property
    def sources(self) -> list[Operand]:
        return [operand for operand in self.op.operands if operand.parameter != "input"]


class Backward(Event):
    """`backward()` or `autograd.grad()`. One is `assumed` after a function that no caller was seen for."""

    roots: list[Operand]
    inputs: list[Operand] | None = None
    retains: bool | None = False
    creates_graph: bool | None = False
    returns_gradients = False
    op: Op | None = None  # what `autograd.grad` returned
    assumed = False
    arguments: dict[str, Argument]

    @property
    def allows_unused(self) -> bool:
        return any(flag(self.arguments.get(name)) is not False for name in ("allow_unused", "materialize_grads"))


@dataclass(eq=False)
class Optimizer:
    leaves: list[Tensor]
    complete: bool  # `leaves` lists all that it owns
    site: Site | None
    expression: ast.expr | None = None


class Update(Event):
    """A step, or a clearing of gradients."""

    scaler: Argument | None = None  # the one that takes the step, unless it is known to be disabled

    def __init__(self, moment: Moment, optimizer: Optimizer, expression: ast.expr | None = None) -> None:
        super().__init__(moment)
        self.optimizer, self.expression = optimizer, expression


class Replacement(Event):
    """A layer is put into a model whose parameters an optimizer already has."""

    optimizer: Optimizer
    added: list[Tensor]


class ModuleFlag(Event):
    """`requires_grad` is assigned on a module."""

    module: Instance


class Handover(Event):
    """Code that was not read receives an object or a function."""

    def __init__(self, moment: Moment, value: Value) -> None:
        super().__init__(moment)
        self.value = value


class Emptying(Event):
    sequence: Sequence


class Condition(NamedTuple):
    """An unknown test, where it was first made."""

    site: Site
    question: Hashable


@dataclass
class Step:
    """One of two calls of a module in a row."""

    site: Site
    start: int
    returned: list[Operand]
    kept: dict[tuple[Instance, str], list[Operand]]  # what each attribute of it, or of a part, holds afterwards


class Trace:
    def __init__(self, source: Source, entry: Function | None) -> None:
        self.source = source
        self.entry = entry  # none for the file's top level
        self.top: Frame | None = None  # the frame that it began in, once that has run
        self.ops: list[Op] = []
        self.by_name: defaultdict[str, list[Op]] = defaultdict(list)
        self.writes: list[Write] = []
        self.reshapings: list[Write] = []  # in place; they only matter to what backward has saved
        self.backwards: list[Backward] = []
        self.optimizers: list[Optimizer] = []
        self.steps: list[Update] = []
        self.clearings: list[Update] = []
        self.emptyings: list[Emptying] = []
        self.replacements: list[Replacement] = []
        self.module_flags: list[ModuleFlag] = []
        self.effects: list[Event] = []  # output, and changes to objects
        self.called: set[tuple[str, int]] = set()  # the functions entered from a call, by file and line
        self.covered: list[tuple[str, int]] = []  # the functions of its own file that a training program ran whole
        self.visited: set[ast.AST] = set()  # the calls that were evaluated
        self.returned: list[tuple[Guard, Value]] = []  # by the entry
        self.handed_over: list[Handover] = []
        self.conditions: list[Condition] = []  # in the order of their bits in a guard, after the training mode
        self.branches: set[Guard] = set()  # what holds in each arm of the tests that were written
        self.exits: Guard = ALWAYS  # the outcomes of tests that only decide whether to raise or to leave a loop
        self.is_exhausted = False  # its budget ran out
        self.complete = True  # no limit cut the interpretation short
        self.mixed_precision = False
        self.autocast: dict[ast.AST, bool] = {}  # the `with` blocks and functions that switch it on or off
        self.speculative = False  # a lone expression, read without what comes before it
        self.run_twice: Callable[[], tuple[Trace, Step, Step]] | None = None  # calls the entry's object in two steps
        self._derived: dict[Callable[..., Any], Any] = {}

    @property
    def key(self) -> tuple[str, int] | None:
        """The `Scope.key` of the function that it began in."""
        return None if self.entry is None else (self.source.path, self.entry.node.lineno)

    def named(self, *names: str) -> list[Op]:
        return [op for name in names for op in self.by_name.get(name, ())]

    def derived(self, question: Callable[[Trace], T]) -> T:
        """The answer to a question that several rules ask, worked out once."""
        if question not in self._derived:
            self._derived[question] = question(self)
        answer: T = self._derived[question]
        return answer
