"""The `forward` of torch's own modules."""

from __future__ import annotations

from functools import partial

from codemods.analysis.facts import dtypes, memory, shapes
from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.program import Instance
from codemods.analysis.facts.values import (
    NONE,
    TRUE,
    Const,
    Items,
    Sequence,
    Symbol,
    Tensor,
    Value,
    tensors_in,
    unknown,
)
from codemods.analysis.machine import Machine
from codemods.analysis.table.layers import LAYERS, forward_parameters
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Layer, Operation
from codemods.analysis.tensors import apply, recorder, variants


def run_forward(m: Machine, instance: Instance, arguments: Arguments) -> Value:
    given, members = arguments.get(0, "input"), instance.members
    if given is not None and instance.library_class == "Identity":
        return given.value
    if given is not None and instance.library_class == "Sequential" and isinstance(members, Sequence):
        return _run_sequence(m, members.items, given)
    if instance.library_class in LAYERS and (instance.cls is None or instance.settings):
        return _run_layer(m, instance, LAYERS[instance.library_class], arguments)
    return _unknown_forward(m, arguments)


def _unknown_forward(m: Machine, arguments: Arguments) -> Tensor:
    result = recorder.opaque(m, arguments.all(), pure=True)
    assert result.origin is not None
    result.origin.stateful = True
    result.has_graph = result.origin.graph = False if m.recording is False else None
    return result


def _pass_through(m: Machine, given: Argument, layer: Value) -> Value:
    return m.call(layer, Arguments([given]))


def _run_sequence(m: Machine, members: Items, given: Argument) -> Value:
    if not members.values and not members.exact:
        return _unknown_forward(m, Arguments([given]))
    first_op = len(m.trace.ops)
    for member in members.values:
        for op in m.trace.ops[first_op:]:
            op.inside_container |= op.site.frame is m.frame
        first_op = len(m.trace.ops)
        value = m.where_present(member, partial(_pass_through, m, given), given.value)
        given = Argument(value, given.expression if value is given.value else None)
    return given.value


def _run_layer(m: Machine, instance: Instance, row: Layer, arguments: Arguments) -> Value:
    operation = _operation(instance, row, arguments)
    if operation is None:
        return _unknown_forward(m, arguments)
    bound = {
        name: Argument(argument.value)
        for name, argument in instance.settings.items()
        if name in ("reduction", "reduce", "dim", "start_dim", "end_dim", "batch_first")
    }
    if "dropout" in operation.name:
        bound["training"] = Argument(instance.cells.get("training", TRUE))
        bound["p"] = Argument(instance.settings.get("p", Argument(TRUE)).value)
    if row.name == "Unflatten":
        bound["sizes"] = Argument(instance.settings.get("unflattened_size", Argument(unknown())).value)
    if row.name == "Flatten":
        bound.setdefault("start_dim", Argument(Const(1)))
    if own := [instance.cells.get(name, NONE) for name in row.weights]:
        bound["weight"], bound["bias"] = Argument(own[0]), Argument(Sequence("tuple", tuple(own[1:])))
    names = forward_parameters(row)
    bound |= arguments.bind(names)
    bound.setdefault(names[0], bound.get("query") or Argument(unknown()))
    padding_mode = instance.settings.get("padding_mode")
    if padding_mode and not variants.is_one_of(padding_mode, "zeros"):  # the convolution sees a padded copy
        bound["input"] = Argument(apply.run(m, "pad", Arguments([bound["input"]], {"mode": padding_mode})))
    if instance.settings.get("max_norm", Argument(NONE)).value is not NONE:
        with m.gradient_mode(False):
            apply.apply(m, OPERATIONS["fill"], {"input": bound["weight"]}, in_place=True)
    first_op = len(m.trace.ops)
    in_place = flag(instance.settings.get("inplace"))
    result = apply.apply(m, operation, bound, in_place=in_place is True)
    for op in m.trace.ops[first_op:]:
        op.layer, op.stateful = instance, row.stateful
    if in_place is None and isinstance(result, Tensor):
        for _, source in tensors_in(bound[names[0]].value):
            memory.may_alias(result, source)
    if operation.cudnn_saves_result and isinstance(result, Tensor):
        _lay_out_steps(m, result, instance.settings)
    return _outputs(row, result)


def _operation(instance: Instance, row: Layer, arguments: Arguments) -> Operation | None:
    settings = instance.settings
    if "return_indices" in row.parameters:
        return variants.pool(row.runs, settings.get("return_indices"))
    if row.runs == "nn.lstm":  # only the CPU's fused kernel saves its output, and two directions are joined in a copy
        plain = flag(settings.get("bidirectional")) is False and flag(settings.get("proj_size")) is False
        return OPERATIONS[row.runs if plain and dtypes.of(arguments.value(0, "input")) != "float64" else "nn.recurrent"]
    return OPERATIONS[row.runs]


def _lay_out_steps(m: Machine, output: Tensor, settings: dict[str, Argument]) -> None:
    """A recurrent layer computes step by step, so a batch-first output is a transposition."""
    assert output.origin is not None
    output.contiguous = output.strides = None
    one_step = any(_may_be_one_step(operand.tensor) for operand in output.origin.operands_for("input"))
    if flag(settings.get("batch_first")) and output.rank in (3, None) and not one_step:
        given = [o.tensor.shape for o in output.origin.operands_for("input")]
        batch, steps = given[0][:2] if len(given) == 1 and given[0] else (m.symbol(), m.symbol())
        both_ways, size = flag(settings.get("bidirectional")), settings.get("hidden_size")
        known = size and both_ways is not None and flag(settings.get("proj_size")) is False
        width = (
            shapes.count((shapes.size_from(size.value, m.symbol), 1 + bool(both_ways)))
            if size and known
            else m.symbol()
        )
        output.shape = (batch, steps, width)
        output.strides = (width, batch * width, 1)
        output.contiguous = shapes.is_dense(output.shape, output.strides)


def _may_be_one_step(steps: Tensor, depth: int = 6) -> bool:
    """A decoder is run a step at a time, on an input that was given an axis of size 1."""
    made = steps.origin
    if steps.shape is not None and not any(isinstance(size, Symbol) for size in steps.shape[:2]):
        return False  # the strides tell
    if 1 in (steps.shape or ())[:2] or NONE in (steps.region or ()) or (made and made.name == "unsqueeze"):
        return True
    sources = [o.tensor for o in made.operands if not o.tensor.parameter] if made and depth else []
    return any(_may_be_one_step(source, depth - 1) for source in sources[:3])


def _outputs(row: Layer, result: Value) -> Value:
    if not row.states or not isinstance(result, Tensor) or result.origin is None:
        return result
    states = tuple(recorder.result_of(result.origin) for _ in range(row.states))
    result.contiguous = None if result.strides is None else result.contiguous
    return Sequence("tuple", (result, states[0] if len(states) == 1 else Sequence("tuple", states)))
