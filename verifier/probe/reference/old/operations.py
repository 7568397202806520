"""The tensor operations that old torch read in another way."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...observe.modes import unobserved
from ...observe.private import is_transformed
from ...observe.tensors import OwnReference
from ..cuts import Cuts
from .excuses import Excuses

Function = Callable[..., Any]
Keywords = dict[str, Any]

_RESHAPING = ("resize_", "resize_as_", "set_", "t_", "transpose_", "squeeze_", "unsqueeze_")
_REDUCTIONS = ("sum", "mean", "std", "var", "prod", "max", "min", "norm")
# By function: the keyword, its position, and its default of old.
_DEFAULTS = {
    "grid_sample": ("align_corners", 4, True),
    "affine_grid": ("align_corners", 2, True),
    "interpolate": ("align_corners", 4, True),
    "pairwise_distance": ("keepdim", 4, True),
    "stft": ("return_complex", 9, False),
    **dict.fromkeys(("dropout", "dropout2d", "dropout3d"), ("training", 2, False)),
}


class OldOperations(TorchFunctionMode):
    """It sees a call before the reference run's other leniencies, and hands them the call that was meant."""

    def __init__(self, excuses: Excuses, cuts: Cuts) -> None:
        super().__init__()
        self._excuses, self._cuts = excuses, cuts
        self._data: tuple[int, Any] = (0, None)  # the identity of the latest `.data`, and the tensor that it is of
        self._handlers: dict[str, Callable[[Function, Any, Keywords], Any]] = {
            "__get__": self._read,
            "__set__": self._set,
            "cat": self._cat,
            "full": self._full,
            "uniform_": self._uniform,
            **dict.fromkeys(("numpy", "tolist"), self._export),
            **dict.fromkeys(("binary_cross_entropy", "binary_cross_entropy_with_logits"), self._compare),
            **dict.fromkeys(("div", "div_", "__truediv__", "__itruediv__", "__idiv__"), self._divide),
            **dict.fromkeys(("add", "__add__"), self._add),
            **dict.fromkeys(_RESHAPING, self._reshape),
            **dict.fromkeys(_REDUCTIONS, self._reduce),
            **dict.fromkeys(_DEFAULTS, self._with_default),
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler = self._handlers.get(getattr(func, "__name__", ""))
        if handler is None or not args or is_transformed():
            return func(*args, **(kwargs or {}))
        return handler(func, args, kwargs or {})

    def _read(self, func: Any, args: Any, kwargs: Keywords) -> Any:
        result = func(*args, **kwargs)
        if getattr(func.__self__, "__name__", "") == "data":
            self._data = id(result), OwnReference(args[0])
        return result

    def _set(self, func: Any, args: Any, kwargs: Keywords) -> Any:
        if getattr(func.__self__, "__name__", "") == "volatile" and args[1]:
            with unobserved():
                self._cuts.variable(lambda same: same, self._excuses.sites.here("volatile="), args[0], volatile=True)
        return func(*args, **kwargs)

    def _reshape(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        owner = self._data[1]() if self._data[0] == id(args[0]) else None
        result = func(*args, **kwargs)
        statements = [node for node in self._excuses.path() if isinstance(node, ast.stmt)] if owner is not None else []
        if owner is not None and statements and isinstance(statements[-1], ast.Expr):
            with unobserved():
                if self._excuses.changed(f".data.{func.__name__}", matters=not owner.is_set_to(result)):
                    owner.data = result
        return result

    def _cat(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        with unobserved():
            are_scalars = (
                all(isinstance(part, Tensor) and part.dim() == 0 for part in args[0])
                if type(args[0]) in (list, tuple)
                else False
            )
        return (torch.stack if are_scalars and args[0] and self._excuses.removed("cat") else func)(*args, **kwargs)

    def _export(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        """A scalar was a vector of one element."""
        result = func(*args, **kwargs)
        if args[0].dim() == 0 and _is_indexed(self._excuses.path()) and self._excuses.removed("[0]"):
            return [result] if func.__name__ == "tolist" else [result.item()]
        return result

    def _compare(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        if len(args) > 1 and isinstance(args[1], Tensor):
            scores, target = args[:2]
            with unobserved():
                is_whole, shape = not target.is_floating_point(), scores.shape
                differs = target.shape != shape and target.numel() == scores.numel()
            if is_whole and self._excuses.removed("target", dtype="integer"):
                target = target.to(scores.dtype)
            if differs and self._excuses.removed("target"):
                target = target.reshape(shape)
            args = (scores, target, *args[2:])
        return func(*args, **kwargs)

    def _full(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        fill = args[1] if len(args) > 1 else kwargs.get("fill_value")
        is_plain = type(fill) is int and kwargs.get("dtype") is None and "out" not in kwargs
        if is_plain and self._excuses.caller() and self._excuses.changed("full"):
            kwargs = {**kwargs, "dtype": torch.get_default_dtype()}
        return func(*args, **kwargs)

    def _uniform(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        are_numbers = len(args) == 3 and all(isinstance(bound, (int, float)) for bound in args[1:])
        if are_numbers and args[1] > args[2] and self._excuses.removed("uniform_"):
            args = (args[0], args[2], args[1])
        return func(*args, **kwargs)

    def _divide(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        with unobserved():
            is_whole = len(args) == 2 and not kwargs and isinstance(args[0], Tensor) and all(map(_is_whole, args))
        if is_whole and func.__name__ in ("div_", "__itruediv__", "__idiv__") and self._excuses.removed("/="):
            return args[0].div_(args[1], rounding_mode="trunc")
        if is_whole and self._excuses.caller() and self._excuses.changed("/"):
            return torch.div(*args, rounding_mode="trunc")
        return func(*args, **kwargs)

    def _add(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        with unobserved():
            are_masks = len(args) == 2 and all(getattr(part, "dtype", None) is torch.bool for part in args)
            overlap = are_masks and not args[0].is_meta and bool((args[0] & args[1]).any())
        if are_masks and self._excuses.caller() and self._excuses.changed("+", matters=overlap):
            args = (args[0].to(torch.uint8), args[1])
        return func(*args, **kwargs)

    def _reduce(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        """Most programs reduce all the time, so it is of note only in a file that expands something."""
        position = 2 if func.__name__ == "norm" else 1
        axis = args[position] if len(args) == position + 1 else kwargs.get("dim")
        is_bare = type(axis) is int and axis != 0 and not kwargs.get("keepdim") and len(args) <= position + 1
        if is_bare and self._excuses.is_near("expand_as") and self._excuses.changed("keepdim"):
            kwargs = {**kwargs, "keepdim": True}
        return func(*args, **kwargs)

    def _with_default(self, func: Function, args: Any, kwargs: Keywords) -> Any:
        name = func.__name__
        keyword, position, old = _DEFAULTS[name]
        if name == "interpolate":
            is_linear = "linear" in str(kwargs.get("mode"))
            is_omitted = is_linear and any(self._excuses.omits(one, keyword, position) for one in (name, "upsample"))
            is_omitted = is_omitted and kwargs.get(keyword) is None
        else:
            is_omitted = len(args) <= position and self._excuses.omits(name, keyword, position)
        if is_omitted and (self._excuses.removed(name) if name == "stft" else self._excuses.changed(name)):
            kwargs = {**kwargs, keyword: old}
        return func(*args, **kwargs)


def _is_whole(value: Any) -> bool:
    return value.dtype in (torch.int16, torch.int32, torch.int64) if isinstance(value, Tensor) else type(value) is int


def _is_indexed(path: list[ast.AST]) -> bool:
    """Whether the program loops over this call's result, or takes `[0]` of it, at once or through a variable."""
    exports = (
        n for n, node in enumerate(path) if getattr(getattr(node, "func", None), "attr", "") in ("numpy", "tolist")
    )
    position = max(exports, default=0)
    outer = path[position - 1] if position else None
    if outer and getattr(outer, "iter", None) is path[position]:
        return True
    if isinstance(outer, ast.Assign) and isinstance(outer.targets[0], ast.Name):
        scope = next(node for node in reversed(path) if isinstance(node, (ast.FunctionDef, ast.Module)))
        items = (node for node in ast.walk(scope) if isinstance(node, ast.Subscript))
        outer = next((item for item in items if getattr(item.value, "id", None) == outer.targets[0].id), None)
    return isinstance(outer, ast.Subscript) and getattr(outer.slice, "value", None) == 0
