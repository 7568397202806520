"""The parameters of modules, and the stand-in for those of a module that is not known."""

from __future__ import annotations

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.values import Kind, Tensor
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import recorder, unknown_calls

RETURN_SELF = frozenset({"to", "cuda", "cpu", "float", "double", "half", "bfloat16", "type", "share_memory"})


def new_weight(m: Machine, wanted: bool | None = True) -> Tensor:
    weight = recorder.result_of(recorder.note(m, "weight"))
    weight.dtype, weight.parameter, weight.contiguous = "float32", True, True
    return recorder.make_leaf(m, weight, None if m.unsure_weights else wanted)


def may_be_module(value: Tensor) -> bool:
    made_by_call = value.origin is not None and value.origin.name == "call" and value.origin.constructs
    return not value.is_tensor and (value.weights is not None or made_by_call)


def may_be_frozen(module: Tensor) -> bool:
    """Whether an unknown object was told not to want gradients, perhaps before it was moved to a device."""
    if module.weights is not None:
        return module.weights.graph is not True
    if any(user.name == "requires_grad" for user in module.users):
        return module.graph is not True
    before = module.may_alias or module.parent
    return before is not None and may_be_frozen(before)


def stand_in(m: Machine, module: Tensor) -> Tensor:
    if module.weights is None:
        module.weights = new_weight(m, None if may_be_frozen(module) else True)
        module.weights.holder = module
        if module.weights.origin is not None and module.weights.node is not None:
            module.weights.origin.guard = module.weights.node.guard = 0
            module.weights.origin.iterations = module.weights.node.iterations = ()
    return module.weights


def trainable(m: Machine, arguments: Arguments) -> Tensor:
    """A model that a library makes. Its parameters want gradients, pretrained or not."""
    module = unknown_calls.unfollowed(m, arguments)
    assert module.origin is not None
    module.origin.constructs = True
    stand_in(m, module)
    return module


def doubt_weights(m: Machine, tensor: Tensor, wanted: bool | None) -> None:
    """Sets `requires_grad` on an unknown module. If it is a part of another, whether that trains is unknown."""
    if may_be_module(tensor):
        recorder.make_leaf(m, stand_in(m, tensor), wanted)
    holder = tensor.holder
    while holder is not None and wanted is not True:
        if holder.kind is Kind.UNKNOWN:
            stand_in(m, holder).has_graph = None
        holder = holder.holder
