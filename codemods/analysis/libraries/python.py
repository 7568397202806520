"""Python's built-in functions, and the few from the standard library that pass tensors along."""

from __future__ import annotations

import ast
from collections.abc import Callable

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.program import Class, Function, Instance, Module, members_of
from codemods.analysis.facts.values import (
    FALSE,
    NONE,
    TRUE,
    Const,
    External,
    Kind,
    LoopInvariant,
    Mapping,
    Sequence,
    Tensor,
    Union,
    Value,
    computed_from,
    plain,
    unknown,
    whole_number,
)
from codemods.analysis.interpreter import attributes, containers, loops, objects, operators
from codemods.analysis.libraries.registry import DECORATORS, FUNCTIONS, MEMBERS, Handler, models, register
from codemods.analysis.machine import Machine, Model, Native
from codemods.analysis.table.schema import Memory
from codemods.analysis.tensors import apply, recorder, subscripts, unknown_calls

_PLAIN_PACKAGES = "math random time json argparse os sys re datetime glob statistics pathlib logging".split()

register(MEMBERS, "math.pi", "math.e", "math.inf")(lambda _: plain("float32"))


@register(FUNCTIONS, *(f"{package}.**" for package in _PLAIN_PACKAGES))
def _gives_plain_data(m: Machine, dotted: str, arguments: Arguments) -> Value:
    package, name = dotted.partition(".")[0], dotted.rpartition(".")[2]
    op = recorder.note(m, "item", *arguments.all())
    op.random = "random" in dotted or package == "time"
    if package != "math" or name in ("floor", "ceil", "prod", "gcd"):
        return plain()
    return computed_from(plain("float32"), arguments.value(0), by=op)


@register(DECORATORS, "staticmethod", "classmethod", "property", "cached_property", "lru_cache", "cache")
def _bind_or_cache(m: Machine, name: str, function: Function, decorator: ast.expr) -> None:
    if name not in ("lru_cache", "cache"):
        function.binding = name
    if name not in ("staticmethod", "classmethod", "property"):
        function.cached = m.site._replace(node=decorator)


@register(DECORATORS, "setter", "overload", "jit")
def _replace(m: Machine, name: str, function: Function, decorator: ast.expr) -> None:
    function.replaced = True


def _reads(dtype: str | None) -> Handler:
    def read(m: Machine, arguments: Arguments) -> Value:
        op = recorder.note(m, "item", *arguments.all())
        return computed_from(plain(dtype), arguments.value(0), by=op) if dtype == "float32" else plain(dtype)

    return read


models("int", "ord", "id", "hash")(_reads("int64"))
models("float")(_reads("float32"))
models("bool", "any", "all", "callable")(_reads("bool"))
models("str", "repr", "format", "round", "open", "input", "type", "divmod")(_reads(None))


@models("print")
def _print(m: Machine, _: Arguments) -> Value:
    m.effect()
    return NONE


@models("len")
def _len(m: Machine, arguments: Arguments) -> Value:
    value = members_of(arguments.value(0))
    if isinstance(value, Sequence) and value.items.exact:
        return LoopInvariant(len(value.items.values))
    if isinstance(value, Sequence):
        length = plain("int64")
        length.length_of = value.items
        return length
    return subscripts.size_of(m, value, Const(0)) if isinstance(value, Tensor) else plain("int64")


@models("range", "tqdm.trange", "itertools.count")
def _range(m: Machine, arguments: Arguments) -> Value:
    given = [value for value, _ in arguments.positional]
    numbers = [number for value in given if (number := whole_number(value)) is not None]
    known = given and len(numbers) == len(given) <= 3 and 0 not in numbers[2:]
    start = 0 if len(given) < 2 else whole_number(given[0])
    return loops.Counting(start, range(*numbers) if known else None)


@models("enumerate")
def _enumerate(m: Machine, arguments: Arguments) -> Value:
    counter = loops.Counting(whole_number(arguments.value(1, "start", Const(0))), None)
    return loops.Zipped((Argument(counter), arguments.get(0) or Argument(unknown())))


@models("zip")
def _zip(m: Machine, arguments: Arguments) -> Value:
    if arguments.open:
        return unknown_calls.unfollowed(m, arguments)
    return loops.Zipped(tuple(arguments.positional))


@models("iter", "tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm")
def _same(m: Machine, arguments: Arguments) -> Value:
    value = arguments.value(0, "iterable", unknown())
    return value if isinstance(value, Instance | loops.Counting | loops.Zipped) else _collect("iterator")(m, arguments)


def _collect(kind: str, ordered: bool = True) -> Callable[[Machine, Arguments], Value]:
    def collect(m: Machine, arguments: Arguments) -> Value:
        given = arguments.get(0, "iterable")
        if given is None:
            return Sequence(kind, (), ordered)
        if isinstance(given.value, Tensor) and not given.value.is_tensor:
            return subscripts.member(given.value, ("copy", m.time))
        items = containers.contents(m, given.value, given.expression)
        result = Sequence(kind, items.values, items.exact and ordered)
        result.every = isinstance(given.value, Sequence) and given.value.every
        return result

    return collect


models("list")(_collect("list"))
models("tuple")(_collect("tuple"))
models("sorted", "set", "frozenset", "collections.deque")(_collect("list", ordered=False))


@models("reversed")
def _reversed(m: Machine, arguments: Arguments) -> Value:
    items = containers.contents(m, arguments.value(0))
    return Sequence("iterator", items.values[::-1], items.exact)


@models("filter")
def _filter(m: Machine, arguments: Arguments) -> Value:
    return _collect("iterator", ordered=False)(m, Arguments(arguments.positional[1:]))


@models("map")
def _map(m: Machine, arguments: Arguments) -> Value:
    if len(arguments.positional) != 2:
        return unknown_calls.unfollowed(m, arguments)
    items = containers.contents(m, arguments.value(1))
    results = tuple(m.call(arguments.value(0), Arguments.of(item)) for item in items.values[:6])
    return Sequence("iterator", results, items.exact and len(items.values) <= 6)


@models("itertools.chain")
def _chain(m: Machine, arguments: Arguments) -> Value:
    parts = [containers.contents(m, value) for value, _ in arguments.positional]
    result = Sequence("iterator", tuple(value for part in parts for value in part.values), False)
    result.every = True
    return result


@models("next")
def _next(m: Machine, arguments: Arguments) -> Value:
    value = arguments.value(0)
    if isinstance(value, Model) and (get := value.elements(m)):
        return get(1)
    result = recorder.opaque(m, arguments.all(), pure=isinstance(value, Sequence) and bool(value.items.values))
    assert result.origin is not None
    result.origin.stateful = True
    return result


@models("dict", "collections.OrderedDict")
def _dict(m: Machine, arguments: Arguments) -> Value:
    result = containers.mapping_from(m, arguments.value(0))
    result.cells.update({name: value for name, (value, _) in arguments.keywords.items()})
    result.open |= arguments.open
    return result


@models("types.SimpleNamespace")
def _namespace(m: Machine, arguments: Arguments) -> Value:
    result = Instance(None, m.site)
    result.cells.update({name: value for name, (value, _) in arguments.keywords.items()})
    return result


@models("sum")
def _sum(m: Machine, arguments: Arguments) -> Value:
    items = containers.contents(m, arguments.value(0))
    total = arguments.value(1, "start", Const(0))
    for item in items.values:
        total = operators.binary(m, "add", Argument(total), Argument(item))
    return total if items.exact or not isinstance(total, Const) else plain() if items.values else unknown()


@models("abs")
def _abs(m: Machine, arguments: Arguments) -> Value:
    value = arguments.value(0)
    return plain(dtypes.of(value)) if dtypes.is_number(value) else apply.run(m, "abs", arguments, proves=False)


@models("min", "max")
def _extreme(m: Machine, arguments: Arguments) -> Value:
    given = [value for value, _ in arguments.positional]
    if all(map(dtypes.is_number, given)):
        return plain(dtypes.agreed([dtypes.of(value) for value in given]))
    return recorder.opaque(m, arguments.all(), pure=True)


@models("isinstance")
def is_instance(m: Machine, arguments: Arguments) -> Value:
    wanted = arguments.value(1)
    kinds = wanted.items.values if isinstance(wanted, Sequence) else (wanted,)

    def decide(value: Value) -> Value:
        answers = {_is_a(m, value, kind) for kind in kinds}
        if True in answers or answers == {False}:
            return TRUE if True in answers else FALSE
        key = ("isinstance", *(kind.name if isinstance(kind, External) else kind for kind in kinds))
        answer = plain("bool")
        answer.role, answer.computed_from = "type", (value,)
        return value.members.setdefault(key, answer) if isinstance(value, Tensor) else answer

    return m.each(arguments.value(0), decide)


def _is_a(m: Machine, value: Value, kind: Value) -> bool | None:
    if isinstance(value, Instance):
        line = objects.ancestry(m, value.cls) if value.cls else []
        if isinstance(kind, Class):
            return kind in line
        name = kind.name if isinstance(kind, External) else ""
        if name.startswith("builtins.") or name == "torch.Tensor":
            return None if value.open else False
        if isinstance(value, Model):
            return value.is_a(name)
        return False if m.libraries.model_of(name) and not value.open else None
    if not isinstance(kind, External):
        return False if isinstance(kind, Class) and isinstance(value, Sequence | Const) else None
    is_tensor_type = kind.name in ("torch.Tensor", "torch.autograd.Variable")
    if isinstance(value, Tensor) and kind.name.startswith("torch.") and not is_tensor_type:
        return _is_of_torch_class(value, kind.name)
    if not is_tensor_type and not kind.name.startswith("builtins."):
        return None
    name = kind.name.removeprefix("builtins.")
    if isinstance(value, Tensor):
        return (
            is_tensor_type if value.is_tensor else False if is_tensor_type and value.kind is not Kind.UNKNOWN else None
        )
    if isinstance(value, Const):
        return any(base.__name__ == name for base in type(value.value).__mro__)
    if isinstance(value, Sequence | Mapping):
        return name == (value.kind if isinstance(value, Sequence) else "dict")
    return None


def _is_of_torch_class(tensor: Tensor, name: str) -> bool | None:
    if name.endswith("Tensor"):
        tensor.dtype_tested = True
        return None
    if name == "torch.nn.Parameter" and tensor.parameter:
        return True
    row = tensor.origin.row if tensor.origin else None
    return False if tensor.is_tensor and row is not None and row.memory is not Memory.CONVERTED else None


@models("getattr")
def _getattr(m: Machine, arguments: Arguments) -> Value:
    holder, name = arguments.value(0), arguments.value(1)
    if not isinstance(name, Const) or not isinstance(name.value, str):
        return attributes.named(m, holder, name) or unknown_calls.unfollowed(m, Arguments(arguments.positional[1:]))
    if len(arguments.positional) < 3 or isinstance(holder, Module):
        return attributes.read(m, holder, name.value)
    found = attributes.known_attribute(m, holder, name.value) if isinstance(holder, Instance) else None
    unwraps = name.value == "module" and arguments.value(2) is holder  # a parallel wrapper is looked through anyway
    return found or (holder if unwraps else unknown())


@models("hasattr")
def _hasattr(m: Machine, arguments: Arguments) -> Value:
    holder, name = arguments.value(0), arguments.value(1)
    if isinstance(holder, Instance) and isinstance(name, Const) and isinstance(name.value, str):
        found = holder.cells.get(name.value)
        if holder.cls is not None and objects.class_member(m, holder.cls, name.value) is not None:
            return TRUE
        is_method = isinstance(holder, Model) and name.value in holder.methods
        if found is None and holder.cls is not None and not holder.open and not is_method:
            return FALSE
        if found is not None and not isinstance(found, Union) and getattr(found, "is_tensor", True):
            return TRUE
    return plain("bool")


@models("setattr")
def _setattr(m: Machine, arguments: Arguments) -> Value:
    holder, name = arguments.value(0), arguments.value(1)
    known = isinstance(name, Const) and isinstance(name.value, str)
    if not known and isinstance(holder, Instance):
        holder.open = True
    attributes.store(m, holder, str(name.value) if isinstance(name, Const) else f"<{m.time}>", arguments.value(2))
    return NONE


@models("super")
def _super(m: Machine, arguments: Arguments) -> Value:
    function, receiver = m.frame.function, m.frame.receiver
    if function is None or function.owner is None or not isinstance(receiver, Instance):
        return unknown()
    return attributes.Super(receiver, function.owner)


@models("functools.partial")
def _partial(m: Machine, fixed: Arguments) -> Value:
    def complete(m: Machine, given: Arguments) -> Value:
        keywords = {name: Argument(value) for name, (value, _) in fixed.keywords.items()} | given.keywords
        positional = [*(Argument(value) for value, _ in fixed.positional[1:]), *given.positional]
        return m.call(fixed.value(0), Arguments(positional, keywords, fixed.open or given.open))

    return Native(complete)


@models("contextlib.nullcontext")
def _null_context(m: Machine, arguments: Arguments) -> Value:
    return External("contextlib.nullcontext()")


@models("collections.namedtuple")
def _named_tuple(m: Machine, declared: Arguments) -> Value:
    fields = declared.value(1, "field_names")
    if isinstance(fields, Const):
        names = tuple(str(fields.value).replace(",", " ").split())
    else:
        names = tuple(str(getattr(item, "value", "")) for item in containers.contents(m, fields).values)
    return Native(lambda _, given: containers.named_tuple(names, given))
