"""Tensors that serve as indices, class targets and masks."""

from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.program import Instance
from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.facts.values import Sequence, Symbol, Tensor, Value, whole_number
from codemods.analysis.queries import aliases, graph
from codemods.analysis.table.schema import Memory

SUBSCRIPTS = ("getitem", "setitem")
_WIDE = 16  # from this width on, the fast path for an expanded index takes int64 only


def index_uses(trace: Trace) -> list[tuple[Op, Operand]]:
    return [(op, o) for op in trace.ops if op.traits.index for o in op.operands_for(op.traits.index)]


def carriers(tensor: Tensor) -> Iterator[Tensor]:
    """The tensor, then each earlier one of which it is only a selection or a reshaping."""
    while True:
        yield tensor
        op = tensor.origin
        selects = op is not None and (op.traits.selects or op.name in ("batch", "Variable") or graph.is_reshaping(op))
        inputs = op.operands_for("input") if op is not None and selects else []
        if len(inputs) != 1 or inputs[0].tensor.dtype != tensor.dtype:
            return
        tensor = inputs[0].tensor


def is_placeholder(trace: Trace, tensor: Tensor) -> bool:
    """Whether it comes from an attribute that a constructor fills, and that code outside the class assigns."""
    callers = trace.entry.callers if trace.entry else None
    for mention in (mention for one in carriers(tensor) for mention in one.mentions if mention.stored):
        holder, name = mention.container, getattr(mention.site.node, "attr", "")
        is_initial = name and mention.site.frame.scope.name == "__init__"
        if callers and is_initial and isinstance(holder, Instance) and holder.cls:
            return callers.resets(holder.cls, name, trace.called, outsiders=True)
    return False


def is_misread(trace: Trace, op: Op, operand: Operand) -> bool:
    """Whether class numbers of dtype uint8 are used in a subscript, where torch reads them as a mask."""
    tensor = operand.tensor
    if op.name not in SUBSCRIPTS or tensor.dtype != "uint8":
        return False
    source = list(carriers(tensor))[-1]
    numbered = (o for use, o in trace.derived(index_uses) if use.name not in SUBSCRIPTS)
    return tensor.has_values_above_one or any(source in carriers(other.tensor) for other in numbered)


def is_refused(op: Op, operand: Operand) -> bool:
    row, tensor = op.row, operand.tensor
    assert row is not None
    if tensor.dtype is None or not tensor.is_tensor or not all(o.tensor.is_tensor for o in op.operands_for("input")):
        return False
    if (operand.guard or op.guard) and any(one.dtype_tested for one in carriers(tensor)):
        return False  # the program asked for the dtype, so this branch may be the one for integers
    if op.name == "embedding_bag" and any(o.tensor.dtype == "int64" for o in op.operands_for("weight")):
        return False  # torch still takes the old order of the two
    if dtypes.is_float(tensor.dtype):
        return "float" not in row.accepts or _are_class_numbers(op, tensor)
    if _may_take_fast_path(op, tensor):
        return is_refused_if_wide(op, tensor) or bool(tensor.shape and tensor.shape[-1] >= _WIDE)
    return tensor.dtype not in row.accepts


def _may_take_fast_path(op: Op, index: Tensor) -> bool:
    adds = op.name == "scatter_add" or (op.name == "gather" and op.graph is True)
    return adds and index.dtype == "int32" and any(one.link is Memory.EXPANDED for one in index.lineage())


def is_refused_if_wide(op: Op, index: Tensor) -> bool:
    """Its width is that of some features, which is not known but is rarely small."""
    return _may_take_fast_path(op, index) and (not index.shape or isinstance(index.shape[-1], Symbol))


def _are_class_numbers(op: Op, target: Tensor) -> bool:
    """Float targets of the same rank as the input are probabilities."""
    if target.graph:
        return False  # they are learned or predicted
    ranks = {o.tensor.rank for o in op.operands_for("input")}
    if target.rank is not None and None not in ranks:
        return target.rank + 1 in ranks
    source = list(carriers(target))[-1]
    return target.rank == 1 or _is_position(source)


def _is_position(tensor: Tensor, depth: int = 4) -> bool:
    """Whether some operation that takes no probabilities has it as its index."""
    for user in tensor.users:
        row = user.row
        if (
            row is not None
            and row.index
            and "float" not in row.accepts
            and any(o.tensor is tensor for o in user.operands_for(row.index))
        ):
            return True
        passes_on = graph.is_reshaping(user) and user.result is not None and depth > 0
        if passes_on and user.result is not None and _is_position(user.result, depth - 1):
            return True
    return False


def serves_only_as_index(tensor: Tensor, depth: int = 6) -> bool:
    """Whether every use, through rearrangements, is as an index or class target."""
    if tensor.owner.escaped or tensor.writes or not depth:
        return False
    for user in tensor.users:
        row = user.row
        mine = [operand for operand in user.operands if operand.tensor is tensor]
        if row is not None and row.index and all(operand.parameter == row.index for operand in mine):
            continue
        if not graph.is_reshaping(user) or user.result is None or user.result.dtype != tensor.dtype:
            return False
        if user.result.returned or not serves_only_as_index(user.result, depth - 1):
            return False
    return True


def is_binary(tensor: Tensor) -> bool:
    """Known to hold only zeros and ones."""
    source = list(carriers(tensor))[-1]
    op = source.origin
    writes = [write for view in aliases.views_of(source) for write in view.writes]
    values = (write.op.arguments.get("src") for write in writes if write.op.name != "zero")
    if (
        op is None
        or source.has_values_above_one
        or any(given is None or whole_number(given.value) not in (0, 1) for given in values)
    ):
        return False
    if any(write.op.name == "zero" and write.target is source for write in writes):
        return True
    if op.name == "tensor":
        return "data" in op.arguments and _lists_bits(op.arguments["data"].value)
    if op.name in ("triu", "tril") or graph.is_reshaping(op):
        return bool(op.operands) and all(
            o.tensor.dtype == "bool" or is_binary(o.tensor) for o in op.operands_for("input")
        )
    return op.name.removeprefix("new_").removesuffix("_like") in ("zeros", "ones", "eye")


def _lists_bits(value: Value, depth: int = 4) -> bool:
    if not isinstance(value, Sequence) or not depth:
        return False
    items = value.items.values
    return all(
        _lists_bits(item, depth - 1) or dtypes.of(item) == "bool" or whole_number(item) in (0, 1) for item in items
    )


def _rearranges(op: Op) -> bool:
    return graph.is_reshaping(op) and op.row is not None and op.row.dtype == "same"


def stays_a_mask(op: Op) -> bool:
    """Whether bool will do for each use of the result, where arithmetic would need a number."""
    for rearranged in graph.downstream([op], lambda user, _: _rearranges(user)):
        for user in rearranged.consumers:
            row, own = user.row, [o for o in user.operands if o.node is rearranged]
            as_mask = row is not None and all(
                o.parameter == row.mask or (user.name.endswith("item") and o.parameter == "index") for o in own
            )
            scales = user.name == "mul" and any(dtypes.is_float(dtypes.of(a.value)) for a in user.arguments.values())
            if not (as_mask or scales or graph.is_reshaping(user) or user.name.startswith(("bitwise", "logical"))):
                return False
    return isinstance(getattr(op.arguments["input"].value, "value", 1), int) or bool(op.consumers)
