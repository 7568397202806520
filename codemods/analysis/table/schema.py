"""The columns of the operation table."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property


class Memory(Enum):
    """How a result relates to the memory of the first argument."""

    FRESH = auto()
    VIEW = auto()
    EXPANDED = auto()  # several elements share one cell
    PIECE = auto()  # one of several outputs, which autograd forbids writing to
    RESHAPED = auto()  # a view where the strides allow, else a copy
    CONVERTED = auto()  # the same tensor where nothing changes, else a copy
    DETACHED = auto()  # shares memory and the version counter, not the graph
    UNTRACKED = auto()  # shares memory alone, so autograd misses its writes
    SAME = auto()  # what an in-place operation returns


@dataclass(frozen=True)
class Operation:
    """One row.

    `saves` pairs what backward needs (a parameter or "result") with the parameter whose gradient needs it, if
    only one does. "own" stands for a buffer that the program cannot reach, which a backward pass still frees.
    `dtype` and `shape` name a rule in dtypes.py and shapes.py.
    """

    name: str
    parameters: tuple[str, ...]
    saves: tuple[tuple[str, str | None], ...] = ()
    memory: Memory = Memory.FRESH
    dtype: str = "same"
    shape: str = "unknown"
    differentiable: bool = True
    random: bool = False
    method: bool = True  # tensors have a method of this name
    shared_name: bool = False  # so have arrays, strings, plots or communicators, so that a call proves no tensor
    in_place_only: bool = False
    in_place_saves: str | None = None  # in place of `saves`, for the in-place form
    additive: bool = False  # it adds or subtracts its arguments
    scales: bool = False  # it multiplies or divides them
    magnitude: bool = False  # it keeps a value's size or its sign, and not both
    selects: bool = False  # it only picks or repeats elements of its input
    replaces: bool = False  # it overwrites all of its target, whatever that held
    fills: bool = False  # it gives every element of its target the same value
    checks_overlap: bool = True  # in place, it refuses a target whose elements share memory
    rarely_copies: bool = False  # it copies only an input whose strides are unusual
    linear: bool = False  # a constant added to its input adds a constant to its result
    compares: bool = False  # it measures how far its first two arguments lie apart
    outputs: str = "one"  # "one", "many", "pair" for values and indices, or "named" for those of `results`
    results: tuple[tuple[str, str | None], ...] = ()  # each with its dtype if it carries no gradient
    variadic: bool = False  # its tensors are separate arguments, and not one list
    sparse: bool = False  # its result is a sparse tensor
    cudnn_saves_result: bool = False  # whatever the CPU's kernel does
    index: str | None = None  # the parameter that holds positions or classes
    accepts: frozenset[str] = frozenset()  # the dtypes that `index` may have; "float" means soft targets
    mask: str | None = None  # the parameter that should be bool
    packed: bool = True  # a new result has its last axis innermost in memory, if its operands do
    template: bool = False  # its tensor arguments lend a shape or type, and no values

    @property
    def saves_a_result(self) -> bool:
        return self.cudnn_saves_result or not dict(self.saves).keys().isdisjoint(["result", *dict(self.results)])

    @cached_property
    def spelling(self) -> str:
        """What a program calls it. "pad.edge" is the row that `pad` runs under some option."""
        return self.name if self.name.startswith("nn.") else self.name.partition(".")[0]


@dataclass(frozen=True)
class Layer:
    """A torch.nn module: its constructor's parameters, and the operation that calling it runs."""

    name: str
    parameters: tuple[str, ...]
    runs: str
    weights: tuple[str, ...] = ()
    stateful: bool = False  # a call in training mode changes its buffers
    states: int = 0  # how many tensors it returns beside its output; two come as a pair


def parse_saves(text: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (entry.partition(":") for entry in text.split())
    return tuple((saved, needed_by or None) for saved, _, needed_by in pairs)
