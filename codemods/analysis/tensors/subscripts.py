"""Subscripts of tensors, and of values that may be tensors."""

from __future__ import annotations

import ast

from codemods.analysis.facts import dtypes, memory, shapes, slices
from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.program import Instance
from codemods.analysis.facts.values import (
    NONE,
    Const,
    Kind,
    Mapping,
    Sequence,
    Slice,
    Symbol,
    Tensor,
    Value,
    options,
    plain,
    unknown,
    whole_number,
)
from codemods.analysis.machine import Machine
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Memory
from codemods.analysis.tensors import apply, proofs, recorder


def _parts(index: Value) -> tuple[Value, ...]:
    return index.items.values if isinstance(index, Sequence) and index.kind == "tuple" else (index,)


def _gives_view(part: Value) -> bool | None:
    """Numbers and slices give a view, and lists and tensors a copy."""
    answers: set[bool | None] = set()
    for _, option in options(part):
        if isinstance(option, Tensor) and option.kind is not Kind.PLAIN:
            if option.kind is Kind.UNKNOWN or (option.rank is None and option.dtype not in ("bool", "uint8")):
                answers.add(False if option.is_tensor else None)
            else:
                answers.add(option.rank == 0 and option.dtype == "int64")
        else:
            answers.add(not isinstance(option, Sequence))
    return answers.pop() if len(answers) == 1 else None


def member(holder: Tensor, key: object) -> Value:
    """An attribute or item of an unknown object. It is the same each time that it is asked for."""
    if key not in holder.members:
        found = plain() if holder.kind is Kind.PLAIN else unknown()
        found.holder = holder
        if holder.node is not None and not holder.node.is_modelled and holder.kind is Kind.UNKNOWN:
            found.node = holder.node  # one of a call's several results
        if holder.owner.role in ("argument", "loaded", "gradient", "saved"):
            found.role = holder.owner.role
        if holder.role == "saved" and holder.holder is None and holder.kind is Kind.UNKNOWN:
            found.kind = Kind.TENSOR  # one of `ctx.saved_tensors`
        if holder.owner.role == "loaded":
            found.has_graph = False
        holder.members[key] = found
    return holder.members[key]


def key_of(index: Value) -> object:
    return ("item", index.value if isinstance(index, Const) else index)


def size_of(m: Machine, tensor: Tensor, axis: Value) -> Value:
    position = whole_number(axis)
    if position is None:
        return plain("int64")
    if tensor.shape is not None and -len(tensor.shape) <= position < len(tensor.shape):
        return Const(tensor.shape[position])
    return tensor.members.setdefault(("size", position), Const(m.symbol()))


def read(m: Machine, target: Tensor, expression: ast.expr | None, index: Argument) -> Value:
    parts = _parts(index.value)
    if target.role == "size" and target.holder is not None:
        return size_of(m, target.holder, index.value) if not isinstance(index.value, Slice) else plain()
    if target.kind is Kind.ARRAY:
        result = Tensor(Kind.ARRAY, False)
        result.dtype, result.has_values_above_one = target.dtype, target.has_values_above_one
        result.exports = target.exports
        return result
    if target.kind is Kind.UNKNOWN and len(parts) > 1 and any(isinstance(p, Slice) or _is_tensor(p) for p in parts):
        proofs.of_module_input(m.trace, [target])
    like_array = len(parts) != 1 or isinstance(parts[0], Slice) or _is_tensor(parts[0])
    derived = target.origin is not None and target.origin.is_modelled
    if target.kind is Kind.PLAIN or not (target.is_tensor or like_array or derived):
        return member(target, key_of(index.value))
    answers = {_gives_view(part) for part in parts}
    if answers <= {True}:
        return _view(m, target, expression, parts)
    bound = {"input": Argument(target, expression), "index": index}
    if False not in answers:  # the index may be a number, for which nothing is saved
        result = recorder.derive(m, "getitem", [bound["input"]], frees_buffers=False)
        result.kind, result.dtype = target.kind, target.dtype
        memory.may_alias(result, target)
        return result
    copy = apply.apply(m, OPERATIONS["getitem"], bound, in_place=False, proves=False)
    if isinstance(copy, Tensor):
        copy.kind, copy.has_values_above_one, copy.contiguous = target.kind, target.has_values_above_one, None
        if any(isinstance(part, Tensor) and part.rank is None and part.dtype != "bool" for part in parts):
            memory.may_alias(copy, target)
    return copy


def _is_tensor(value: Value) -> bool:
    return isinstance(value, Tensor) and value.is_tensor


def store(m: Machine, target: Tensor, expression: ast.expr | None, index: Argument, source: Argument) -> None:
    parts = _parts(index.value)
    if target.kind in (Kind.PLAIN, Kind.ARRAY):
        target.has_values_above_one = False
        return
    by_name = len(parts) == 1 and isinstance(parts[0], Const) and isinstance(parts[0].value, str)
    if not target.is_tensor and (
        by_name or all(isinstance(one, Instance | Mapping) for _, one in options(source.value))
    ):
        target.members[key_of(parts[0])] = unknown()
        recorder.opaque(m, [source])
        return
    if not target.is_tensor:
        target.members.pop(key_of(index.value), None)
        for operand in recorder.operands_of(m, "src", source):
            operand.tensor.owner.escaped = True
    bound = {"input": Argument(target, expression), "src": source}
    if all(map(_gives_view, parts)):
        target = _view(m, target, expression, parts)
        bound["input"] = Argument(target, expression)
    else:
        bound["index"] = index
    apply.write(m, OPERATIONS["setitem"], bound, target)


def piece(m: Machine, target: Tensor, expression: ast.expr | None) -> Tensor:
    """One row, as iteration gives it."""
    result = _view(m, target, expression, (plain("int64"),), "iterate")
    result.link = Memory.PIECE
    return result


def _view(
    m: Machine, target: Tensor, expression: ast.expr | None, parts: tuple[Value, ...], name: str = "slice"
) -> Tensor:
    op = recorder.record(m, name, recorder.operands_of(m, "input", Argument(target, expression)))
    op.row = OPERATIONS["slice"]
    op.graph = recorder.recorded_graph(m, op.operands)
    result = memory.alias(recorder.result_of(op, target.kind), target, Memory.VIEW)
    result.dtype, result.region, result.has_values_above_one = target.dtype, parts, target.has_values_above_one
    _measure(m, result, target, parts)
    return result


def _measure(m: Machine, result: Tensor, target: Tensor, parts: tuple[Value, ...]) -> None:
    full = None if target.shape is None else slices.spelled_out(parts, len(target.shape))
    if full is None or target.shape is None:
        return
    strides = shapes.strides_of(target)
    axes = iter(zip(target.shape, strides or target.shape, strict=True))
    kept: list[tuple[int, int]] = []
    for part in full:
        size, stride = (1, 1) if part is NONE else next(axes, (1, 1))
        if part is NONE:
            kept.append((1, 1))
        elif isinstance(part, Slice):
            length, step = _length(m, part, size), 1 if part.step is NONE else whole_number(part.step)
            strides = strides if step else None
            kept.append((length, stride * (step or 1)))
        elif not dtypes.is_number(part) and not isinstance(part, Tensor):
            return
    result.shape = tuple(size for size, _ in kept)
    if strides is not None:
        result.strides = tuple(stride for _, stride in kept)
        result.contiguous = shapes.is_dense(result.shape, result.strides)


def _length(m: Machine, part: Slice, size: int) -> int:
    bounds = [part.lower, part.upper, part.step]
    numbers = [whole_number(bound) for bound in bounds]
    if any(number is None and bound is not NONE for number, bound in zip(numbers, bounds, strict=True)):
        return m.symbol()
    if numbers[2] == 0:
        return m.symbol()
    kept = range(size)[slice(*numbers)]
    length = max(0, -((kept.start - kept.stop) // kept.step))  # `len` overflows on a product of many stand-ins
    is_open = part.upper is NONE or (numbers[1] or 0) < 0
    return Symbol(length) if isinstance(size, Symbol) and is_open and (numbers[0] or 0) >= 0 else length
