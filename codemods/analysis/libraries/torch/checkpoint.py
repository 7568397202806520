"""Activation checkpoints."""

from __future__ import annotations

from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.trace import Marker
from codemods.analysis.facts.values import NONE, Sequence, Tensor, Value, options
from codemods.analysis.libraries.registry import models
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import recorder


@models("torch.utils.checkpoint.checkpoint")
def _checkpoint(m: Machine, arguments: Arguments) -> Value | None:
    return _starved(m, arguments, arguments.value(0, "function"), arguments.positional[1:])


@models("torch.utils.checkpoint.checkpoint_sequential")
def _checkpoint_sequential(m: Machine, arguments: Arguments) -> Value | None:
    layers, given = arguments.value(0, "functions"), arguments.get(2, "input")
    is_plain = given is not None and len(arguments.positional) <= 3 and not isinstance(layers, Sequence)
    return _starved(m, arguments, layers, [given]) if given and is_plain else None


def _starved(m: Machine, arguments: Arguments, function: Value, inputs: list[Argument]) -> Value | None:
    """The reentrant kind looks only at the tensors that it is given directly. It is run here as it was meant."""
    if arguments.open or m.recording is not True or not flag(arguments.keywords.get("use_reentrant"), True):
        return None
    tensors = [one for value, _ in inputs for _, one in options(value) if isinstance(one, Tensor)]
    if function is NONE or any(tensor.graph is not False for tensor in tensors):
        return None
    first, node = len(m.trace.ops), m.node
    result = m.call(function, Arguments(inputs))
    m.node = node
    weights = [o for op in m.trace.ops[first:] if op.graph for o in op.operands if o.graph and o.tensor.parameter]
    inside = Sequence("tuple", tuple(operand.tensor for operand in weights))
    recorder.record(m, Marker.CHECKPOINT, [], {"weights": Argument(inside)})
    return result
