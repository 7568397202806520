"""Runs a row of the operation table: records the operation, and works out the facts of its result."""

from __future__ import annotations

import ast
from functools import cache

from codemods.analysis.facts import arrays, dtypes, memory, shapes
from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.guards import Guard, possible
from codemods.analysis.facts.heap import join
from codemods.analysis.facts.trace import Marker, Op, Operand, Write
from codemods.analysis.facts.values import (
    Const,
    Kind,
    Sequence,
    Slice,
    Tensor,
    Value,
    options,
    tensors_in,
    unknown,
    whole_number,
)
from codemods.analysis.machine import Machine
from codemods.analysis.table import kernels, parameters
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Memory, Operation
from codemods.analysis.tensors import proofs, saves, variants
from codemods.analysis.tensors.recorder import (
    any_graph,
    derive,
    make_leaf,
    note,
    opaque,
    operands_of,
    record,
    recorded_graph,
    result_of,
)

_DROPOUTS = ("dropout", "alpha_dropout", "feature_alpha_dropout")
_KEEPS_LAYOUT = frozenset({"same", "broadcast"})


def bind(row: Operation, arguments: Arguments) -> dict[str, Argument]:
    given = arguments.positional
    names = parameters.OLD_ORDERS.get((row.name, len(given)), row.parameters)
    if names[1:2] == ("beta",) and dtypes.is_number(given[0].value):  # the function took that factor first
        given = [given[1], given[0], *given[2:]]
    if row.name == "randint" and len(given) == 3 - ("size" in arguments.keywords) - 1:
        names = names[1:]
    last = len(names) - 1
    if len(given) > last and (names[last] in parameters.SIZES or row.variadic):
        rest = given[last:]
        if len(rest) > 1 or isinstance(rest[0].value, Const):
            given = [*given[:last], Argument(Sequence("tuple", tuple(value for value, _ in rest), not arguments.open))]
    bound = {names[at] if at <= last else f"#{at}": argument for at, argument in enumerate(given)}
    spellings = (
        parameters.SPELLINGS | parameters.OWN_SPELLINGS[row.name]
        if row.name in parameters.OWN_SPELLINGS
        else parameters.SPELLINGS
    )
    for name, argument in arguments.keywords.items():
        spelled = name if name in names else spellings.get(name, name)
        bound[name if spelled in bound else spelled] = argument
    return bound


def run(m: Machine, name: str, arguments: Arguments, *, in_place: bool = False, proves: bool = True) -> Value:
    """Runs the row of that name. `proves` says that the call would fail on anything but a tensor."""
    row = variants.row_for(name, arguments)
    if row is None and name == "type" and isinstance(asked := arguments.value(0), Tensor):
        asked.dtype_tested = True
    if row is None or (arguments.open and not row.template and row.memory is Memory.FRESH and not in_place):
        return opaque(m, arguments.all(), pure=True)
    if arguments.open and row.dtype == "given":  # the dtype may be among what cannot be seen
        arguments = Arguments(arguments.positional, {"dtype": Argument(unknown()), **arguments.keywords})
    bound = bind(row, arguments)
    return apply(m, row, bound, in_place=in_place or flag(bound.get("inplace")) is True, proves=proves)


def apply(m: Machine, row: Operation, bound: dict[str, Argument], *, in_place: bool, proves: bool = True) -> Value:
    first = bound.get(row.parameters[0])
    if first is not None and row.spelling.startswith(_DROPOUTS):
        training = flag(bound.get("training"), "alpha" not in row.name)
        if False in (training, flag(bound.get("p"), True)):
            return first.value
    may_be_sparse = m.has_sparse and first is not None and not in_place
    if may_be_sparse and row.memory is not Memory.CONVERTED and _takes_sparse(row, bound):
        return _of_sparse(m, row, bound)
    if proves:
        proofs.of_arguments(row, bound)
    if row.parameters[0] == "tensors" and row.memory is Memory.EXPANDED:
        return _grids(m, row, bound)
    if (row.memory is Memory.FRESH and not in_place) or first is None:
        return _compute(m, row, bound, proves)
    results: list[tuple[Guard, Value]] = []
    entry = m.guard
    for guard, option in options(first.value):
        if isinstance(option, Tensor) and option.kind in (Kind.TENSOR, Kind.UNKNOWN) and possible(guard | entry):
            m.guard = entry | guard
            chosen = {**bound, row.parameters[0]: Argument(option, first.expression)}
            results.append((guard, write(m, row, chosen, option) if in_place else _share(m, row, chosen, option)))
    m.guard = entry
    if in_place:
        return first.value
    return results[0][1] if len(results) == 1 else join(results) if results else unknown()


def is_sparse(tensor: Tensor) -> bool:
    made = tensor.origin
    while made is not None and made.traits.memory is Memory.CONVERTED and made.operands:
        made = made.operands[0].tensor.origin
    return made is not None and (made.traits.sparse or made.name == "sparse")


def _takes_sparse(row: Operation, bound: dict[str, Argument]) -> bool:
    given = (bound[name].value for name in row.parameters[:3] if name in bound)
    is_product = row.shape in ("matmul", "linear")  # it saves its factors, as for dense ones
    return (
        row.differentiable and not is_product and any(isinstance(value, Tensor) and is_sparse(value) for value in given)
    )


def _of_sparse(m: Machine, row: Operation, bound: dict[str, Argument]) -> Value:
    """A sparse tensor has no strides, and kernels of its own."""
    if row.outputs != "one":
        return opaque(m, bound.values(), pure=True)
    dense = any(not is_sparse(t) for value, _ in bound.values() for _, t in tensors_in(value))
    return derive(m, "mixed" if dense else "sparse", bound.values(), frees_buffers=False)


@cache
def _data_among(operation: str, *given: str) -> tuple[str, ...]:
    """The parameters that carry values, in the row's order."""
    row = OPERATIONS[operation]
    names = [name for name in given if name in parameters.DATA or (name[0] == "#" and row.name == "einsum")]
    names.sort(key=lambda name: row.parameters.index(name) if name in row.parameters else len(row.parameters))
    return tuple(name for name in names if name == "input" or not row.template)


def _start(m: Machine, row: Operation, bound: dict[str, Argument]) -> tuple[Op, list[Value]]:
    """Records the operation, and gives the arguments that carry values."""
    names = _data_among(row.name, *bound)
    operands: list[Operand] = []
    for name in () if row.template and row.memory is Memory.FRESH else names:  # those only lend a shape
        operands += operands_of(m, name, bound[name])
    op = record(m, row.name, operands, bound)
    op.row, op.random = row, row.random
    m.has_sparse |= row.sparse
    op.autocast = bool(m.trace.autocast) and saves.is_under_autocast(m.trace, op.site)
    if row.differentiable:
        flat = row.mask or row.index
        op.graph = recorded_graph(m, [o for o in operands if not flat or o.parameter not in _without_gradient(row, o)])
    data: list[Value] = []
    for name in names:
        value = bound[name].value
        data.extend(value.items.values if isinstance(value, Sequence) and name == "tensors" else [value])
    return op, data


def _without_gradient(row: Operation, operand: Operand) -> tuple[str | None, ...]:
    return (row.mask,) if "float" in row.accepts and operand.graph else (row.mask, row.index)


def _compute(m: Machine, row: Operation, bound: dict[str, Argument], proves: bool) -> Value:
    op, data = _start(m, row, bound)
    certain = proves or any(operand.tensor.is_tensor for operand in op.operands)
    result = result_of(op, Kind.TENSOR if certain else Kind.UNKNOWN)
    result.dtype = dtypes.infer(row, bound, data)
    if op.autocast and dtypes.is_float(result.dtype):
        result.dtype = "float"
    result.shape = shapes.infer(row, bound, data, m.symbol)
    ordered = row.shape not in _KEEPS_LAYOUT or all(o.tensor.contiguous for o in op.operands)
    ordered &= row.shape not in ("rank", "resize") or not memory.takes_reordered_input(op)
    result.contiguous = True if ordered and row.packed and "_like" not in row.name else None
    if result.contiguous is None and row.packed and kernels.keeps_order(row) and op.operands:
        result.strides = shapes.strides_like(op.operands[0].tensor, result.shape)
        result.contiguous = (
            None if result.strides is None or not result.shape else shapes.is_dense(result.shape, result.strides)
        )
    result.has_values_above_one = _counts(row, bound)
    if row.spelling.startswith(_DROPOUTS) and op.operands:
        memory.may_alias(result, op.operands[0].tensor)
    if row.results:
        return _named_results(m, op, row, result) if certain else unknown()
    saves.note(op, row, {"result": result})
    if "requires_grad" in bound:
        make_leaf(m, result, flag(bound["requires_grad"]))
    if "out" in bound:
        if op.graph is None and isinstance(bound["out"].value, Tensor):  # torch refuses `out` where there is a graph
            op.graph = result.has_graph = False
        return apply(m, OPERATIONS["copy"], {"input": bound["out"], "src": Argument(result)}, in_place=True)
    if row.outputs != "pair":
        return result
    if not certain and "dim" not in bound:
        return unknown()
    positions = result_of(record(m, Marker.POSITIONS, op.operands), result.kind)
    positions.dtype, positions.shape, positions.contiguous = "int64", result.shape, True
    pair = Sequence("tuple", (result, positions))
    pair.names = ("values", "indices")
    return pair if certain else unknown()


def _named_results(m: Machine, op: Op, row: Operation, first: Tensor) -> Sequence:
    flat = record(m, Marker.POSITIONS, op.operands) if any(dtype for _, dtype in row.results) else op
    results: dict[str, Tensor] = {}
    for name, dtype in row.results:
        results[name] = result_of(flat) if dtype else result_of(op) if results else first
        results[name].dtype = dtype or first.dtype
    saves.note(op, row, results)
    named = Sequence("tuple", tuple(results.values()))
    named.names = tuple(results)
    return named


def _counts(row: Operation, bound: dict[str, Argument]) -> bool:
    """Whether the result is meant to hold numbers above 1. A mask times 255 is an image, and is not."""
    if "high" in bound and (whole_number(bound["high"].value) or 0) > 2:
        return True
    if row.name == "mul":
        return any(2 < (whole_number(value) or 0) < 255 for value, _ in bound.values())
    return row.name in ("arange", "randperm", "argsort")


def write(m: Machine, row: Operation, bound: dict[str, Argument], target: Tensor) -> Tensor:
    root = target.root
    graph_before = root.has_graph
    op, _ = _start(m, row, bound)
    op.in_place, op.result = True, target
    if m.recording is not False and not row.differentiable:
        op.graph = graph_before
    saves.note(op, row, {"result": target})
    m.time += 1
    is_leaf = root.leaf and graph_before is True
    target.writes += (Write(op, target, bound["input"].expression, m.guard, m.time, graph_before, is_leaf),)
    m.trace.writes.append(target.writes[-1])
    if op.recording and not root.leaf:
        op.previous, root.node = root.node, op
        root.has_graph = any_graph((graph_before, op.graph))
    one_entry = row.name == "setitem" and not all(isinstance(part, Slice) for part in target.region or ())
    one_entry = one_entry and dtypes.is_number(bound["src"].value)
    counts = one_entry and (target.owner.has_values_above_one or arrays.has_values_above_one(bound["src"].value))
    target.owner.has_values_above_one = target.has_values_above_one = counts
    return target


def reshape_in_place(m: Machine, name: str, target: Tensor, expression: ast.expr | None) -> None:
    """`unsqueeze_` and the like change no element, but autograd counts them as writes."""
    op = note(m, name, Argument(target, expression))
    if name.removesuffix("_") in OPERATIONS:
        op.in_place, op.graph = True, recorded_graph(m, op.operands)
        m.time += 1
        is_leaf = target.root.leaf and target.graph is True
        m.trace.reshapings.append(Write(op, target, expression, m.guard, m.time, target.graph, is_leaf))


def _proves_rank(m: Machine, row: Operation) -> bool:
    """`.t()` takes at most two axes, and is pointless on fewer. `.T` runs the same row, and takes any number."""
    return row.name != "t" or isinstance(m.node, ast.Call)


def _share(m: Machine, row: Operation, bound: dict[str, Argument], source: Tensor) -> Value:
    op, data = _start(m, row, bound)
    if row.shape in ("transpose", "permute") and source.shape is None and _proves_rank(m, row):
        order = shapes.axis_order(row, bound, None)
        source.shape = None if order is None else shapes.with_rank(source, len(order), m.symbol)
    dtype, shape = dtypes.infer(row, bound, data), shapes.infer(row, bound, data, m.symbol)

    def output() -> Tensor:
        result = result_of(op, source.kind)
        result.dtype, result.shape, result.has_values_above_one = dtype, shape, source.has_values_above_one
        memory.lay_out(result, source, row, bound)
        return result

    if row.outputs == "one":
        return output()
    if not source.is_tensor and "dim" not in bound:
        return unknown()
    number = whole_number(bound["chunks"].value) if "chunks" in bound else None
    sizes = bound["split_size"].value if "split_size" in bound else None
    if isinstance(sizes, Sequence) and sizes.items.exact:
        number = len(sizes.items.values)
    exact = number is not None and number <= 8
    return Sequence("tuple", tuple(output() for _ in range(number if exact and number else 2)), exact)


def _grids(m: Machine, row: Operation, bound: dict[str, Argument]) -> Value:
    given = bound["tensors"].value if "tensors" in bound else None
    if not isinstance(given, Sequence) or len(given.items.values) < 2:
        return unknown()
    outputs: list[Value] = []
    common = shapes.broadcast([shapes.of(item) for item in given.items.values])
    for item in given.items.values:
        source = item if isinstance(item, Tensor) else unknown()
        op, _ = _start(m, row, {"tensors": Argument(source)})
        result = result_of(op)
        result.dtype = source.dtype
        repeats = row.name == "meshgrid" or source.shape is None or shapes.repeated_axes(source.shape, common)
        if repeats:
            memory.alias(result, source, Memory.EXPANDED)
        else:
            memory.may_alias(result, source)
        outputs.append(result)
    return Sequence("tuple", tuple(outputs), given.items.exact)
