"""One call into torch, as the leniencies see and change it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..observe.tensors import map_tensors, storage_of, tensors_in
from ..sites import Site
from . import operations


class Call:
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], site: Site) -> None:
        self.function = function
        self.args = list(args)
        self.kwargs = kwargs
        self.site = site
        self.name = site.operation
        self.recording = torch.is_grad_enabled()
        self.has_run = False
        self.result: Any = None
        self.error: Exception | None = None  # torch's own, for the call as the program made it
        self._refresh()

    def run(self) -> Any:
        with contextlib.nullcontext() if self.recording or not torch.is_grad_enabled() else torch.no_grad():
            self.result = self.function(*self.args, **self.kwargs)
        self.has_run = True
        return self.result

    def argument(self, position: int, keyword: str) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword)

    def set_argument(self, position: int, keyword: str, value: Any) -> None:
        if position < len(self.args):
            self.args[position] = value
        else:
            self.kwargs = {**self.kwargs, keyword: value}
        self._refresh()

    def replace(self, old: Tensor, new: Tensor) -> None:
        self.args, self.kwargs = map_tensors(lambda tensor: new if tensor is old else tensor, (self.args, self.kwargs))
        self._refresh()

    def position_of(self, storage: Any) -> int | str | None:
        """The position or keyword of the argument that lives in this storage."""
        arguments: list[tuple[int | str, Any]] = [*enumerate(self.args), *self.kwargs.items()]
        return next((key for key, value in arguments if any(storage_of(t) is storage for t in tensors_in(value))), None)

    def outputs(self, result: Any) -> list[Tensor]:
        return tensors_in(result) or self.targets

    @property
    def is_loss(self) -> bool:
        return self.name.endswith("_loss") or "cross_entropy" in self.name or self.name == "kl_div"

    @property
    def compares(self) -> bool:
        return self.is_loss or self.name in operations.COMPARISONS

    def _refresh(self) -> None:
        self.inputs = tensors_in(self.args) + tensors_in(self.kwargs)
        self.targets = self._find_targets()

    def _find_targets(self) -> list[Tensor]:
        """The tensors that this call is about to write."""
        name = self.name
        if self.kwargs.get("out") is not None:
            return tensors_in(self.kwargs["out"])
        if name in ("embedding", "embedding_bag") and self.kwargs.get("max_norm") is not None:
            return tensors_in(self.argument(1, "weight"))
        in_place = name.endswith("_") and not name.endswith("__") and name not in operations.CHANGE_NO_VALUE
        if (
            in_place
            or name in operations.AUGMENTED
            or name in ("__setitem__", "data=")
            or self.kwargs.get("inplace") is True
        ):
            return tensors_in(self.args[0]) if self.args else self.inputs[:1]
        return []
