"""Lists, tuples and dicts."""

from __future__ import annotations

import ast

from codemods.analysis.facts import memory
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.heap import MOST_ITEMS
from codemods.analysis.facts.program import Instance, Method, Namespace, members_of
from codemods.analysis.facts.trace import Emptying, Handover
from codemods.analysis.facts.values import (
    NONE,
    Const,
    Counter,
    Items,
    Mapping,
    Sequence,
    Slice,
    Symbol,
    Tensor,
    Union,
    Value,
    plain,
    unknown,
    whole_number,
)
from codemods.analysis.interpreter import attributes, choices, loops
from codemods.analysis.machine import Machine, Model
from codemods.analysis.tensors import recorder, subscripts, unknown_calls


def contents(m: Machine, value: Value, expression: ast.expr | None = None) -> Items:
    value = members_of(value)
    if isinstance(value, Sequence):
        return value.items
    found = loops.elements(m, Argument(value, expression))
    return Items(tuple(found.get(position) for position in range(found.count)), found.exact)


def mapping_from(m: Machine, value: Value) -> Mapping:
    if isinstance(value, Mapping):
        return Mapping(dict(value.cells), value.open)
    result = Mapping({})
    if value is not NONE:
        items = contents(m, value)
        result.open = not items.exact
        for pair in items.values:
            key, item = unpack(m, Argument(pair), 2)
            store_item(m, result, None, Argument(key), Argument(item))
    return result


def _key(value: Value) -> object | None:
    return value.value if isinstance(value, Const) and not isinstance(value.value, Symbol) else None


def any_of(m: Machine, values: tuple[Value, ...]) -> Value:
    """An element at a position that is not known."""
    if values and all(isinstance(value, Const) for value in values):
        return plain()
    if values and all(_is_twin(value, values[0]) for value in values):
        return values[0]
    result = recorder.opaque(m, map(Argument, values), pure=all(isinstance(value, Tensor) for value in values))
    if not values:
        result.has_graph = None
    elif all(isinstance(value, Tensor) and value.is_tensor for value in values):
        first = values[0]
        assert isinstance(first, Tensor)
        result.kind = first.kind
        result.dtype = first.dtype if all(getattr(value, "dtype", None) == first.dtype for value in values) else None
    m.trace.handed_over += [Handover(m.now(), one) for one in values if isinstance(one, Instance) and one.is_optimizer]
    return result


def _is_twin(value: Value, first: Value) -> bool:
    """Whether both are layers that one expression made, so that either tells what the other does."""
    if not isinstance(value, Instance) or not isinstance(first, Instance) or value.is_optimizer:
        return False
    alike = value.library_class is not None and (value.cls, value.library_class) == (first.cls, first.library_class)
    return alike and value.site is not None and first.site is not None and value.site.node is first.site.node


def unpack(m: Machine, given: Argument, count: int) -> list[Value]:
    value = members_of(given.value)
    if isinstance(value, Union):
        row = m.each(value, lambda one: Sequence("tuple", tuple(unpack(m, Argument(one, given.expression), count))))
        return [read_item(m, row, None, Argument(Const(position))) for position in range(count)]
    if isinstance(value, Sequence) and len(value.items.values) == count:
        return list(value.items.values)
    if isinstance(value, Sequence) and value.items.values and not value.items.exact:
        samples = value.items.values
        return [_like(m, samples, position % len(samples)) for position in range(count)]
    if isinstance(value, Tensor) and value.role == "size" and value.holder is not None:
        sizes = [subscripts.size_of(m, value.holder, Const(axis)) for axis in range(count)]
        value.holder.shape = tuple(s.value for s in sizes if isinstance(s, Const) and isinstance(s.value, int))
        return sizes
    if isinstance(value, Tensor) and value.is_tensor:
        return [subscripts.piece(m, value, given.expression) for _ in range(count)]
    if isinstance(value, Tensor):
        return [read_item(m, value, None, Argument(Const(position))) for position in range(count)]
    return [unknown() for _ in range(count)]


def _like(m: Machine, samples: tuple[Value, ...], position: int) -> Value:
    """A new output of the operation that gave the sample at `position`, for a sequence of unknown length."""
    sample = samples[position]
    if not isinstance(sample, Tensor) or sample.origin is None or sample.origin.result is None:
        return any_of(m, samples)
    if sample.parent is None and sample.origin.name != "grad":
        return any_of(m, samples)
    result = recorder.result_of(sample.origin, sample.kind)
    result.dtype, result.shape = sample.dtype, sample.shape
    return result if sample.parent is None else memory.alias(result, sample.parent, sample.link)


def read_item(m: Machine, holder: Value, expression: ast.expr | None, index: Argument) -> Value:
    if isinstance(holder, Tensor):
        return subscripts.read(m, holder, expression, index)
    if isinstance(holder, Union):
        present = Union(tuple(option for option in holder.options if option[1] is not NONE))
        return m.each(present, lambda one: read_item(m, one, expression, index))
    if isinstance(holder, Instance) and (own := attributes.known_attribute(m, holder, "__getitem__")):
        return choices.entry(m, holder, index.value) or m.call(own, Arguments([index]))
    if isinstance(holder, Namespace):
        return attributes.named(m, holder.holder, index.value) or unknown()
    members = members_of(holder)
    if isinstance(members, Sequence):
        found = _sequence_item(m, members, index.value)
        if isinstance(found, Sequence) and isinstance(holder, Instance) and isinstance(index.value, Slice):
            part = type(holder)(None, m.site, holder.library_class)
            part.members = found
            return part
        return m.narrow(found)
    if isinstance(members, Mapping):
        key = _key(index.value)
        if key in members.cells:
            return m.narrow(members.cells[key])
        if chosen := choices.item(m, members, index.value):
            return chosen
        return any_of(m, () if members.open and key is not None else tuple(members.cells.values()))
    return plain() if isinstance(holder, Const | loops.Counting) else unknown()


def _sequence_item(m: Machine, sequence: Sequence, index: Value) -> Value:
    values, exact = sequence.items.values, sequence.items.exact
    if isinstance(index, Slice):
        bounds = (index.lower, index.upper, index.step)
        known = all(bound is NONE or whole_number(bound) is not None for bound in bounds)
        if known and exact and whole_number(index.step) != 0:
            return Sequence(sequence.kind, values[slice(*map(whole_number, bounds))])
        return Sequence(sequence.kind, values, False)
    if isinstance(index, Const) and index.value in sequence.names:  # a model's output is a dict too
        return values[sequence.names.index(str(index.value))]
    position = whole_number(index)
    if position is None and isinstance(index, Counter):
        position = index.position
        return values[position] if position < len(values) else any_of(m, values)
    if position is not None and -len(values) <= position < len(values):
        if exact or (position in (0, -1) and not sequence.every):
            return values[position]
        return _like(m, values, position)
    return (choices.function_at(m, values, index) if exact else None) or any_of(m, values)


def store_item(m: Machine, holder: Value, expression: ast.expr | None, index: Argument, source: Argument) -> None:
    if isinstance(holder, Model) and isinstance(source.value, Model):
        position = whole_number(index.value)
        count = len(holder.members.items.values) if isinstance(holder.members, Sequence) else 0
        holder.storing(m, str(position % count if position and count else _key(index.value)), source.value)
    elif isinstance(holder, Tensor) and isinstance(source.value, Model):  # as a layer of a pretrained model is replaced
        m.libraries.set_tensor_attribute(m, holder, "[]", source.value)
    holder = members_of(holder)
    if isinstance(holder, Tensor):
        subscripts.store(m, holder, expression, index, source)
    elif isinstance(holder, Union):
        m.each(holder, lambda one: store_item(m, one, expression, index, source))
    elif isinstance(holder, Mapping):
        key = _key(index.value)
        if key is None:
            holder.open = True
            for known in [known for known in holder.cells if not isinstance(known, Value)]:
                m.heap.store(holder.cells, known, any_of(m, (holder.cells[known], source.value)))
        if len(holder.cells) < MOST_ITEMS or key in holder.cells:
            m.heap.store(holder.cells, index.value if key is None else key, source.value)
    elif isinstance(holder, Sequence):
        _store_in_sequence(m, holder, index.value, source)
    elif holder is not NONE:
        recorder.opaque(m, [source])


def _store_in_sequence(m: Machine, sequence: Sequence, index: Value, source: Argument) -> None:
    values, exact = list(sequence.items.values), sequence.items.exact
    position = whole_number(index)
    if isinstance(index, Slice) and index.whole:
        empty(m, sequence)
        extend(m, sequence, contents(m, source.value))
        return
    if position is not None and exact and -len(values) <= position < len(values):
        values[position] = source.value
    else:
        values = [any_of(m, (value, source.value)) for value in values]
    m.heap.store(sequence.cells, "items", Items(tuple(values), exact and not isinstance(index, Slice)))


def extend(m: Machine, sequence: Sequence, more: Items) -> None:
    values = (*sequence.items.values, *more.values)
    grows_in_loop = any(loop.sampled and sequence.born < loop.start for loop, _ in m.iterations)
    exact = sequence.items.exact and more.exact and not grows_in_loop and len(values) <= MOST_ITEMS
    if len(values) > MOST_ITEMS and not sequence.every:
        m.trace.complete = False
        values = values[-MOST_ITEMS:]
    m.heap.store(sequence.cells, "items", Items(values, exact))
    sequence.filled_in.add(m.iterations)
    m.effect()


def empty(m: Machine, sequence: Sequence) -> None:
    note_emptying(m, sequence)
    m.heap.store(sequence.cells, "items", Items(()))


def note_emptying(m: Machine, sequence: Sequence) -> None:
    event = Emptying(m.now())
    event.sequence = sequence
    m.trace.emptyings.append(event)


def forget(m: Machine, sequence: Sequence) -> None:
    """Makes every element unknown, after a change that removed or reordered some."""
    values = tuple(any_of(m, (value,)) for value in sequence.items.values)
    m.heap.store(sequence.cells, "items", Items(values, False))


def call_method(m: Machine, method: Method, arguments: Arguments) -> Value:
    holder, first = method.receiver, arguments.value(0)
    if isinstance(holder, Mapping):
        return _call_mapping_method(m, holder, method.name, arguments)
    assert isinstance(holder, Sequence)
    values = holder.items.values
    match method.name:
        case "append" | "add" | "appendleft" | "insert":
            added = arguments.positional[-1] if arguments.positional else Argument(NONE)
            if added.expression is not None and method.expression is not None:
                m.mention(added.value, m.node, stored=True, container=holder)
            extend(m, holder, Items((added.value,), method.name == "append"))
        case "extend":
            extend(m, holder, contents(m, first))
        case "clear":
            empty(m, holder)
        case "copy":
            return Sequence(holder.kind, values, holder.items.exact)
        case "pop" | "popleft" if values:
            position = 0 if method.name == "popleft" else -1 if first is NONE else whole_number(first)
            if position in (0, -1) and (holder.items.exact or not m.sampling):
                rest = values[1:] if position == 0 else values[:-1]
                m.heap.store(holder.cells, "items", Items(rest, holder.items.exact))
                return values[position]
            if position != 0:
                forget(m, holder)
            return any_of(m, values)
        case "index" | "count":
            return plain("int64")
        case _:
            forget(m, holder)
            return any_of(m, values)
    return NONE


def _call_mapping_method(m: Machine, holder: Mapping, name: str, arguments: Arguments) -> Value:
    keys = tuple(key if isinstance(key, Value) else Const(key) for key in holder.cells)
    values = tuple(holder.cells.values())
    key = _key(arguments.value(0))
    match name:
        case "keys" | "values" | "items":
            pairs = tuple(Sequence("tuple", pair) for pair in zip(keys, values, strict=True))
            return Sequence("iterator", {"keys": keys, "values": values, "items": pairs}[name], not holder.open)
        case "get" | "pop" if key is not None and (key in holder.cells or not holder.open):
            found = holder.cells.get(key, arguments.value(1))
            if name == "pop":
                m.heap.store(holder.cells, key, None)
            return found
        case "get" if chosen := choices.item(m, holder, arguments.value(0)):
            return chosen
        case "update":
            more = mapping_from(m, arguments.value(0))
            more.cells.update({keyword: value for keyword, (value, _) in arguments.keywords.items()})
            holder.open |= more.open or arguments.open
            for new_key, value in more.cells.items():
                m.heap.store(holder.cells, new_key, value)
            return NONE
        case "clear":
            for known in list(holder.cells):
                m.heap.store(holder.cells, known, None)
            return NONE
        case "copy":
            return mapping_from(m, holder)
    return unknown_calls.unfollowed(m, arguments, None if name == "get" else holder)


def named_tuple(names: tuple[str, ...], arguments: Arguments) -> Value:
    if arguments.open:
        return unknown()
    given = arguments.bind(names)
    result = Sequence("tuple", tuple(given[name].value if name in given else unknown() for name in names))
    result.names = names
    return result
