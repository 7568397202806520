"""The dtype of a result. "float" is a floating type whose width is not known."""

from __future__ import annotations

from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.values import PLAIN, Const, External, Sequence, Tensor, Union, Value, options
from codemods.analysis.table.schema import Operation

_INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64")
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_SPELLINGS = {
    **{name: name for name in (*_INTEGERS, *_FLOATS)},
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "bool_": "bool",
    "float": "float32",
    "double": "float64",
    "half": "float16",
}
_PYTHON_TYPES = {"builtins.int": "int64", "builtins.float": "float64", "builtins.bool": "bool"}
_OLD_NUMPY_NAMES = {"numpy.int": "int64", "numpy.float": "float64", "numpy.byte": "int8"}


def is_float(dtype: str | None) -> bool:
    return dtype is not None and dtype not in _INTEGERS


def is_integer(dtype: str | None) -> bool:
    return dtype in _INTEGERS


def agreed(dtypes: list[str | None]) -> str | None:
    if len(set(dtypes)) == 1:
        return dtypes[0]
    return "float" if dtypes and all(map(is_float, dtypes)) else None


def of_type_name(name: str) -> str | None:
    """For `torch.long`, `np.int32`, `torch.cuda.FloatTensor` and the like."""
    if "." not in name:  # a bare text, as in `astype("int")`, is NumPy's
        name = f"numpy.{name}"
    if name in _PYTHON_TYPES or name in _OLD_NUMPY_NAMES:
        return _PYTHON_TYPES.get(name) or _OLD_NUMPY_NAMES[name]
    last = name.rpartition(".")[2]
    if last.endswith("Tensor"):
        return _SPELLINGS.get(last.removesuffix("Tensor").lower() or "float")
    return _SPELLINGS.get(last)


def named_by(value: Value) -> str | None:
    names = (
        option.name if isinstance(option, External) else option.value if isinstance(option, Const) else None
        for _, option in options(value)
    )
    return agreed([of_type_name(name) if isinstance(name, str) else None for name in names])


def of(value: Value) -> str | None:
    """The dtype that a value has, or that `torch.tensor` would give it."""
    if isinstance(value, Tensor):
        return value.dtype
    found: list[str | None] = []
    for _, option in options(value):
        if isinstance(option, Tensor):
            found.append(option.dtype)
        elif isinstance(option, Const) and isinstance(option.value, int | float):
            number = option.value
            found.append("bool" if isinstance(number, bool) else "int64" if isinstance(number, int) else "float32")
        elif isinstance(option, Sequence) and option.items.values:
            found.append(_widest([of(item) for item in option.items.values]))
        else:
            found.append(None)
    return agreed(found)


def is_number(value: Value) -> bool:
    if type(value) is Union:
        return all(type(option) is not Union and is_number(option) for _, option in value.options)
    return value.kind is PLAIN if isinstance(value, Tensor) else isinstance(value, Const)


def _widest(dtypes: list[str | None]) -> str | None:
    floats = [dtype for dtype in dtypes if is_float(dtype)]
    if floats:
        return "float" if None in dtypes else agreed(floats)
    known = [dtype for dtype in dtypes if dtype]
    if not known or len(known) < len(dtypes):
        return None
    return "int16" if {"uint8", "int8"} <= set(known) <= set(_INTEGERS[:3]) else max(known, key=_INTEGERS.index)


def promote(values: list[Value]) -> str | None:
    """Numbers and 0-dimensional tensors widen a result only when they are of a higher category."""
    small = [is_number(value) or (isinstance(value, Tensor) and value.rank == 0) for value in values]
    if all(small):
        small = [is_number(value) for value in values]
    main = _widest([of(value) for value, is_small in zip(values, small, strict=True) if not is_small])
    scalars = [of(value) for value, is_small in zip(values, small, strict=True) if is_small]
    if is_float(main) or not scalars:
        return main
    if any(map(is_float, scalars)):
        return "float"
    if None in scalars:
        return None
    return _widest([main, *scalars]) if main == "bool" else main


def infer(row: Operation, arguments: dict[str, Argument], data: list[Value]) -> str | None:
    """`data` holds the arguments that carry values, in order."""
    first = of(data[0]) if data else None
    if row.dtype == "given":
        return _converted(row, arguments, first)
    if "dtype" in arguments:
        return named_by(arguments["dtype"].value)
    match row.dtype:
        case "same":
            return first
        case "float":
            return first if is_float(first) else "float"
        case "promote":
            return promote(data)
        case "choice":
            return promote(data[1:])
        case "divide":
            widest = promote(data)
            return widest if is_float(widest) or "rounding_mode" in arguments else "float"
        case "sum":
            return "int64" if is_integer(first) else first
        case "truth":
            return first if first in (None, "uint8") else "bool"
        case "literal":
            given = (arguments.get(name) for name in ("start", "end", "step", "fill_value"))
            return _widest([of(argument.value) for argument in given if argument])
        case "named":
            return _SPELLINGS[row.name]
        case "unknown":
            return None
    return row.dtype


def _converted(row: Operation, arguments: dict[str, Argument], first: str | None) -> str | None:
    given = [argument.value for name, argument in arguments.items() if name in ("dtype", "other", "#2")]
    for value in given:
        if isinstance(value, Tensor) and (value.is_tensor or row.name == "type_as"):
            return value.dtype
        if dtype := named_by(value):
            return dtype
    return first if row.name == "to" and all(map(is_device, given)) else None


def is_device(value: Value) -> bool:
    return all(
        (isinstance(option, Const) and isinstance(option.value, str | int))
        or (isinstance(option, External) and option.name == "torch.device()")
        for _, option in options(value)
    )
