"""The arithmetic that an index comes from. A cast after it is too late where it has rounded or overflowed."""

from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.heap import same
from codemods.analysis.facts.trace import Marker, Op, Operand, Trace
from codemods.analysis.facts.values import Const, Tensor, Value, options
from codemods.analysis.queries import aliases, graph
from codemods.analysis.queries.indices.index_uses import carriers

NARROW = ("uint8", "int8", "int16", "float16", "bfloat16")  # they count to 32,767 at most
POSITIONS = ("argmax", "argmin", "argsort", "randperm", "nonzero", "multinomial", "searchsorted", "bucketize")
_DIVISIONS = ("div", "divide", "true_divide")
_REMAINDERS = ("remainder", "fmod")
_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_PASS_ON = ("gather", "index_select", "take", "masked_select", "cat", "stack", "call")
_MOST_TERMS = 16


def _maker(tensor: Tensor) -> Op | None:
    """The operation that computed its values, which may since have been gathered, joined or kept in a list."""
    while (op := list(carriers(tensor))[-1].origin) is not None and op.name in _PASS_ON and tensor.dtype:
        inputs = [operand.tensor for operand in op.operands if operand.parameter != op.traits.index]
        makers = {one.origin and one.origin.site.node for one in inputs}
        if len(makers) != 1 or any(one.dtype != tensor.dtype or one.writes for one in inputs):
            break
        tensor = inputs[0]
    return op


def _sides(op: Op) -> list[Value]:
    return [argument.value for name, argument in op.arguments.items() if name in ("input", "other")]


def _is_arithmetic(op: Op | None) -> bool:
    return op is not None and (op.traits.additive or op.name == "mul") and len(_sides(op)) == 2


def _is_true_division(op: Op) -> bool:
    if op.name not in _DIVISIONS or op.in_place or op.arguments.keys() != {"input", "other"}:
        return False
    return not any(dtypes.is_float(dtypes.of(side)) for side in _sides(op))


def _divides_integers(op: Op) -> bool:
    return _is_true_division(op) and dtypes.is_integer(dtypes.of(op.arguments["input"].value))


def _terms(tensor: Tensor) -> list[Value]:
    """What it is the sum of."""
    pending: list[Value] = [tensor]
    found: list[Value] = []
    while pending:
        value = pending.pop()
        op = _maker(value) if isinstance(value, Tensor) else None
        if op is not None and op.traits.additive and _is_arithmetic(op) and len(found) + len(pending) < _MOST_TERMS:
            pending += _sides(op)
        else:
            found.append(value)
    return found


def whole_quotients(index: Tensor) -> list[Op]:
    """The true divisions that make this index a float. Before torch 1.6 they rounded toward zero."""
    found, others = [], []
    for term in _terms(index):
        op = _maker(term) if isinstance(term, Tensor) else None
        if op is not None and _is_true_division(op):
            found.append(op)
        elif op is not None and op.name == "mul" and (factor := _rounded_factor(op)):
            found.append(factor)
        else:
            others.append(dtypes.of(term))
    if any(map(dtypes.is_float, others)):
        return []
    if all(map(_divides_integers, found)):
        return found if len(found) == 1 or all(map(remainder_beside, found)) else []
    return found if len(found) == 1 and others and all(others) else []  # an offset shows that it counts rows


def _rounded_factor(product: Op) -> Op | None:
    """A quotient that is multiplied by its own divisor, or has its remainder taken too, was meant to be rounded."""
    for factor in product.operands:
        op = _maker(factor.tensor)
        if op is None or not _divides_integers(op):
            continue
        if remainder_beside(op) or any(same(side, op.arguments["other"].value) for side in _sides(product)):
            return op
    return None


def remainder_beside(quotient: Op) -> Op | None:
    sides = _sides(quotient)
    users = (user for operand in quotient.operands_for("input") for user in operand.tensor.users)
    rests = (user for user in users if user.name in _REMAINDERS and len(_sides(user)) == 2)
    return next((user for user in rests if all(map(same, _sides(user), sides))), None) or _rest_by_hand(quotient)


def _rest_by_hand(quotient: Op) -> Op | None:
    """`a - a / b * b`, which is zero unless the quotient is rounded."""
    dividend, divisor = _sides(quotient)
    products = (op for op in quotient.consumers if op.name == "mul" and any(same(one, divisor) for one in _sides(op)))
    differences = (user for product in products for user in product.consumers if user.name == "sub")
    return next((user for user in differences if same(_sides(user)[0], dividend)), None)


def unrounded_quotients(trace: Trace) -> Iterator[tuple[Op, Op]]:
    """Flat positions that are divided to give a row, which keeps its fraction; and what shows that they are flat."""
    for op in trace.named(*_DIVISIONS):
        if not (_divides_integers(op) and op.result and op.result.is_tensor):
            continue
        sign = (remainder_beside(op) if is_natural(op.arguments["input"].value) else None) or _flattening_behind(op)
        if sign is None or sign.site.frame is not op.site.frame:
            continue
        if not any(map(_may_round, _users(op))) and not any(op in whole_quotients(one) for one in indices_from(op)):
            yield op, sign


def _users(op: Op) -> set[Op]:
    return {user for one in graph.downstream([op], lambda user, _: _passes_on(user)) for user in one.consumers}


def indices_from(op: Op) -> list[Tensor]:
    return [operand.tensor for user in _users(op) for operand in user.operands_for(user.traits.index)]


def _flattening_behind(quotient: Op) -> Op | None:
    """The dividend is a position along merged axes, and the quotient is handed on as it is."""
    found = quotient.operands[0].node
    if quotient.consumers or found is None or found.name not in (Marker.POSITIONS, "argmax", "argmin"):
        return None
    merged = found.operands[0].node if found.operands else None
    is_returned = quotient.result is not None and quotient.result.returned
    return merged if is_returned and merged and merged.traits.shape in ("flatten", "reshape") else None


def _passes_on(op: Op) -> bool:
    return not _may_round(op) and (_is_arithmetic(op) or graph.is_reshaping(op) or op.name in ("cat", "stack"))


def _may_round(op: Op) -> bool:
    is_cast = op.traits.dtype in ("given", "named") and not (op.result and dtypes.is_float(op.result.dtype))
    return op.row is None or op.name in (*_ROUNDINGS, "floor_divide") or op.in_place or is_cast


def is_natural(value: Value, depth: int = 6) -> bool:
    """Known not to be negative, so that rounding down and toward zero agree."""
    return all(_is_natural(option, depth) for _, option in options(value))


def _is_natural(value: Value, depth: int) -> bool:
    if isinstance(value, Const):
        return isinstance(value.value, int | float) and value.value >= 0
    op = _maker(value) if isinstance(value, Tensor) and depth else None
    if op is None or not isinstance(value, Tensor):
        return False
    writes = (write.op for one in carriers(value) for view in aliases.views_of(one) for write in view.writes)
    writes = (write for write in writes if write.name != "remainder")
    if not all("src" in write.arguments and is_natural(write.arguments["src"].value, 0) for write in writes):
        return False
    if op.name in ("arange", "randint"):
        bounds = [op.arguments[name].value for name in ("start", "end", "low") if name in op.arguments]
        return (op.name == "arange" and len(bounds) == 1) or all(is_natural(bound, 0) for bound in bounds)
    if op.name in ("add", "mul", "floor_divide"):
        return all(is_natural(side, depth - 1) for side in _sides(op))
    return op.name in (Marker.POSITIONS, *POSITIONS, "abs", "remainder")


def inputs_of_arithmetic(index: Tensor) -> list[tuple[Op, Operand]]:
    """The tensors that the sums and products behind an index start from."""
    found: list[tuple[Op, Operand]] = []
    pending, seen = [_maker(index)], set()
    while pending:
        op = pending.pop()
        if op is None or op in seen or not _is_arithmetic(op):
            continue
        seen.add(op)
        for operand in op.operands:
            if _is_arithmetic(inner := _maker(operand.tensor)):
                pending.append(inner)
            else:
                found.append((op, operand))
    return found


def is_updated_in_place(index: Tensor) -> bool:
    return any(_is_arithmetic(write.op) for tensor in carriers(index) for write in tensor.writes)


def is_whole(value: Value, depth: int = 6) -> bool:
    """Known to hold whole numbers, whatever its dtype."""
    if dtypes.is_integer(dtypes.of(value)):
        return True
    op = _maker(value) if isinstance(value, Tensor) and depth else None
    if op is None or not isinstance(value, Tensor) or any(tensor.writes for tensor in carriers(value)):
        return False
    if op.name in ("arange", "clamp") or _is_arithmetic(op) or graph.is_reshaping(op):
        given = [argument.value for name, argument in op.arguments.items() if name not in ("dtype", "device")]
        return bool(given) and all(is_whole(one, depth - 1) for one in (given[:1] if graph.is_reshaping(op) else given))
    return op.name in _ROUNDINGS
