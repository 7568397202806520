"""Objects from libraries that are not modelled, such as a pretrained backbone."""

from __future__ import annotations

import ast

from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.program import Method
from codemods.analysis.facts.values import NONE, Kind, Sequence, Tensor, Value, plain, tensors_in, unknown
from codemods.analysis.libraries.torch import nn, optim, weights
from codemods.analysis.libraries.torch.weights import RETURN_SELF
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import recorder, unknown_calls


def call_unknown(m: Machine, callee: Tensor, arguments: Arguments) -> Value:
    if callee.weights is None or callee.weights.graph is not True:
        result = unknown_calls.unfollowed(m, arguments)
        assert result.origin is not None
        result.origin.calls_object, result.origin.arguments = True, {"callee": Argument(callee)}
        if m.recording is False:
            result.origin.graph = result.has_graph = False
        return result
    result = recorder.derive(m, "module", [*arguments.all(), Argument(callee.weights)], frees_buffers=True)
    result.kind, result.outside = Kind.UNKNOWN, True
    return result


def note_replacement(m: Machine, holder: Tensor, value: Value) -> None:
    """An attribute or an item of an unknown object is set, as the head of a pretrained model is."""
    if m.trace.optimizers and isinstance(value, nn.TorchModule):
        while holder.weights is None and holder.holder is not None:
            holder = holder.holder
        optim.note_replacement(m, [holder.weights] if holder.weights else [], nn.parameters_of(m, value))


def call_unknown_method(
    m: Machine, holder: Tensor, name: str, expression: ast.expr | None, arguments: Arguments
) -> Value | None:
    if name in ("parameters", "named_parameters"):
        leaf = weights.stand_in(m, holder)
        if holder.holder is not None:
            leaf.has_graph = None  # a part, which the whole may have frozen
        return Sequence("iterator", (leaf if name == "parameters" else Sequence("tuple", (plain(), leaf)),), False)
    if name in ("children", "modules", "named_children", "named_modules"):
        listing = unknown()
        listing.holder = holder
        return listing
    if name in RETURN_SELF or name in ("train", "eval"):
        return holder
    if name == "scale" and len(arguments.all()) == 1:
        holder.members.setdefault(optim.GradScaler, optim.GradScaler(None, None))
    elif name in ("unscale_", "get_scale") or (
        name == "step" and arguments.all() and optim.GradScaler in holder.members
    ):
        return optim.GradScaler(None, None).call_method(m, Method(holder, name, expression), arguments)
    if name in ("step", "zero_grad") and not any(tensors_in(Sequence("tuple", tuple(v for v, _ in arguments.all())))):
        if name == "zero_grad" and holder.weights is not None:
            optim.clear(m, [holder.weights], complete=True)
            return NONE
        m.call(Method(optim.unknown_optimizer(holder), name, expression), arguments)
        return unknown()
    member = holder.members.get(name)
    return call_unknown(m, member, arguments) if isinstance(member, Tensor) and member.weights else None
