"""Backward passes, leaves, and the calls that cut a graph."""

from __future__ import annotations

from codemods.analysis.facts import arrays, dtypes, memory, shapes
from codemods.analysis.facts.trace import Backward, Operand, Saved
from codemods.analysis.facts.values import (
    NONE,
    Argument,
    Arguments,
    Class,
    Function,
    Instance,
    Kind,
    Sequence,
    Tensor,
    Value,
    flag,
    options,
    tensors_in,
    unknown,
)
from codemods.analysis.interpreter import calls, objects
from codemods.analysis.libraries.torch import unknown_modules
from codemods.analysis.machine import Machine
from codemods.analysis.table.schema import Memory
from codemods.analysis.tensors import apply

BACKWARD_METHOD = ("gradient", "retain_graph", "create_graph", "inputs")
BACKWARD_FUNCTION = ("tensors", "grad_tensors", "retain_graph", "create_graph", "grad_variables", "inputs")
GRAD_FUNCTION = ("outputs", "inputs", "grad_outputs", "retain_graph", "create_graph", "only_inputs", "allow_unused")


def _backward(m: Machine, roots: Argument | None, bound: dict[str, Argument], is_open: bool) -> Backward:
    event = Backward(m.now())
    event.roots = apply.operands_of(m, "root", roots) if roots else []
    event.arguments = bound
    event.creates_graph = None if is_open else flag(bound.get("create_graph"))
    event.retains = flag(bound.get("retain_graph") or bound.get("retain_variables"), event.creates_graph)
    if "inputs" in bound and bound["inputs"].value is not NONE:
        event.inputs = apply.operands_of(m, "inputs", bound["inputs"])
    m.trace.backwards.append(event)
    return event


def backward_method(m: Machine, receiver: Argument, arguments: Arguments) -> Value:
    first, root = arguments.get(0), receiver.value
    assert isinstance(root, Tensor)
    computed = root.certain or (root.origin is not None and root.origin.understood)
    if first and not computed and any(t.graph for _, t in tensors_in(first.value)):
        receiver, arguments = first, Arguments([], arguments.keywords, arguments.open)  # a trainer's `backward(loss)`
    _backward(m, receiver, arguments.bind(BACKWARD_METHOD), arguments.open)
    return NONE


def backward_function(m: Machine, arguments: Arguments) -> Value:
    bound = arguments.bind(BACKWARD_FUNCTION)
    _backward(m, bound.get("tensors") or bound.get("variables"), bound, arguments.open)
    return NONE


def grad_function(m: Machine, arguments: Arguments) -> Value:
    bound = arguments.bind(GRAD_FUNCTION)
    event = _backward(m, bound.get("outputs"), bound, arguments.open)
    event.returns_gradients = True
    weights = apply.operands_of(m, "grad_outputs", bound["grad_outputs"]) if "grad_outputs" in bound else []
    op = apply.record(m, "grad", [*event.roots, *weights], bound)
    op.severs = event.creates_graph is False
    op.graph = event.creates_graph and apply.any_graph(root.graph for root in event.roots)
    op.holds = op.graph is True
    event.op = op

    def gradient(of: Value) -> Tensor:
        result = apply.result_of(op)
        result.dtype, result.shape = "float", shapes.of(of)
        return result

    inputs = bound["inputs"].value if "inputs" in bound else unknown()
    if isinstance(inputs, Sequence) and inputs.items.values:
        return Sequence("tuple", tuple(map(gradient, inputs.items.values)), inputs.items.exact)
    if isinstance(inputs, Tensor) and inputs.certain:
        return Sequence("tuple", (gradient(inputs),))
    return Sequence("tuple", (gradient(inputs), gradient(inputs)), False)


def read_gradient(m: Machine, tensor: Tensor) -> Value:
    op = apply.record(m, "read grad", apply.operands_of(m, "input", Argument(tensor)))
    op.graph = None if any(event.creates_graph is not False for event in m.trace.backwards[-8:]) else False
    op.understood = False
    result = apply.result_of(op, tensor.kind)
    result.dtype, result.shape, result.outside = tensor.dtype, tensor.shape, True
    return result


def set_flag(m: Machine, tensor: Tensor, wanted: bool | None) -> Value:
    apply.record(m, "requires_grad", apply.operands_of(m, "input", Argument(tensor)))
    if not tensor.certain or tensor.origin is None:
        unknown_modules.doubt_weights(m, tensor, wanted)
        if tensor.weights is not None:
            return tensor
    return apply.make_leaf(m, tensor, wanted)


def _rewrap(m: Machine, name: str, bound: dict[str, Argument]) -> Tensor:
    """A new tensor on the same memory, without the old graph."""
    given = bound.get("data")
    op = apply.record(m, name, apply.operands_of(m, "input", given) if given else [], bound)
    op.severs = name == "Variable"
    result = apply.result_of(op)
    if given is not None:
        result.dtype, result.shape = dtypes.of(given.value), shapes.of(given.value)
        if isinstance(given.value, Tensor):
            memory.alias(result, given.value, Memory.DETACHED)
            result.contiguous, result.beyond_binary = given.value.contiguous, given.value.beyond_binary
        else:
            for operand in op.operands:
                memory.may_alias(result, operand.tensor)
    return result


def variable(m: Machine, arguments: Arguments) -> Value:
    bound = arguments.bind(("data", "requires_grad", "volatile"))
    result = _rewrap(m, "Variable", bound)
    wanted = None if arguments.open else flag(bound.get("requires_grad"))
    return result if wanted is False else apply.make_leaf(m, result, wanted)


def parameter(m: Machine, arguments: Arguments) -> Value:
    bound = arguments.bind(("data", "requires_grad"))
    result = _rewrap(m, "Parameter", bound)
    # A parameter is often made from a view, and then stands on its own.
    result.parent, result.link, result.owner = None, Memory.FRESH, result
    result.parameter = True
    wanted = flag(bound.get("requires_grad"), True)
    return apply.make_leaf(m, result, None if wanted and m.unsure_weights else wanted)


def construct(m: Machine, name: str, arguments: Arguments) -> Value:
    """`torch.tensor`, `as_tensor`, `from_numpy`, and the typed constructors such as `torch.FloatTensor`."""
    bound = arguments.bind(("data",))
    given = bound.get("data", Argument(NONE))
    typed = name.endswith("Tensor")
    sources = [option for _, option in options(given.value)]
    from_tensor = any(isinstance(one, Tensor) and one.kind in (Kind.TENSOR, Kind.UNKNOWN) for one in sources)
    sized = typed and (len(arguments.positional) != 1 or dtypes.is_number(given.value))
    op = apply.record(m, "tensor", [] if sized else apply.operands_of(m, "input", given), bound)
    if from_tensor and not sized and (typed or name.endswith(("as_tensor", "asarray"))):
        op.graph = apply.recorded_graph(m, op.operands)
    else:
        op.severs = bool(op.operands) and not name.endswith("from_numpy")
    result = apply.result_of(op)
    if typed or "dtype" in bound:
        result.dtype = dtypes.of_type_name(name) if typed else dtypes.named_by(bound["dtype"].value)
    else:
        result.dtype = dtypes.of(given.value)
    if dtypes.is_integer(result.dtype):
        result.has_graph = op.graph = op.severs = False
    result.shape = None if sized else shapes.of_literal(given.value, m.symbol)
    result.beyond_binary = not sized and arrays.beyond_binary(given.value)
    result.contiguous = True if isinstance(given.value, Sequence) or sized else None
    if name != "torch.tensor":
        for source in sources:
            if isinstance(source, Tensor) and source.kind is not Kind.PLAIN:
                memory.may_alias(result, source)
    if "requires_grad" in bound:
        apply.make_leaf(m, result, flag(bound["requires_grad"]))
    return result


def run_forward(m: Machine, cls: Class, context: Instance, arguments: Arguments) -> Value:
    forward = objects.class_member(m, cls, "forward")
    if not isinstance(forward, Function):
        return calls.unfollowed(m, arguments)
    if objects.class_member(m, cls, "setup_context") is None:
        arguments = arguments.after(Argument(context))
    recording, m.recording = m.recording, False
    result = calls.call(m, forward, arguments)
    m.recording = recording
    return result


def apply_function(m: Machine, cls: Class, arguments: Arguments) -> Value:
    context = Instance(None, "context", m.site)
    outputs = run_forward(m, cls, context, arguments)
    op = apply.record(m, "apply", [o for given in arguments.all() for o in apply.operands_of(m, "input", given)])
    op.graph = apply.recorded_graph(m, op.operands)
    kept = [tensor for _, tensor in tensors_in(context.cells.get("saved_tensors", NONE))]
    op.holds, op.custom = bool(kept) and op.graph is True, cls
    by_tensor: dict[Tensor, Operand] = {operand.tensor: operand for operand in op.operands}
    saved = [Saved(tensor, by_tensor[tensor], op.holds) for tensor in kept if tensor in by_tensor]

    def output(value: Value) -> Value:
        result = apply.result_of(op, Kind.TENSOR if isinstance(value, Tensor) else Kind.UNKNOWN)
        result.dtype, result.shape = dtypes.of(value), shapes.of(value)
        if value in kept:
            saved.append(Saved(result, None, op.holds))
        for _, inner in tensors_in(value):
            memory.may_alias(result, inner)
        return result

    several = isinstance(outputs, Sequence) and outputs.items
    result = Sequence("tuple", tuple(map(output, several.values)), several.exact) if several else output(outputs)
    op.saved = tuple(saved) if op.graph is not False else ()
    return result


def run_hook(m: Machine, hook: Value) -> Value:
    """A tensor's hook gets the same shared gradient as a custom backward."""
    gradient = unknown()
    gradient.kind, gradient.role, gradient.has_graph = Kind.TENSOR, "gradient", False
    recording, m.recording = m.recording, False
    calls.call(m, hook, Arguments.of(gradient))
    m.recording = recording
    return unknown()
