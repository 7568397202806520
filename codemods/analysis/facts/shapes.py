"""The shape and strides of a result. Sizes that are not known are `Symbol`s."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from codemods.analysis.facts.arguments import Argument, flag
from codemods.analysis.facts.values import (
    NONE,
    PLAIN,
    Const,
    Sequence,
    Shape,
    Slice,
    Symbol,
    Tensor,
    Union,
    Value,
    whole_number,
)
from codemods.analysis.table.schema import Operation

NewSymbol = Callable[[], Symbol]


def of(value: Value | None) -> Shape | None:
    if type(value) is not Union:
        return None if value is None else _of_one(value)
    shapes = {_of_one(option) for _, option in value.options}
    return shapes.pop() if len(shapes) == 1 else None


def _of_one(value: Value) -> Shape | None:
    if isinstance(value, Const):
        return ()
    if isinstance(value, Tensor):
        return () if value.kind is PLAIN and value.dtype else value.shape
    return None


def of_literal(value: Value, symbol: NewSymbol) -> Shape | None:
    if not isinstance(value, Sequence):
        return of(value)
    items = value.items
    inner = of_literal(items.values[0], symbol) if items.values else None
    return None if inner is None else (len(items.values) if items.exact else symbol(), *inner)


def size_from(value: Value, symbol: NewSymbol) -> int:
    if isinstance(value, Const) and isinstance(value.value, int):
        return value.value
    if isinstance(value, Tensor):
        stand_in = value.members.setdefault("<size>", Const(symbol()))
        return size_from(stand_in, symbol)
    return symbol()


def sizes_from(argument: Argument | None, symbol: NewSymbol) -> Shape | None:
    if argument is None or not isinstance(argument.value, Sequence) or not argument.value.items.exact:
        return None
    return tuple(size_from(item, symbol) for item in argument.value.items.values)


def with_rank(tensor: Tensor, rank: int, symbol: NewSymbol) -> Shape:
    """A shape for a tensor of which only the rank has become known, with the sizes that were read from it before."""
    read = (tensor.members.get(("size", axis)) or tensor.members.get(("size", axis - rank)) for axis in range(rank))
    sizes, unit = [symbol() if size is None else size_from(size, symbol) for size in read], _unit_axis(tensor, rank)
    return tuple(1 if axis == unit else size for axis, size in enumerate(sizes))


def _unit_axis(tensor: Tensor, rank: int) -> int | None:
    """The axis that `unsqueeze`, a `None` in a subscript or `keepdim` has left with size 1."""
    while (op := tensor.origin) is not None and op.operands:
        if op.traits.shape == "unsqueeze" or (op.traits.shape == "reduce" and flag(op.arguments.get("keepdim"))):
            return axis_of(op.arguments.get("dim"), rank)
        if len(region := tensor.region or ()) == rank and NONE in region:
            return region.index(NONE) if all(part is NONE or isinstance(part, Slice) for part in region) else None
        if op.traits.shape != "same" and op.name not in ("Parameter", "Variable"):
            break
        tensor = op.operands[0].tensor
    return None


def count(shape: Shape) -> int:
    total = prod(shape)
    return Symbol(total) if any(isinstance(size, Symbol) for size in shape) else total


def dense_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def strides_of(tensor: Tensor) -> tuple[int, ...] | None:
    return dense_strides(tensor.shape) if tensor.contiguous and tensor.shape is not None else tensor.strides


def strides_like(first: Tensor, shape: Shape | None) -> tuple[int, ...] | None:
    """An elementwise result is packed, with its axes in the order of its first operand's."""
    if shape is None or first.strides is None or len(first.strides) != len(shape) or 0 in first.strides:
        return None
    if first.shape is None or any(old == 1 != new for old, new in zip(first.shape, shape, strict=True)):
        return None
    order = sorted(range(len(shape)), key=first.strides.__getitem__, reverse=True)
    packed = dense_strides(tuple(shape[axis] for axis in order))
    return tuple(packed[order.index(axis)] for axis in range(len(shape)))


def is_dense(shape: Shape, strides: tuple[int, ...]) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, dense_strides(shape), strict=True))


def breaks(shape: Shape, strides: tuple[int, ...]) -> set[int]:
    """Where one run of adjacent axes ends and the next begins, as the product of the sizes before it."""
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    return {
        prod(size for size, _ in axes[: position + 1])
        for position in range(len(axes) - 1)
        if axes[position][1] != axes[position + 1][0] * axes[position + 1][1]
    }


def can_view(shape: Shape, strides: tuple[int, ...], wanted: Shape) -> bool | None:
    """Whether no wanted axis spans a break in the strides. None if the sizes cannot be matched up."""
    total = prod(shape)
    if not total or not wanted:
        return None
    if prod(wanted) != total:  # two stand-ins for one size, as in `heads * width` and `channels`
        others = {at: prod(wanted) // size for at, size in enumerate(wanted) if isinstance(size, Symbol)}
        at = next((at for at, rest in reversed(others.items()) if rest and not total % rest), None)
        if at is None:
            return None
        wanted = (*wanted[:at], total // others[at], *wanted[at + 1 :])
    return breaks(shape, strides) <= {prod(wanted[: position + 1]) for position in range(len(wanted))}


def axis_of(argument: Argument | None, rank: int, default: int | None = None) -> int | None:
    axis = default if argument is None else whole_number(argument.value)
    return axis % rank if axis is not None and -rank <= axis < rank else None


def axis_order(row: Operation, arguments: dict[str, Argument], rank: int | None) -> list[int] | None:
    """For a transposition: the old axis that each new axis is."""
    if row.shape == "permute":
        given = arguments.get("dims")
        if given is None or not isinstance(given.value, Sequence) or not given.value.items.exact:
            return None
        items = given.value.items.values
        order = [axis for item in items if (axis := axis_of(Argument(item), len(items))) is not None]
        return order if sorted(order) == list(range(len(items))) and rank in (None, len(items)) else None
    if row.name == "t":
        return [1, 0] if rank in (None, 2) else None
    if not rank:
        return None
    first, second = axis_of(arguments.get("dim0"), rank), axis_of(arguments.get("dim1"), rank)
    if first is None or second is None:
        return None
    return [second if axis == first else first if axis == second else axis for axis in range(rank)]


def repeated_axes(before: Shape | None, after: Shape | None) -> frozenset[int] | None:
    if before is None or after is None or len(before) > len(after):
        return None
    changed = [
        (axis, old)
        for axis, (old, new) in enumerate(zip((1,) * (len(after) - len(before)) + before, after, strict=True))
        if old != new
    ]
    # A size that is not known may be 1, or may only have another stand-in.
    return frozenset(axis for axis, _ in changed) if all(old == 1 for _, old in changed) else None


def repeats_nothing(source: Tensor, after: Shape | None) -> bool:
    """For a source of unknown shape: each size of the expansion is 1, or was read from the source itself."""
    asked = (size for key, size in source.members.items() if isinstance(key, tuple) and key[0] == "size")
    own = {size.value for size in asked if isinstance(size, Const)}
    sizes = [size for size in after or () if size != 1]
    return after is not None and len(set(sizes)) == len(sizes) and own.issuperset(sizes)


def broadcast(shapes: list[Shape | None]) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if not known or len(known) < len(shapes):
        return None
    rank = max(map(len, known))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in known), strict=True)
    return tuple(min(column, key=lambda size: (size == 1, isinstance(size, Symbol))) for column in columns)


def infer(row: Operation, arguments: dict[str, Argument], data: list[Value], symbol: NewSymbol) -> Shape | None:
    first = of(data[0]) if data else None

    def given(*names: str) -> Argument | None:
        return next((arguments[name] for name in names if name in arguments), None)

    def shape_of(*names: str) -> Shape | None:
        argument = given(*names)
        return of(argument.value) if argument else None

    match row.shape:
        case "scalar":
            return ()
        case "vector":
            only = arguments["start"].value if arguments.keys() - {"dtype", "device"} == {"start"} else NONE
            return (size_from(only, symbol),)
        case "sized":
            return sizes_from(given("size"), symbol)
        case "broadcast":
            return broadcast([of(value) for value in data])
        case "like":
            return shape_of("other")
        case "index":
            return shape_of("index")
        case "reshape":
            return _fill_in(sizes_from(given("size", "shape"), symbol), first, symbol)
        case "expand":
            return _expand(first, sizes_from(given("size"), symbol) or shape_of("other"), symbol)
        case "loss":
            return () if _is_reduced(arguments) else None
        case "reduce":
            return _reduce(first, given("dim"), flag(given("keepdim")), "#2" in arguments)
        case "matmul":
            return _matmul(first, of(data[1]) if len(data) > 1 else None, symbol)
    return None if first is None else _from_first(row, arguments, first, shape_of("weight"), symbol)


def _from_first(
    row: Operation, arguments: dict[str, Argument], first: Shape, weight: Shape | None, symbol: NewSymbol
) -> Shape | None:
    match row.shape:
        case "same":
            return first
        case "rank" if row.name == "topk" and (axis := axis_of(arguments.get("dim"), len(first), -1)) is not None:
            return (
                *first[:axis],
                size_from(arguments["k"].value if "k" in arguments else NONE, symbol),
                *first[axis + 1 :],
            )
        case "rank":
            return tuple(symbol() for _ in first)
        case "resize":
            return (*first[:2], *(symbol() for _ in first[2:]))
        case "windows":
            return _windows(first, arguments, symbol)
        case "stack":
            return tuple(symbol() for _ in range(len(first) + 1))
        case "linear" if first:
            return (*first[:-1], weight[0] if weight else symbol())
        case "embedding":
            return (*first, weight[-1] if weight else symbol())
        case "transpose" | "permute":
            order = axis_order(row, arguments, len(first))
            return None if order is None else tuple(first[axis] for axis in order)
        case "unsqueeze":
            axis = axis_of(arguments.get("dim"), len(first) + 1)
            return None if axis is None else (*first[:axis], 1, *first[axis:])
        case "select":
            axis = axis_of(arguments.get("dim"), len(first), 0)
            return None if axis is None else (*first[:axis], *first[axis + 1 :])
        case "squeeze":
            axis = axis_of(arguments.get("dim"), len(first))
            axes = range(len(first)) if "dim" not in arguments else [] if axis is None else [axis]
            if not axes or any(isinstance(first[at], Symbol) for at in axes):
                return None
            return tuple(size for at, size in enumerate(first) if size != 1 or at not in axes)
        case "flatten":
            start = axis_of(arguments.get("start_dim"), len(first), 0)
            end = axis_of(arguments.get("end_dim"), len(first), -1)
            if start is not None and end is not None:
                return (*first[:start], count(first[start : end + 1]), *first[end + 1 :])
    return None


def _windows(before: Shape, arguments: dict[str, Argument], symbol: NewSymbol) -> Shape | None:
    axis = axis_of(arguments.get("dimension"), len(before))
    length, step = (arguments.get(name) for name in ("length", "step"))
    if axis is None or length is None or step is None:
        return None
    size, width, stride = before[axis], size_from(length.value, symbol), size_from(step.value, symbol)
    known = stride > 0 and not any(isinstance(number, Symbol) for number in (size, width, stride))
    return (*before[:axis], (size - width) // stride + 1 if known else symbol(), *before[axis + 1 :], width)


def window_strides(strides: tuple[int, ...], arguments: dict[str, Argument]) -> tuple[int, ...] | None:
    axis = axis_of(arguments.get("dimension"), len(strides))
    step = whole_number(arguments["step"].value) if "step" in arguments else None
    if axis is None or step is None:
        return None
    return (*strides[:axis], strides[axis] * step, *strides[axis + 1 :], strides[axis])


def _is_reduced(arguments: dict[str, Argument]) -> bool:
    if "#2" in arguments or flag(arguments.get("reduce"), True) is not True:
        return False
    reduction = arguments.get("reduction")
    return reduction is None or (isinstance(reduction.value, Const) and reduction.value.value != "none")


def _fill_in(wanted: Shape | None, before: Shape | None, symbol: NewSymbol) -> Shape | None:
    if wanted is None or -1 not in wanted:
        return wanted
    rest = -prod(wanted)
    missing: int = symbol()
    if before is not None and rest > 0 and prod(before) % rest == 0:
        missing = prod(before) // rest
        if missing > 10_000 and isinstance(count(before), Symbol):
            missing = Symbol(missing)
    return tuple(missing if size == -1 else size for size in wanted)


def _expand(before: Shape | None, wanted: Shape | None, symbol: NewSymbol) -> Shape | None:
    if wanted is None:
        return None
    kept = (*(symbol() for _ in wanted), *(before or ()))[-len(wanted) :]
    return tuple(old if new == -1 else new for old, new in zip(kept, wanted, strict=False))


def _reduce(before: Shape | None, dim: Argument | None, keep: bool | None, unread: bool) -> Shape | None:
    if unread or keep is None:
        return None
    if dim is None or dim.value is NONE:
        return None if keep else ()
    if before is None:
        return None
    items = dim.value.items.values if isinstance(dim.value, Sequence) and dim.value.items.exact else (dim.value,)
    axes = {axis_of(Argument(item), len(before)) for item in items}
    if None in axes:
        return None
    return tuple(1 if axis in axes else size for axis, size in enumerate(before) if keep or axis not in axes)


def _matmul(left: Shape | None, right: Shape | None, symbol: NewSymbol) -> Shape | None:
    if left is None and right is not None and len(right) > 3:
        left = (symbol(), symbol())  # attention weights times values, which are rarely outranked
    if not left or not right:
        return None
    batch = broadcast([left[:-2], right[:-2]]) or ()
    return (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
