"""Evaluates expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.guards import ALWAYS, implies, possible
from codemods.analysis.facts.heap import MOST_ITEMS
from codemods.analysis.facts.program import Function
from codemods.analysis.facts.trace import Marker
from codemods.analysis.facts.values import (
    NONE,
    Const,
    Mapping,
    Sequence,
    Slice,
    Tensor,
    Union,
    Value,
    computed_from,
    constant,
    make,
    options,
    plain,
    unknown,
)
from codemods.analysis.interpreter import attributes, calls, containers, loops, names, operators
from codemods.analysis.machine import Machine, Split
from codemods.analysis.tensors import apply, recorder
from codemods.syntax import tree

_HOLDS_TENSORS = (Tensor, Union, Sequence, Mapping)


def evaluate(m: Machine, node: ast.expr) -> Value:
    m.budget -= 1
    handler = _HANDLERS.get(type(node))
    return unknown() if handler is None else handler(m, node)


def argument(m: Machine, node: ast.expr) -> Argument:
    return make(Argument, (evaluate(m, node), node))


def _name(m: Machine, node: ast.Name) -> Value:
    value = m.frame.cells.get(node.id) or names.look_up(m, node.id, m.frame)
    if isinstance(value, _HOLDS_TENSORS):
        if type(value) is Union:
            value = m.narrow(value)
        m.mention(value, node)
    return value


def _attribute(m: Machine, node: ast.Attribute) -> Value:
    holder = evaluate(m, node.value)
    m.node = node
    value = attributes.read(m, holder, node.attr, node.value)
    if isinstance(value, _HOLDS_TENSORS) and not (isinstance(holder, Tensor) and holder.is_tensor):
        m.mention(value, node)
    return value


def _subscript(m: Machine, node: ast.Subscript) -> Value:
    holder, index = evaluate(m, node.value), argument(m, node.slice)
    m.node = node
    if isinstance(node.value, ast.Attribute) and node.value.attr == "data":
        recorder.record(m, Marker.DATA_ITEM, recorder.operands_of(m, "input", Argument(holder)), {"index": index})
    return containers.read_item(m, holder, node.value, index)


def _slice(m: Machine, node: ast.Slice) -> Value:
    return Slice(*(NONE if part is None else evaluate(m, part) for part in (node.lower, node.upper, node.step)))


def _display(m: Machine, node: ast.List | ast.Tuple | ast.Set) -> Value:
    values: list[Value] = []
    exact, every = True, False
    for element in node.elts:
        if not isinstance(element, ast.Starred):
            values.append(evaluate(m, element))
            continue
        spread = evaluate(m, element.value)
        items = containers.contents(m, spread, element.value)
        values += items.values
        exact, every = exact and items.exact, every or (isinstance(spread, Sequence) and spread.every)
    result = Sequence(type(node).__name__.lower(), tuple(values), exact)
    result.every, result.born = every, m.time
    return result


def _dict(m: Machine, node: ast.Dict) -> Value:
    result = Mapping({}, len(node.keys) > MOST_ITEMS)
    for key, item in zip(node.keys, node.values, strict=True):
        label = None if key is None else evaluate(m, key)
        value = evaluate(m, item)
        if label is not None:
            result.cells[label.value if isinstance(label, Const) else label] = value
            result.open |= not isinstance(label, Const)
        elif isinstance(value, Mapping):
            result.cells.update(value.cells)
            result.open |= value.open
        else:
            result.open = True
    return result


def _comprehension(m: Machine, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
    results: list[Value] = []
    exact, every = not isinstance(node, ast.SetComp), False
    own = [name for clause in node.generators for name in tree.names_in_target(clause.target)]
    shadowed = {name: m.frame.cells.get(name) for name in own}
    entry = m.guard

    def produce() -> None:
        if isinstance(node, ast.DictComp):
            value: Value = Sequence("tuple", (evaluate(m, node.key), evaluate(m, node.value)))
        else:
            value = evaluate(m, node.elt)
        extra = m.guard & ~entry
        results.append(Union(tuple((extra | guard, one) for guard, one in options(value))) if extra else value)

    def clause(position: int) -> None:
        nonlocal exact, every
        if position == len(node.generators):
            produce()
            return
        generator = node.generators[position]

        def body(element: Value) -> None:
            nonlocal exact
            m.assign(generator.target, Argument(element))
            yes, no = _all_of(m, generator.ifs)
            exact &= yes is None or no is None
            m.fork([(yes, lambda: clause(position + 1)), (no, lambda: None)])

        source = argument(m, generator.iter)
        every |= isinstance(source.value, Sequence) and source.value.every
        m.node = node
        exact &= loops.over(m, source, body)

    clause(0)
    for name, value in shadowed.items():
        m.heap.store(m.frame.cells, name, value)
    result = Sequence("iterator" if isinstance(node, ast.GeneratorExp) else "list", tuple(results), exact)
    result.every, result.born = every, m.time
    return containers.mapping_from(m, result) if isinstance(node, ast.DictComp) else result


def _binary(m: Machine, node: ast.BinOp) -> Value:
    chain = [node]  # a long sum nests to the left, and is too deep to recurse into
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = evaluate(m, chain[-1].left)
    for link in reversed(chain):
        right = argument(m, link.right)
        m.node = link
        value = operators.binary(m, operators.NAMES[type(link.op)], Argument(value, link.left), right)
    return value


def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return operators.as_value(test(m, node))
    operand = argument(m, node.operand)
    value = operand.value
    m.node = node
    if isinstance(node.op, ast.UAdd):
        return value
    if isinstance(value, Const) and type(value.value) in (int, float) and isinstance(node.op, ast.USub):
        return Const(-value.value)  # type: ignore[operator]
    if dtypes.is_number(value):
        result = computed_from(plain(dtypes.of(value)), value)
        if isinstance(node.op, ast.USub):
            result.members[ast.USub] = value  # so that the bounds of two slices can be compared
        return result
    name = "neg" if isinstance(node.op, ast.USub) else "bitwise_not"
    return apply.run(m, name, Arguments([operand]), proves=False)


def _compare(m: Machine, node: ast.Compare, as_test: bool = False) -> Value:
    left, *rest = [argument(m, part) for part in (node.left, *node.comparators)]
    m.node = node
    if len(rest) > 1:
        return plain("bool")
    return operators.compare(m, node.ops[0], left, rest[0], as_test=as_test)


def test(m: Machine, node: ast.expr) -> Split:
    """What holds when the expression is true, and when it is false."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yes, no = test(m, node.operand)
        return no, yes
    if isinstance(node, ast.BoolOp):
        if isinstance(node.op, ast.And):
            return _all_of(m, node.values)
        no, yes = _all_of(m, node.values, negate=True)
        return yes, no
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
        for known, other in ((node.left, node.right), (node.right, node.left)):
            switch = evaluate(m, known) if isinstance(known, ast.Name | ast.Constant) else None
            if isinstance(switch, Const) and isinstance(switch.value, bool):
                yes, no = test(m, other)
                return (no, yes) if switch.value else (yes, no)
    start, first_op = m.time, len(m.trace.ops)
    value = _compare(m, node, as_test=True) if isinstance(node, ast.Compare) else evaluate(m, node)
    ops, m.node = m.trace.ops[first_op:], node
    if not isinstance(value, Tensor) or not ops or not all(op.row and not op.random and not op.layer for op in ops):
        return operators.truth(m, value)
    # The same test of the same tensors, with no write in between, has the same outcome.
    inputs = (o.tensor for op in ops for o in op.operands if o.node is None or o.node.time <= start)
    numbers = (
        getattr(a.value, "value", a.value) for op in ops for a in op.arguments.values() if dtypes.is_number(a.value)
    )
    return m.condition((*(op.name for op in ops), *inputs, *numbers, len(m.trace.writes), len(m.trace.steps)))


def _all_of(m: Machine, nodes: list[ast.expr], negate: bool = False) -> Split:
    entry, together, failures = m.guard, ALWAYS, []
    for node in nodes:
        split = test(m, node)
        yes, no = split[::-1] if negate else split
        if yes is None:
            m.guard = entry
            return None, ALWAYS
        if no is not None:
            failures.append(no)
        together |= yes
        m.guard |= yes
    m.guard = entry
    if not failures or implies(entry, together):
        return together, None
    if len(failures) == 1:
        return together, failures[0]
    yes, no = m.condition(("all", together))
    return (together | yes, no) if possible(together | yes | entry) else (None, no)


def _boolean(m: Machine, node: ast.BoolOp, start: int = 0) -> Value:
    value = evaluate(m, node.values[start])
    if start == len(node.values) - 1:
        return value
    yes, no = operators.truth(m, value)
    stop, go_on = (no, yes) if isinstance(node.op, ast.And) else (yes, no)
    return m.fork([(stop, lambda: m.narrow(value)), (go_on, lambda: _boolean(m, node, start + 1))])


def _conditional(m: Machine, node: ast.IfExp) -> Value:
    yes, no = test(m, node.test)
    m.note_branches((yes, no))
    m.frame.skipped += [arm for guard, arm in ((yes, node.body), (no, node.orelse)) if guard is None]
    return m.fork([(yes, lambda: evaluate(m, node.body)), (no, lambda: evaluate(m, node.orelse))])


def _named(m: Machine, node: ast.NamedExpr) -> Value:
    given = argument(m, node.value)
    m.assign(node.target, given)
    return given.value


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom | ast.Await) -> Value:
    value = NONE if node.value is None else evaluate(m, node.value)
    if isinstance(node, ast.Yield):
        m.frame.yielded.append(value)
    elif isinstance(node, ast.YieldFrom):
        m.frame.yielded += containers.contents(m, value).values
    return recorder.opaque(m, [Argument(value)])


def _text(m: Machine, node: ast.JoinedStr) -> Value:
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            evaluate(m, part.value)
    return plain()


_HANDLERS: dict[type[ast.expr], Callable[[Machine, Any], Value]] = {
    ast.Constant: lambda _, node: constant(node.value),
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Call: lambda m, node: calls.evaluate_call(m, node),
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Dict: _dict,
    ast.NamedExpr: _named,
    ast.JoinedStr: _text,
    ast.Lambda: lambda m, node: Function(node, m.frame),
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set), _display),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), _comprehension),
    **dict.fromkeys((ast.Yield, ast.YieldFrom, ast.Await), _yield),
}
