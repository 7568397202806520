"""Whether a tensor has no axes. Before torch 0.4 none had: a loss was a vector of one element."""

from __future__ import annotations

import ast

from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.facts.values import Tensor
from codemods.syntax import tree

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


def is_given_axes(tensor: Tensor) -> bool:
    """Whether the code asks for its size or takes a slice of it, which nobody does with a loss."""
    for site in _readings(tensor):
        match tree.parent_of(site.source, site.node):
            case ast.Attribute(attr="size" | "shape"):
                return True
            case ast.Subscript(value, ast.Slice() | ast.Tuple()) if value is site.node:
                return True
    return False


def is_used_as_tensor(item: Op) -> bool:
    """`.data[0]` of a scalar was a Python number, which has neither a tensor's methods nor items."""
    users = (user for operand in item.operands for user in operand.tensor.users if user.site.node is item.site.node)
    for site in (item.site, *(site for user in users if user.result for site in _readings(user.result))):
        match tree.parent_of(site.source, site.node):
            case ast.Attribute(value) | ast.Subscript(value) | ast.For(iter=value) if value is site.node:
                return True
    return False


def _readings(tensor: Tensor) -> list[Site]:
    return [mention.site for mention in tensor.mentions if mention.held is tensor and not mention.stored]
