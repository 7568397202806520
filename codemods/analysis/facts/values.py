"""The values that the interpreter computes with. Every fact about one can be unknown."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeVar

from codemods.analysis.facts.guards import ALWAYS, Guard
from codemods.analysis.table.schema import Memory

if TYPE_CHECKING:  # a tensor knows its operation, and an operation its tensors
    from codemods.analysis.facts.trace import Mention, Op, Write

V = TypeVar("V", bound="Value")

make = tuple.__new__  # builds a named tuple from all its fields, in half the time that its class takes


class Value:
    pass


Cells = dict[Hashable, Value]
Shape = tuple[int, ...]


class Symbol(int):
    """An unknown size. It is a large prime, so that products and strides can still be computed and compared."""


class Const(Value):
    def __init__(self, value: object) -> None:
        self.value = value


class LoopInvariant(Const):
    """A number that is the same in every pass of the sampled loops around it."""


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


def constant(value: object) -> Const:
    return NONE if value is None else TRUE if value is True else FALSE if value is False else Const(value)


class External(Value):
    """Something from outside the project, by its dotted name."""

    def __init__(self, name: str) -> None:
        self.name = name


class Kind(Enum):
    TENSOR = auto()
    ARRAY = auto()  # NumPy's
    PLAIN = auto()  # a number, a string, or other data that holds no tensor
    UNKNOWN = auto()


# For the busiest code: before Python 3.12, to read a member from its enum takes ten times as long.
TENSOR, PLAIN, UNKNOWN = Kind.TENSOR, Kind.PLAIN, Kind.UNKNOWN


class Tensor(Value):
    """A tensor, or any value that the analysis cannot see into. The class attributes are the unknown defaults."""

    dtype: str | None = None
    shape: Shape | None = None
    strides: tuple[int, ...] | None = None
    contiguous: bool | None = None
    has_values_above_one = False  # it holds whole numbers above 1, so it is no mask

    origin: Op | None = None
    parent: Tensor | None = None  # the tensor whose memory it shares
    link = Memory.FRESH
    may_alias: Tensor | None = None  # the tensor whose memory it may share
    region: tuple[Value, ...] | None = None  # the subscript that cut it from its parent
    repeated_axes: frozenset[int] | None = None  # of an expansion, where known

    # These are read on `root`.
    has_graph: bool | None = None
    node: Op | None = None
    leaf = False
    parameter = False

    # These are read on `owner`.
    outside = False  # code that was not followed made it, and may hold it
    escaped = False  # code that was not followed received it
    returned = False  # by the function that the trace began in
    role: str | None = None  # "argument", "setting", "loaded", "gradient", "saved", "size", or "type" for a test of one

    default: str | None = None  # of an option or a parameter: one text that it may be
    stands_for: Union | None = None  # too many alternatives to follow, whose graphs it gets when it is first used
    length_of: Items | None = None  # it is the length of these
    holder: Tensor | None = None  # the unknown object that it is an attribute of
    weights: Tensor | None = None  # for an unknown module: one stand-in for all its parameters
    dtype_tested = False
    writes: tuple[Write, ...] = ()
    computed_from: tuple[Value, ...] = ()  # of a number or a truth value
    exports: tuple[Op, ...] = ()  # of a number or an array: the calls that took its values out of tensors

    def __init__(self, kind: Kind, has_graph: bool | None = None) -> None:
        self.kind = kind
        self.has_graph = has_graph
        self.root = self  # the base, as autograd sees it
        self.owner = self  # the tensor that allocated the memory
        self.mentions: list[Mention] = []
        self.users: list[Op] = []
        self.members: dict[Hashable, Value] = {}  # so that asking twice gives the same unknown
        self.aliases: list[Tensor] = []  # on `owner`: all that share, or may share, its memory

    @property
    def is_tensor(self) -> bool:
        """Whether it is known to be one."""
        return self.kind is TENSOR or self.owner.kind is TENSOR

    @property
    def graph(self) -> bool | None:
        return self.root.has_graph

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def current_node(self) -> Op | None:
        """The operation that last defined its values: a write to the base rebases every view."""
        latest, own = self.root.node, self.origin
        if self.root is self or own is None or (latest is not None and latest.time > own.time):
            return latest
        return own

    def lineage(self) -> Iterator[Tensor]:
        """Itself, then each tensor that it is a view of."""
        tensor: Tensor | None = self
        while tensor is not None:
            yield tensor
            tensor = tensor.parent


class Counter(Tensor):
    """A loop's index in one sampled pass. Adding 1 gives the next pass's index, so tests of the two can agree."""

    def __init__(self, position: int, start: int | None) -> None:
        super().__init__(Kind.PLAIN, False)
        self.dtype, self.position, self.start = "int64", position, start
        self._next: Counter | None = None

    def later(self, passes: int) -> Counter:
        if passes == 0:
            return self
        self._next = self._next or Counter(self.position + 1, self.start)
        return self._next.later(passes - 1)


class Phase(Tensor):
    """A count modulo a period."""

    def __init__(self, counter: Counter, period: Value) -> None:
        super().__init__(Kind.PLAIN, False)
        self.dtype, self.counter, self.period = "int64", counter, period


def unknown() -> Tensor:
    value = Tensor(UNKNOWN)
    value.outside = True
    return value


def plain(dtype: str | None = None) -> Tensor:
    value = Tensor(PLAIN, False)
    value.dtype = dtype
    return value


def computed_from(result: V, *sources: Value, by: Op | None = None) -> V:
    """Notes which tensors a number or an array has its values from. `by` is a call that takes them out itself."""
    exports = [op for source in sources for op in getattr(source, "exports", ())]
    exports += [by] if by is not None and (by.operands or exports) else []
    if exports and isinstance(result, Tensor):
        result.exports = tuple(dict.fromkeys(exports))[-4:]
    return result


class Union(Value):
    """One of several values, each with the branches that lead to it."""

    def __init__(self, options: tuple[tuple[Guard, Value], ...]) -> None:
        self.options = options


def options(value: Value) -> tuple[tuple[Guard, Value], ...]:
    return value.options if type(value) is Union else ((ALWAYS, value),)


_LONGEST = 1024  # items of a sequence, past which each distinct one is kept once


class Items(Value):
    """A sequence's contents at one moment. Unless `exact`, they are only samples."""

    def __init__(self, values: tuple[Value, ...], exact: bool = True) -> None:
        if len(values) > _LONGEST:  # or `x = x * 2`, line after line, would fill the memory
            values, exact = tuple(dict.fromkeys(values)), False
        self.values, self.exact = values, exact


class Sequence(Value):
    names: tuple[str, ...] = ()  # of a named tuple's fields
    born = 0  # when a list display made it
    every = False  # a loop must visit each element, as for `parameters()`

    def __init__(self, kind: str, values: tuple[Value, ...], exact: bool = True) -> None:
        self.kind = kind
        self.cells: Cells = {"items": Items(values, exact)}
        self.filled_in: set[object] = set()  # the loop passes that added to it

    @property
    def items(self) -> Items:
        found = self.cells.get("items")
        return found if isinstance(found, Items) else Items((), False)


class Mapping(Value):
    """A dict. It is `open` when it may hold keys that are not known."""

    def __init__(self, cells: Cells, is_open: bool = False) -> None:
        self.cells, self.open = cells, is_open


class Slice(Value):
    def __init__(self, lower: Value, upper: Value, step: Value) -> None:
        self.lower, self.upper, self.step = lower, upper, step

    @property
    def whole(self) -> bool:
        return self.lower is NONE and self.upper is NONE and self.step is NONE


_CONTAINERS = (Sequence, Mapping)


def whole_number(value: Value | None) -> int | None:
    """The value as a known int."""
    return value.value if isinstance(value, Const) and type(value.value) is int else None


def tensors_in(value: Value, guard: Guard = ALWAYS, depth: int = 4) -> list[tuple[Guard, Tensor]]:
    """Every possible tensor in a value, looking into alternatives, sequences and dicts."""
    found: list[tuple[Guard, Tensor]] = []
    _gather(value, guard, depth, found)
    return found


def _gather(value: Value, guard: Guard, depth: int, found: list[tuple[Guard, Tensor]]) -> None:
    if isinstance(value, Tensor):
        if value.kind is not PLAIN:
            found.append((guard, value))
    elif type(value) is Union:
        for more, option in value.options:
            if type(option) is not Const:
                _gather(option, guard | more, depth, found)
    elif depth and isinstance(value, _CONTAINERS):
        for item in value.items.values if isinstance(value, Sequence) else value.cells.values():
            if type(item) is not Const:
                _gather(item, guard, depth - 1, found)
