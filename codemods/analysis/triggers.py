"""What a rule's triggers are made of: words of the tree, as `syntax.words` gathers them, and flows between them.

A function is interpreted with no caller only if some trigger fires on it, or on the code that it can reach.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass

from codemods.analysis.table.autograd import CONSTRUCTORS
from codemods.analysis.table.layers import LAYERS
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Operation
from codemods.syntax import words


@dataclass(frozen=True, eq=False)
class Flow:
    """Counts as a word where the operand of one of the `sinks` may be computed with one of the `sources`."""

    sources: frozenset[str]
    sinks: frozenset[str]
    barriers: frozenset[str]  # functions, methods and attributes that a source does not get through


Triggers = tuple[tuple[frozenset[Hashable], ...], ...]  # alternatives, each of which needs a word from each of its sets

ARGUMENT = "argument"  # the source that stands for a function's parameters
DERIVED = "derived"  # stands for an attribute into whose value, in the constructor, a flow holds
_SIZES = frozenset({"len", "range", "int", "shape", "size", "dim", "ndim", "numel", "item", "dtype", "device"})
_TYPES = ("Float", "Double", "Half", "Long", "Int", "Short", "Char", "Byte", "Bool")
_OPERATORS = {"div": "Div", "pow": "Pow", "eq": "Compare", "t": "T", "transpose": "mT"}


def when(*needs: Iterable[Hashable]) -> Triggers:
    """Join alternatives with `+`."""
    return (tuple(map(frozenset, needs)),)


def flows(sources: Iterable[str], *, into: Iterable[str], unless_through: Iterable[str] = ()) -> frozenset[Hashable]:
    return frozenset({Flow(frozenset(sources), frozenset(into), _SIZES.union(unless_through))})


def fire(triggers: Triggers, found: Collection[Hashable]) -> bool:
    misses = frozenset(found).isdisjoint
    return any(not any(map(misses, needs)) for needs in triggers)


def operations(test: Callable[[Operation], object]) -> frozenset[str]:
    """The functions, methods, operators and layers that run a row for which the test holds."""
    rows = {row.spelling for row in OPERATIONS.values() if test(row)}
    layers = [name for name, layer in LAYERS.items() if layer.runs in rows or test(OPERATIONS[layer.runs])]
    return frozenset([*rows, *(f"{name}_" for name in rows), *layers, *filter(None, map(_OPERATORS.get, rows))])


BACKWARD = frozenset({"backward", "autograd", "manual_backward", "Trainer"})
FLAGS = frozenset({"requires_grad", "requires_grad_", "requires_grad="})
LEAVES = FLAGS | {"Parameter", "parameters", "named_parameters"} | {name for name, row in LAYERS.items() if row.weights}
CONSTRUCTING = frozenset({*CONSTRUCTORS, "Variable", *(f"{name}Tensor" for name in _TYPES)})
TENSORS = operations(lambda row: True) | LEAVES | CONSTRUCTING | {ARGUMENT}
WRITING = (words.STORES_ITEM, words.UPDATES, *(f"{name}_" for name in OPERATIONS))
WRITES = flows(TENSORS, into=WRITING)

# A write that an option of a layer or of a function asks for needs a word from each of these.
_SWITCHABLE = {
    name: row for table in (OPERATIONS, LAYERS) for name, row in table.items() if "inplace" in row.parameters
}
SWITCHES = {"inplace=", *(f"{name}/{row.parameters.index('inplace') + 1}" for name, row in _SWITCHABLE.items())}


def on_write(*needs: Iterable[Hashable]) -> Triggers:
    """Fires on a write of any spelling, together with these."""
    return when(WRITES | {"out=", "max_norm="}, *needs) + when(SWITCHES, _SWITCHABLE, *needs)
