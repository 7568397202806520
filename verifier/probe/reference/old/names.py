"""Puts back the functions, constants and modules that were removed, for the project's own code only."""

from __future__ import annotations

import ast
import collections.abc
import functools
import itertools
import math
import sys
import time
import types
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

import torch
from torch import Tensor

from ...isolation.imports import Importer
from ...observe.disguise import replace_method
from . import algebra
from .excuses import Excuses


def _rgb_to_grayscale(*args: Any, **kwargs: Any) -> Any:
    return sys.modules["torchvision.transforms.functional"].rgb_to_grayscale(*args, **kwargs)


# By module. A text names another member of the same module.
_NAMES: dict[str, dict[str, Any]] = {
    "collections": {name: getattr(collections.abc, name) for name in collections.abc.__all__ if name != "ByteString"},
    "numpy": {
        **{kind.__name__: kind for kind in (float, int, complex, object, str)},
        "float_": "float64",
        "complex_": "complex128",
        "string_": "bytes_",
        "unicode_": "str_",
        "bool8": "bool_",
        "product": "prod",
        "cumproduct": "cumprod",
        "alltrue": "all",
        "sometrue": "any",
        "round_": "round",
        "Inf": math.inf,
        "Infinity": math.inf,
        "infty": math.inf,
        "NaN": math.nan,
        "NAN": math.nan,
        "PINF": math.inf,
        "unicode": str,
        "mat": "asmatrix",
        "trapz": "trapezoid",
        "asscalar": lambda array: array.item(),
    },
    "numpy.lib": {"pad": lambda *args, **kwargs: sys.modules["numpy"].pad(*args, **kwargs)},
    "fractions": {"gcd": math.gcd},
    "time": {"clock": time.perf_counter},
    "torch.jit": dict.fromkeys(("script", "script_method"), lambda function: function),
    "torch._utils": {"_accumulate": itertools.accumulate},
    "torch.utils.data.dataloader": dict.fromkeys(("_DataLoaderIter", "DataLoaderIter"), "_BaseDataLoaderIter"),
    "torchvision.transforms": {"Scale": "Resize", "RandomSizedCrop": "RandomResizedCrop"},
    "torchvision.transforms.functional": {"scale": "resize"},
}
_MODULES: dict[str, dict[str, Any]] = {
    "torch._six": {
        "container_abcs": collections.abc,
        "string_classes": (str, bytes),
        "int_classes": int,
        "PY3": True,
        "inf": math.inf,
        "nan": math.nan,
        "FileNotFoundError": FileNotFoundError,
    },
    "torchvision.transforms.functional_tensor": {"rgb_to_grayscale": _rgb_to_grayscale},
    "torchvision.models.utils": {"load_state_dict_from_url": torch.hub.load_state_dict_from_url},
}
# By module and function: the old keyword, and the new one.
_KEYWORDS = {
    "torch.autograd.profiler": {"profile": {"use_cuda": ""}} if torch.__version__ >= "2.14" else {},
    "torchvision.utils": {"make_grid": {"range": "value_range"}, "save_image": {"range": "value_range"}},
    "torchvision.datasets.lsun": {"LSUN": {"db_path": "root"}},
    "torchvision.transforms.transforms": {
        "RandomAffine": {"fillcolor": "fill", "resample": "interpolation"},
        "RandomRotation": {"resample": "interpolation"},
    },
}


def restore(excuses: Excuses, importer: Importer) -> None:
    sys.meta_path.append(_RemovedModules(excuses))
    for module, members in _NAMES.items():
        importer.when_imported(module, functools.partial(_add_members, excuses, module, members))
    for module, functions in _KEYWORDS.items():
        importer.when_imported(module, functools.partial(_rename_keywords, excuses, module, functions))
    _add_members(excuses, "torch", {"_six": _module("torch._six"), **algebra.REMOVED})
    for name, old in algebra.REMOVED.items():
        if name in vars(torch):  # as a function that only raises
            setattr(torch, name, _falling_back(excuses, name, vars(torch)[name], old))
    for name, old in {**algebra.METHODS, "masked_copy_": Tensor.masked_scatter_}.items():
        add_method(excuses, Tensor, name, old)
    for name in ("cholesky", "qr"):
        replace_method(name, _falling_back(excuses, name, getattr(Tensor, name), algebra.REMOVED[name]))
    torch.fft.__class__ = type(
        "module",
        (types.ModuleType,),
        {"__call__": staticmethod(_falling_back(excuses, "fft", _not_callable, algebra.fft))},
    )
    if "numpy" in sys.modules:
        _sum_generators(excuses, sys.modules["numpy"])


def _add_members(excuses: Excuses, name: str, members: dict[str, Any]) -> None:
    module = sys.modules[name]
    otherwise = vars(module).get("__getattr__")

    def look_up(member: str) -> Any:
        if member in members and excuses.is_read() and excuses.removed(f"{name}.{member}"):
            return getattr(module, old) if isinstance(old := members[member], str) else old
        if otherwise is None:
            raise AttributeError(f"module {name!r} has no attribute {member!r}")
        return otherwise(member)

    vars(module)["__getattr__"] = look_up


def add_method(excuses: Excuses, cls: type, name: str, method: Callable[..., Any]) -> None:
    class Removed:
        def __get__(self, instance: Any, owner: type) -> Any:
            if instance is not None and excuses.is_read() and excuses.removed(f".{name}()"):
                return functools.partial(method, instance)
            if instance is None and not excuses.caller():  # a library may read all that `dir` lists, as dynamo does
                return self
            raise AttributeError(f"{owner.__name__!r} object has no attribute {name!r}")

    setattr(cls, name, Removed())


def _falling_back(excuses: Excuses, name: str, new: Callable[..., Any], old: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(new)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return new(*args, **kwargs)
        except (RuntimeError, TypeError):
            if not excuses.caller() or not excuses.removed(f"torch.{name}"):
                raise
        return old(*args, **kwargs)

    return call


def _not_callable(*_args: Any, **_kwargs: Any) -> None:
    raise TypeError("'module' object is not callable")


def accepting(excuses: Excuses, function: Callable[..., Any], keywords: dict[str, str]) -> Callable[..., Any]:
    """An old keyword whose new name is empty is dropped."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for old in keywords.keys() & kwargs.keys():
            if excuses.removed(f"{old}="):
                value = kwargs.pop(old)
                kwargs.update({keywords[old]: value} if keywords[old] else {})
        return function(*args, **kwargs)

    return call


def _rename_keywords(excuses: Excuses, name: str, functions: dict[str, dict[str, str]]) -> None:
    members = vars(sys.modules[name])
    for function, keywords in functions.items():
        if isinstance(cls := members[function], type):
            setattr(cls, "__init__", accepting(excuses, vars(cls)["__init__"], keywords))  # noqa: B010  (for mypy)
        else:
            members[function] = accepting(excuses, cls, keywords)


def _sum_generators(excuses: Excuses, numpy: Any) -> None:
    """NumPy's dispatch knows its functions by identity, so the project alone gets the wrapper."""
    total = numpy.sum

    def call(values: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return total(values, *args, **kwargs)
        except TypeError:
            if not isinstance(values, types.GeneratorType) or not excuses.removed("numpy.sum"):
                raise
        return sum(values)

    def look_up(_: Any) -> Any:
        is_given_generator = excuses.caller() and any(
            isinstance(node, ast.Call) and ast.GeneratorExp in map(type, node.args) for node in excuses.path()[-2:]
        )
        return call if is_given_generator else vars(numpy)["sum"]

    def assign(_: Any, value: Any) -> None:
        vars(numpy)["sum"] = value

    numpy.__class__ = type("module", (type(numpy),), {"sum": property(look_up, assign)})


def _module(name: str) -> types.ModuleType:
    module = types.ModuleType(name)
    vars(module).update(_MODULES[name])
    return module


class _RemovedModules:
    """The last finder, so it is asked only for a module that is missing."""

    def __init__(self, excuses: Excuses) -> None:
        self._excuses = excuses

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_excused = name in _MODULES and self._excuses.caller() and self._excuses.removed(name)
        return ModuleSpec(name, self) if is_excused else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> types.ModuleType:
        return types.ModuleType(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        _add_members(self._excuses, module.__name__, _MODULES[module.__name__])
