"""Whole-numbered indices are cast, masks are bool, `view` copies where it must, and `.data[0]` reads a scalar."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..observe.tensors import map_tensors, tensors_in
from . import operations
from .call import Call
from .faults import ALWAYS, Faults
from .taint import Flow

_NARROW = (torch.uint8, torch.int8, torch.int16)

Report = Callable[[], None]


class Dtypes:
    def __init__(self, plan: dict[str, str], flow: Flow, faults: Faults) -> None:
        self._plan = plan
        self._flow = flow
        self._faults = faults

    def before(self, call: Call) -> None:
        """The misreadings, which raise nothing here."""
        if call.name in operations.SUBSCRIPTS:
            self._read_byte_subscripts(call)
        elif call.name in ("__invert__", "bitwise_not") and _is_byte_mask(call.inputs[0]):
            self._report_mask(call, call.inputs[0], 0, silent=True)
            call.function = lambda mask: 1 - mask
        elif call.name == "where" and _is_byte_mask(call.argument(*_mask_position(call))):
            self._report_mask(call, call.argument(*_mask_position(call)), _mask_position(call)[0], silent=True)
        elif call.name == "gather" and call.recording and _gather_fails_in_backward(call):
            report = self._cast_index(call)
            if report:
                report()
        elif f"floor:{call.site.key}" in self._plan:
            call.function = functools.partial(torch.div, rounding_mode="floor")
        elif f"widen:{call.site.key}" in self._plan:
            for tensor in call.inputs:
                call.replace(tensor, tensor.long())

    def after(self, call: Call, result: Any) -> None:
        if call.kwargs.get("out") is not None:
            return
        if call.name in operations.DIVISIONS and all(map(_is_integral, call.args)) and result.is_floating_point():
            self._flow.tag(result, self._flow.origin("quotient", call.site))
        elif call.name in operations.MAY_OVERFLOW and isinstance(result, Tensor) and result.dtype in _NARROW:
            args, kwargs = map_tensors(Tensor.long, (call.args, call.kwargs))
            if not result.is_meta and not torch.equal(call.function(*args, **kwargs), result.long()):
                self._flow.tag(result, self._flow.origin("overflow", call.site))

    def recover(self, call: Call) -> Report | None:
        """Changes a call that raised. Returns the report to make if the changed call succeeds."""
        first = call.inputs[0] if call.inputs else None
        if first is None:
            return None
        if call.name == "__getitem__" and first.dim() == 0 and type(call.args[1]) is int and call.args[1] == 0:
            call.function = lambda scalar, _: scalar.item()
            return lambda: self._faults.report("removed-spelling", {"use": call.site}, spelling=".data[0]")
        if call.name in ("view", "view_as") and not first.is_contiguous():
            call.function = Tensor.reshape if call.name == "view" else Tensor.reshape_as
            return lambda: self._faults.report("view-stride", {"use": call.site})
        if call.name == "__rsub__" and first.dtype is torch.bool and not isinstance(call.args[1], Tensor):
            if call.args[1] != 1:
                return None
            call.function = lambda mask, one: ~mask if isinstance(one, int) else (~mask).to(torch.get_default_dtype())
            return lambda: self._report_mask(call, first, 0, silent=False)
        if call.name in operations.MASK:
            return self._cast_mask(call)
        return self._cast_index(call) if call.name in operations.INDEX else None

    def _cast_mask(self, call: Call) -> Report | None:
        position, keyword = _mask_position(call)
        mask = call.argument(position, keyword)
        if not isinstance(mask, Tensor) or mask.dtype is torch.bool:
            return None
        if mask.dtype is not torch.uint8 and not _is_binary(mask):
            return None
        argument = position if position < len(call.args) else keyword
        call.set_argument(position, keyword, mask.bool())
        return lambda: self._report_mask(call, mask, argument, silent=False)

    def _cast_index(self, call: Call) -> Report | None:
        position, keyword = operations.INDEX[call.name]
        keeps = (torch.int64, torch.bool) if call.name.startswith(("__", "index_put")) else (torch.int64,)
        indices = [index for index in tensors_in(call.argument(position, keyword)) if index.dtype not in keeps]
        if not indices:
            return None
        cast = map_tensors(
            lambda index: index if index.dtype in keeps else index.long(), call.argument(position, keyword)
        )
        argument = position if position < len(call.args) else keyword
        call.set_argument(position, keyword, cast)
        return lambda: self._report_index(call, indices[0], argument, silent=False)

    def _read_byte_subscripts(self, call: Call) -> None:
        table, subscript = call.args[:2]
        for dim, index in enumerate(subscript if isinstance(subscript, tuple) else (subscript,)):
            if index is None or index is Ellipsis or not isinstance(table, Tensor) or dim >= table.dim():
                return
            if not isinstance(index, Tensor) or index.dtype is not torch.uint8 or not index.numel():
                continue
            largest = int(index.max())
            covers_table = index.dim() > 1 and index.shape == table.shape[dim : dim + index.dim()]
            if 1 < largest < min(table.size(dim), 255) and not covers_table:
                self._report_index(call, index, 1, silent=index.shape == table.shape[dim : dim + 1])
                call.replace(index, index.long())
            elif index.shape == table.shape[dim : dim + index.dim()]:
                self._report_mask(call, index, 1, silent=True)

    def _report_index(self, call: Call, index: Tensor, argument: int | str, *, silent: bool) -> None:
        whole = not index.is_floating_point() or bool((index == index.trunc()).all())
        # Before torch 1.5, `/` on integers rounded, and programs from then rely on it.
        divisions = [origin.site for origin in self._flow.origins_of([index], "quotient")] if not whole else []
        overflows = [origin.site for origin in self._flow.origins_of([index], "overflow")]  # a cast here is too late
        entries = {f"floor:{site.key}": "floor" for site in divisions} | {
            f"widen:{site.key}": "widen" for site in overflows
        }
        self._faults.report(
            "index-dtype",
            {"use": call.site, "division": next(iter(divisions), None), "overflow": next(iter(overflows), None)},
            {ALWAYS: [entries]} if entries else None,
            dtype=_name_of(index.dtype),
            operation=call.name,
            argument=argument,
            whole=whole,
            silent=silent,
        )
        if not whole:
            self._faults.mark_unreliable("an index has a fraction, and nothing says how to round it", call.site)
        elif call.name in operations.SUBSCRIPTS and index.is_floating_point() and _could_be_mask(call, index):
            self._faults.mark_unreliable("a subscript of zeros and ones could be a mask or an index", call.site)

    def _report_mask(self, call: Call, mask: Tensor, argument: int | str, *, silent: bool) -> None:
        details: dict[str, Any] = {"dtype": _name_of(mask.dtype), "operation": call.name, "argument": argument}
        self._faults.report("mask-dtype", {"use": call.site}, silent=silent, **details)


def _mask_position(call: Call) -> tuple[int, str]:
    is_method = call.name == "where" and call.function is not torch.where
    return (1, "condition") if is_method else operations.MASK[call.name]


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _is_binary(tensor: Tensor) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all())


def _is_byte_mask(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype is torch.uint8 and _is_binary(value)


def _could_be_mask(call: Call, index: Tensor) -> bool:
    return bool(index.dim() and index.shape == call.args[0].shape[: index.dim()] and _is_binary(index))


def _is_integral(value: Any) -> bool:
    return not (value.is_floating_point() or value.is_complex()) if isinstance(value, Tensor) else type(value) is int


def _gather_fails_in_backward(call: Call) -> bool:
    """Some releases gather with an expanded int32 index, but cannot scatter the gradient back with it."""
    source, dim, index = call.inputs[0], call.argument(1, "dim"), call.argument(2, "index")
    if not source.requires_grad or not isinstance(index, Tensor) or index.dtype is not torch.int32:
        return False
    try:
        source.new_zeros(source.shape).scatter_add_(dim, index, source.new_zeros(index.shape))
    except RuntimeError:
        return True
    return False
