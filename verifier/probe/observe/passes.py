"""One call of `backward` or `autograd.grad`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..sites import Site, stack
from .tensors import tensors_in


def in_gradcheck() -> bool:
    return any(frame.f_globals.get("__name__") == "torch.autograd.gradcheck" for frame in stack())


class Pass:
    """Its arguments are held by name, so that the reference run can change them."""

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any], site: Site) -> None:
        self.function = function
        self.arguments = arguments
        self.site = site
        self.accumulates = site.operation == "backward"
        self.roots_name = "tensors" if self.accumulates else "outputs"
        self.losses_comparable = True
        self.error: Exception | None = None  # torch's own
        for name in (self.roots_name, "inputs"):  # `inputs=model.parameters()` can be read only once
            value: Any = arguments.get(name)
            if hasattr(value, "__iter__") and not isinstance(value, (Tensor, tuple, list, dict)):
                arguments[name] = tuple(value)

    @property
    def roots(self) -> list[Tensor]:
        return tensors_in(self.arguments.get(self.roots_name))

    @property
    def inputs(self) -> list[Tensor]:
        return tensors_in(self.arguments.get("inputs"))

    @property
    def creates_graph(self) -> bool:
        return bool(self.arguments.get("create_graph"))

    @property
    def retains_graph(self) -> bool:
        retain = self.arguments.get("retain_graph")
        return self.creates_graph if retain is None else bool(retain)

    def run(self, **overrides: Any) -> Any:
        try:
            return self.function(**{**self.arguments, **overrides})
        except Exception as error:
            self.error = error
            raise
