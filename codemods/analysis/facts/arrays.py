"""NumPy arrays. They hold no graph, and only their dtype matters, for when they become tensors."""

from __future__ import annotations

from codemods.analysis.facts import dtypes, shapes
from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.values import Kind, Sequence, Symbol, Tensor, Value, plain, whole_number

_ANY_SIZE = 9_973
_KEEP_DTYPE = frozenset(
    "array asarray ascontiguousarray copy reshape ravel flatten transpose squeeze repeat tile concatenate stack hstack "
    "vstack expand_dims flip roll round around floor ceil rint T".split()
)
_FLOAT_RESULTS = frozenset("zeros ones empty eye linspace rand randn normal uniform random loadtxt".split())
_DTYPE_POSITIONS = dict.fromkeys("array asarray ascontiguousarray zeros ones empty loadtxt".split(), 1)
_DTYPE_POSITIONS |= {"eye": 3, "randint": 3, "linspace": 5}
_INTEGER_RESULTS = frozenset("randint argmax argmin argsort digitize searchsorted".split())


def array(dtype: str | None = None) -> Tensor:
    result = Tensor(Kind.ARRAY, False)
    result.dtype = dtype
    return result


def has_values_above_one(value: Value) -> bool:
    if isinstance(value, Sequence):
        return any(has_values_above_one(item) for item in value.items.values if item is not value)
    return value.has_values_above_one if isinstance(value, Tensor) else 1 < (whole_number(value) or 0) < 255


def attribute(source: Tensor, name: str) -> Value:
    return array(source.dtype) if name in _KEEP_DTYPE else plain()


def call_method(source: Tensor, name: str, arguments: Arguments) -> Value:
    if name in ("item", "tolist"):
        return plain()
    if name != "astype":
        return call_function(name, Arguments([*Arguments.of(source).positional], arguments.keywords))
    result = array(dtypes.named_by(arguments.value(0, "dtype")))
    result.has_values_above_one, result.shape = source.has_values_above_one, source.shape
    return result


def call_function(name: str, arguments: Arguments) -> Value:
    first = arguments.value(0)
    given = arguments.get(_DTYPE_POSITIONS.get(name, -1), "dtype")
    if given is not None:
        result = array(dtypes.named_by(given.value))
    elif name in _KEEP_DTYPE:
        dtype = dtypes.of(first)
        result = array("float" if dtypes.is_float(dtype) and not isinstance(first, Tensor) else dtype)
    else:
        result = array("float64" if name in _FLOAT_RESULTS else "int64" if name in _INTEGER_RESULTS else None)
    result.has_values_above_one = name in _KEEP_DTYPE and has_values_above_one(first)
    rank = _rank(name, first)
    result.shape = None if rank is None else tuple(Symbol(_ANY_SIZE) for _ in range(rank))
    return result


def _rank(name: str, first: Value) -> int | None:
    if name in ("zeros", "ones", "empty", "full"):
        return len(first.items.values) if isinstance(first, Sequence) else 1 if dtypes.is_number(first) else None
    if name in ("arange", "linspace", "ravel", "flatten"):
        return 1
    if name in ("concatenate", "hstack") and isinstance(first, Sequence) and first.items.values:
        first = first.items.values[0]
    elif name not in ("array", "asarray", "copy", "round", "floor", "ceil", "rint"):
        return None
    shape = shapes.of_literal(first, lambda: Symbol(_ANY_SIZE))
    return None if shape is None else len(shape)
