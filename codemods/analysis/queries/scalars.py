"""Whether a tensor has no axes. Before torch 0.4 none had: a loss was a vector of one element."""

from __future__ import annotations

from codemods.analysis.facts.trace import Trace
from codemods.analysis.facts.values import Tensor

_KEEP_AXES = frozenset({"data", "detach", "cpu", "cuda", "to", "float", "double", "clone", "Variable"})


def source_of(tensor: Tensor) -> Tensor:
    """What it is a copy or a cast of."""
    while (made := tensor.origin) and made.name in _KEEP_AXES and len(made.operands) == 1:
        tensor = made.operands[0].tensor
    return tensor


def is_scalar(tensor: Tensor) -> bool:
    """NumPy and pandas have `sum` and `mean` too, and a frame's is a vector."""
    return tensor.rank == 0 and tensor.is_tensor


def has_one_element(trace: Trace, tensor: Tensor, depth: int = 4) -> bool:
    """A loss that `backward()` takes without a gradient has one element, and so has each term of its sum."""
    if tensor.rank == 0:
        return tensor.is_tensor or tensor.origin is not None
    for event in trace.backwards:
        plain = not event.assumed and not event.arguments.keys() & {"gradient", "grad_tensors", "grad_outputs"}
        if plain and any(root.tensor is tensor for root in event.roots):
            return True
    sums = (
        user.result
        for user in tensor.users
        if (user.traits.additive or user.traits.scales) and user.result is not tensor
    )
    return depth > 0 and any(total is not None and has_one_element(trace, total, depth - 1) for total in sums)
