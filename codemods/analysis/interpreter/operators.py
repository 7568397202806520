"""Arithmetic, comparison and truth, on numbers, containers and tensors."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from itertools import chain
from typing import Any

from codemods.analysis.facts import arrays, dtypes
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.guards import ALWAYS, Guard, implies, possible
from codemods.analysis.facts.heap import join, same
from codemods.analysis.facts.program import Instance
from codemods.analysis.facts.values import (
    FALSE,
    NONE,
    TRUE,
    Const,
    Counter,
    External,
    Kind,
    LoopInvariant,
    Mapping,
    Phase,
    Sequence,
    Symbol,
    Tensor,
    Union,
    Value,
    computed_from,
    options,
    plain,
    unknown,
    whole_number,
)
from codemods.analysis.interpreter import containers
from codemods.analysis.machine import Machine, Split
from codemods.analysis.tensors import apply

NAMES: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "mul",
    ast.RShift: "floor_divide",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
}
_MAY_BE_TENSORS = (Kind.TENSOR, Kind.UNKNOWN)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OPPOSITES = {"ne": "eq", "ge": "lt", "le": "gt"}


def _may_be_tensor(value: Value) -> bool:
    if type(value) is Union:
        return any(isinstance(one, Tensor) and one.kind in _MAY_BE_TENSORS for _, one in value.options)
    return isinstance(value, Tensor) and value.kind in _MAY_BE_TENSORS


def _identity(value: Value) -> object:
    if isinstance(value, Const):
        return (type(value.value), value.value)
    return value.name if isinstance(value, External) else value


def binary(m: Machine, name: str, left: Argument, right: Argument) -> Value:
    first, second = left.value, right.value
    if name == "add" and isinstance(second, Sequence) and _may_be_tensor(first):  # a tensor would refuse it
        first = Sequence(second.kind, containers.contents(m, first).values, False)
    if isinstance(first, Sequence) or (isinstance(second, Sequence) and not _may_be_tensor(first)):
        return _of_sequences(m, name, first, second)
    if isinstance(first, Const) and isinstance(first.value, str):
        return plain()
    if _may_be_tensor(first) or _may_be_tensor(second):
        return apply.run(m, name, Arguments([left, right]), proves=False)
    if not dtypes.is_number(first) or not dtypes.is_number(second):
        kinds = {one.kind for value in (first, second) for _, one in options(value) if isinstance(one, Tensor)}
        if Kind.ARRAY not in kinds:
            return unknown()
        return computed_from(arrays.array("float" if name == "div" else None), first, second)
    steady = all(isinstance(value, LoopInvariant) or isinstance(node, ast.Constant) for value, node in (left, right))
    return _of_numbers(m, name, first, second, steady)


def _of_sequences(m: Machine, name: str, first: Value, second: Value) -> Value:
    if name == "add" and isinstance(first, Sequence):
        more = containers.contents(m, second)
        result = Sequence(first.kind, first.items.values + more.values, first.items.exact and more.exact)
        result.every = first.every or (isinstance(second, Sequence) and second.every)
        return result
    repeated, times = (first, second) if isinstance(first, Sequence) else (second, first)
    if name != "mul" or not isinstance(repeated, Sequence):
        return unknown()
    count = whole_number(times)
    exact = count is not None and 0 <= count <= 4 and repeated.items.exact
    return Sequence(repeated.kind, repeated.items.values * (count if exact and count is not None else 1), exact)


def _of_numbers(m: Machine, name: str, first: Value, second: Value, steady: bool) -> Value:
    if isinstance(first, Const) and isinstance(second, Const) and name in _ARITHMETIC:
        a, b = first.value, second.value
        if isinstance(a, int) and isinstance(b, int) and (b or name in ("add", "sub", "mul")) and abs(a * b) < 1 << 200:
            if isinstance(a, Symbol) or isinstance(b, Symbol):
                exact = name in ("add", "sub", "mul") or (name == "floor_divide" and a % b == 0)
                if exact and _ARITHMETIC[name](a, b) > 5_000:
                    return Const(Symbol(_ARITHMETIC[name](a, b)))
            elif steady and not isinstance(m.node, ast.AugAssign):
                return LoopInvariant(_ARITHMETIC[name](a, b))
            elif not m.sampling:  # in a sampled loop a number stands for those of every pass
                return Const(_ARITHMETIC[name](a, b))
    if isinstance(first, Counter) and name == "add" and whole_number(second) == 1:
        return first.later(1)
    if isinstance(first, Counter) and name == "remainder":
        return _phase(first, second)
    kinds = dtypes.of(first), dtypes.of(second)
    whole = all(map(dtypes.is_integer, kinds)) and name != "pow"
    dtype = "float32" if name == "div" or any(map(dtypes.is_float, kinds)) else "int64" if whole else None
    return _remembered(first, second, name, lambda: computed_from(plain(dtype), first, second))


def _phase(counter: Counter, period: Value) -> Value:
    return _remembered(counter, period, "remainder", lambda: Phase(counter, period))


def _remembered(first: Value, second: Value, name: str, make: Callable[[], Value]) -> Value:
    """Gives the same unknown for the same arithmetic on the same unknowns, so that two `if`s on it agree."""
    holder = first if isinstance(first, Tensor) else second if isinstance(second, Tensor) else None
    known = {} if holder is None else holder.members
    key = (name, _identity(first), _identity(second))
    if key not in known:
        made = known[key] = make()
        if isinstance(made, Tensor):
            made.computed_from = first, second
    return known[key]


def _unknown_relation(m: Machine, name: str, first: Value, second: Value) -> Value:
    given = second.value if isinstance(second, Const) and name in ("is", "eq") else None
    if isinstance(given, bool) and isinstance(first, Tensor):  # `x == True` is a long way to write `x`
        yes, no = m.condition(first)[:: 1 if given else -1]
    elif isinstance(second, Sequence | Mapping):
        yes, no = m.condition((name, _identity(first), _choices(second)))
    else:
        yes, no = m.condition((name, _identity(first), _identity(second)))
    if isinstance(given, str) and isinstance(first, Tensor):  # it equals one text at most
        others = first.members.setdefault("<compared with>", Mapping({}))
        assert isinstance(others, Mapping)
        others.cells[given] = second
        for other in list(others.cells)[: list(others.cells).index(given)]:
            is_other, is_not_other = m.condition((name, first, (str, other)))
            m.trace.branches.add(is_other | no)
            yes |= is_not_other
    return m.narrow(Union(((yes, TRUE), (no, FALSE))))


def _choices(container: Sequence | Mapping) -> object:
    """The same for two displays of the same constants, and otherwise like nothing else."""
    items = container.items if isinstance(container, Sequence) else None
    if items is not None and items.exact and all(isinstance(item, Const) for item in items.values):
        return frozenset(map(_identity, items.values))
    return object()


def negated(m: Machine, value: Value) -> Value:
    yes, no = truth(m, value)
    return as_value((no, yes))


def as_value(split: Split) -> Value:
    yes, no = split
    return FALSE if yes is None else TRUE if no is None else Union(((yes, TRUE), (no, FALSE)))


def compare(m: Machine, relation: ast.cmpop, left: Argument, right: Argument, *, as_test: bool) -> Value:
    """`as_test` says that only the truth of the result is wanted."""
    first, second = left.value, right.value
    name = NAMES.get(type(relation))
    certain = any(isinstance(one, Tensor) and one.is_tensor for v in (first, second) for _, one in options(v))
    textual = any(isinstance(v, External) or (isinstance(v, Const) and not isinstance(v.value, int | float))
                  for v in (first, second))  # fmt: skip
    if name and not textual and (certain or (not as_test and (_may_be_tensor(first) or _may_be_tensor(second)))):
        return apply.run(m, name, Arguments([left, right]), proves=False)
    if name and any(isinstance(value, Tensor) and value.kind is Kind.ARRAY for value in (first, second)):
        return arrays.array("bool")
    name = name or ("is" if isinstance(relation, ast.Is | ast.IsNot) else "in")
    if (
        isinstance(first, Phase)
        and name in ("eq", "ne")
        and whole_number(second) == (whole_number(first.period) or 0) - 1 > 0
    ):
        first, second = _phase(first.counter.later(1), first.period), Const(0)
    flipped = name in _OPPOSITES or isinstance(relation, ast.IsNot | ast.NotIn)
    name = _OPPOSITES.get(name, name)
    answers: list[tuple[Guard, Value]] = []
    for first_guard, one in options(first):
        for second_guard, other in options(second):
            known = _decide(name, one, other)
            answer = _unknown_relation(m, name, one, other) if known is None else Const(known)
            answers.append((first_guard | second_guard, answer))
    result = join(answers)
    return negated(m, result) if flipped else result


def _decide(name: str, first: Value, second: Value) -> bool | None:
    if name == "in":
        keys = None
        if isinstance(second, Mapping) and not second.open:
            keys = [Const(key) for key in second.cells]
        elif isinstance(second, Sequence) and second.items.exact:
            keys = [item for item in second.items.values if isinstance(item, Const)]
            keys = keys if len(keys) == len(second.items.values) else None
        known = keys is not None and isinstance(first, Const) and not isinstance(first.value, Symbol)
        return any(same(first, key) for key in keys or ()) if known else None
    if NONE in (first, second) and name in ("is", "eq"):
        other = second if first is NONE else first
        undecided = isinstance(other, External) or (
            isinstance(other, Tensor) and (other.outside or not other.is_tensor)
        )
        return None if undecided else other is NONE
    if isinstance(first, Const) and isinstance(second, Const):
        if isinstance(first.value, Symbol) or isinstance(second.value, Symbol):
            return None
        if name in ("is", "eq"):
            return bool(first.value == second.value)
        numbers = isinstance(first.value, int | float) and isinstance(second.value, int | float)
        return bool(getattr(operator, name)(first.value, second.value)) if numbers else None
    if isinstance(first, External) and isinstance(second, External) and name in ("is", "eq"):
        kinds = dtypes.of_type_name(first.name), dtypes.of_type_name(second.name)
        return kinds[0] == kinds[1] if all(kinds) else None
    if isinstance(first, Tensor) and first.length_of is not None and whole_number(second) == 0:
        return _has_items(first.length_of.values, first.length_of.exact, name)
    if isinstance(first, Counter):
        return _of_counter(name, first.position, first.start, whole_number(second))
    return None


def _has_items(values: tuple[Value, ...], exact: bool, name: str) -> bool | None:
    if (not values and not exact) or any(isinstance(value, Union) for value in values[:1]):
        return None
    return {"eq": not values, "gt": bool(values), "lt": False}.get(name)


def _of_counter(name: str, position: int, start: object, limit: int | None) -> bool | None:
    """Compares a loop's index with a number. Sampled pass 0 is the first, and any other stands for all later ones."""
    if limit is None or not isinstance(start, int):
        return False if name == "eq" and position != 1 else None  # it equals one value once at most
    if position == 0:
        return bool(getattr(operator, name)(start, limit)) if name in _COMPARISONS else None
    if limit <= start:
        return {"eq": False, "gt": True, "lt": False}.get(name)
    return False if name == "eq" and position > 1 else None


def truth(m: Machine, value: Value) -> Split:
    sides: tuple[list[Guard], list[Guard]] = ([], [])
    for guard, option in options(value):
        for side, more in zip(sides, _truth_of_one(m, option), strict=True):
            if more is not None and possible(guard | more | m.guard):
                side.append(guard | more)
    if not sides[0] or not sides[1]:
        return (ALWAYS, None) if sides[0] else (None, ALWAYS)
    yes, no = (_common(side) for side in sides)
    if possible(yes | no):
        # The key is what the outcome depends on, since each read of a variable makes a new union.
        if len(sides[0]) == 1 and not implies(no, yes):  # or else a join has blurred it
            more_yes, more_no = m.condition(("all", yes))
        elif len(sides[1]) == 1 and not implies(yes, no):
            more_no, more_yes = m.condition(("all", no))
        else:
            more_yes, more_no = m.condition(("any", (*sides[0], ALWAYS, *sides[1])) if any(chain(*sides)) else value)
        yes, no = yes | more_yes, no | more_no
    return yes, no


def _common(guards: list[Guard]) -> Guard:
    shared = guards[0]
    for guard in guards:
        shared &= guard
    return shared


def _truth_of_one(m: Machine, value: Value) -> Split:
    known: bool | None = True
    if isinstance(value, Const):
        known = None if isinstance(value.value, Symbol) else bool(value.value)
    elif isinstance(value, Sequence):
        known = _has_items(value.items.values, value.items.exact, "gt")
        return m.condition(value.items) if known is None else (ALWAYS, None) if known else (None, ALWAYS)
    elif isinstance(value, Tensor) and value.length_of is not None:
        known = _has_items(value.length_of.values, value.length_of.exact, "gt")
    elif isinstance(value, Tensor | External | Mapping) or (isinstance(value, Instance) and value.members):
        known = None
    return m.condition(_identity(value)) if known is None else (ALWAYS, None) if known else (None, ALWAYS)
