"""Objects from libraries that are not modelled, such as a pretrained backbone."""

from __future__ import annotations

import ast

from codemods.analysis.facts.values import (
    NONE,
    Argument,
    Arguments,
    Kind,
    Sequence,
    Tensor,
    Value,
    plain,
    tensors_in,
    unknown,
)
from codemods.analysis.interpreter import calls
from codemods.analysis.libraries.torch import nn, optim
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import apply


def may_be_module(value: Tensor) -> bool:
    made_by_call = value.origin is not None and value.origin.name == "call" and value.origin.constructs
    return not value.certain and (value.weights is not None or made_by_call)


def stand_in(m: Machine, module: Tensor) -> Tensor:
    if module.weights is None:
        module.weights = nn.new_weight(m)
        module.weights.holder = module
        if module.weights.origin is not None and module.weights.node is not None:
            module.weights.origin.guard = module.weights.node.guard = 0
            module.weights.origin.passes = module.weights.node.passes = ()
    return module.weights


def doubt_weights(m: Machine, tensor: Tensor, wanted: bool | None) -> None:
    """Freezing a part of an unknown module leaves open whether the whole still trains."""
    if may_be_module(tensor):
        apply.make_leaf(m, stand_in(m, tensor), wanted)
    holder = tensor.holder
    while holder is not None and wanted is not True:
        if holder.kind is Kind.UNKNOWN:
            stand_in(m, holder).has_graph = None
        holder = holder.holder


def call_unknown(m: Machine, callee: Tensor, arguments: Arguments) -> Value:
    if callee.weights is None or callee.weights.graph is not True:
        result = calls.unfollowed(m, arguments)
        assert result.origin is not None
        result.origin.calls_object = True
        if m.recording is False:
            result.origin.graph = result.has_graph = False
        return result
    result = apply.derive(m, "module", [*arguments.all(), Argument(callee.weights)], holds=True)
    result.kind, result.outside = Kind.UNKNOWN, True
    return result


def call_unknown_method(
    m: Machine, holder: Tensor, name: str, expression: ast.expr | None, arguments: Arguments
) -> Value | None:
    if name in ("parameters", "named_parameters"):
        weights = stand_in(m, holder)
        if holder.holder is not None:
            weights.has_graph = None  # a part, which the whole may have frozen
        return Sequence(
            "iterator", (weights if name == "parameters" else Sequence("tuple", (plain(), weights)),), False
        )
    if name in ("children", "modules", "named_children", "named_modules"):
        listing = unknown()
        listing.holder = holder
        return listing
    if name in nn.RETURN_SELF or name in ("train", "eval"):
        return holder
    if name in ("step", "zero_grad") and not any(tensors_in(Sequence("tuple", tuple(v for v, _ in arguments.all())))):
        if name == "zero_grad" and holder.weights is not None:
            optim.clear(m, [holder.weights], complete=True)
            return NONE
        optim.call_method(m, optim.unknown_optimizer(holder), name, expression, arguments)
        return unknown()
    member = holder.members.get(name)
    return call_unknown(m, member, arguments) if isinstance(member, Tensor) and member.weights else None
