"""Backward passes, leaves, and the calls that cut a graph."""

from __future__ import annotations

from codemods.analysis.facts import arrays, dtypes, memory, shapes
from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.trace import Backward, Marker
from codemods.analysis.facts.values import NONE, Kind, Sequence, Tensor, Value, constant, options, tensors_in, unknown
from codemods.analysis.libraries.registry import FUNCTIONS, models, register
from codemods.analysis.libraries.torch import weights
from codemods.analysis.machine import Machine
from codemods.analysis.table.autograd import BACKWARD_FUNCTION, BACKWARD_METHOD, CONSTRUCTORS, GRAD_FUNCTION
from codemods.analysis.table.schema import Memory
from codemods.analysis.tensors import recorder


def _backward(m: Machine, roots: Argument | None, bound: dict[str, Argument], is_open: bool) -> Backward:
    event = Backward(m.now())
    event.roots = recorder.operands_of(m, "root", roots) if roots else []
    event.arguments = bound
    event.creates_graph = None if is_open else flag(bound.get("create_graph"))
    event.retains = flag(bound.get("retain_graph") or bound.get("retain_variables"), event.creates_graph)
    if "inputs" in bound and bound["inputs"].value is not NONE:
        event.inputs = recorder.operands_of(m, "inputs", bound["inputs"])
    m.trace.backwards.append(event)
    return event


def backward_method(m: Machine, receiver: Argument, arguments: Arguments) -> Value:
    first, root = arguments.get(0), receiver.value
    assert isinstance(root, Tensor)
    computed = root.is_tensor or (root.origin is not None and root.origin.is_modelled)
    if first and not computed and any(t.graph for _, t in tensors_in(first.value)):
        receiver, arguments = first, Arguments([], arguments.keywords, arguments.open)  # a trainer's `backward(loss)`
    _backward(m, receiver, arguments.bind(BACKWARD_METHOD), arguments.open)
    return NONE


@models("torch.autograd.backward")
def _backward_function(m: Machine, arguments: Arguments) -> Value:
    bound = arguments.bind(BACKWARD_FUNCTION)
    _backward(m, bound.get("tensors") or bound.get("variables"), bound, arguments.open)
    return NONE


@models("torch.autograd.grad")
def _grad_function(m: Machine, arguments: Arguments) -> Value:
    bound = arguments.bind(GRAD_FUNCTION)
    event = _backward(m, bound.get("outputs"), bound, arguments.open)
    event.returns_gradients = True
    weights = recorder.operands_of(m, "grad_outputs", bound["grad_outputs"]) if "grad_outputs" in bound else []
    op = recorder.record(m, "grad", [*event.roots, *weights], bound)
    op.detaches = event.creates_graph is False
    op.graph = event.creates_graph and recorder.any_graph([root.graph for root in event.roots])
    op.frees_buffers = op.graph is True
    event.op = op

    def gradient(of: Value) -> Tensor:
        result = recorder.result_of(op)
        result.dtype, result.shape = "float", shapes.of(of)
        return result

    inputs = bound["inputs"].value if "inputs" in bound else unknown()
    if isinstance(inputs, Sequence) and inputs.items.values:
        return Sequence("tuple", tuple(map(gradient, inputs.items.values)), inputs.items.exact)
    if isinstance(inputs, Tensor) and inputs.is_tensor:
        return Sequence("tuple", (gradient(inputs),))
    return Sequence("tuple", (gradient(inputs), gradient(inputs)), False)


def read_gradient(m: Machine, tensor: Tensor) -> Value:
    op = recorder.note(m, Marker.READ_GRAD, Argument(tensor))
    op.graph = None if any(event.creates_graph is not False for event in m.trace.backwards[-8:]) else False
    op.is_modelled = False
    result = recorder.result_of(op, tensor.kind)
    result.dtype, result.shape, result.outside = tensor.dtype, tensor.shape, True
    return result


def set_flag(m: Machine, tensor: Tensor, wanted: bool | None) -> Value:
    recorder.note(m, "requires_grad", Argument(tensor)).arguments = {"wanted": Argument(constant(wanted))}
    if not tensor.is_tensor or tensor.origin is None:
        weights.doubt_weights(m, tensor, wanted)
        if tensor.weights is not None:
            return tensor
    return recorder.make_leaf(m, tensor, wanted)


def _rewrap(m: Machine, name: str, bound: dict[str, Argument]) -> Tensor:
    """A new tensor on the same memory, without the old graph."""
    given = bound.get("data")
    op = recorder.record(m, name, recorder.operands_of(m, "input", given) if given else [], bound)
    op.detaches = name == "Variable"
    result = recorder.result_of(op)
    if given is not None:
        result.dtype, result.shape = dtypes.of(given.value), shapes.of(given.value)
        if isinstance(given.value, Tensor):
            memory.alias(result, given.value, Memory.DETACHED)
            result.contiguous, result.has_values_above_one = given.value.contiguous, given.value.has_values_above_one
        else:
            for operand in op.operands:
                memory.may_alias(result, operand.tensor)
    return result


@models("torch.autograd.Variable")
def _variable(m: Machine, arguments: Arguments) -> Value:
    bound = arguments.bind(("data", "requires_grad", "volatile"))
    result = _rewrap(m, "Variable", bound)
    wanted = None if arguments.open else flag(bound.get("requires_grad"))
    return result if wanted is False else recorder.make_leaf(m, result, wanted)


@models("torch.nn.Parameter")
def _parameter(m: Machine, arguments: Arguments) -> Value:
    bound = arguments.bind(("data", "requires_grad"))
    result = _rewrap(m, "Parameter", bound)
    # A parameter is often made from a view, and then stands on its own.
    result.parent, result.link, result.owner = None, Memory.FRESH, result
    result.parameter = True
    wanted = flag(bound.get("requires_grad"), True)
    return recorder.make_leaf(m, result, None if wanted and m.unsure_weights else wanted)


@register(FUNCTIONS, *(f"torch.{name}" for name in CONSTRUCTORS), "torch.*", "torch.cuda.*")
def _construct(m: Machine, dotted: str, arguments: Arguments) -> Value | None:
    """Models `torch.tensor` and its kin, and the typed constructors such as `torch.FloatTensor`."""
    name = dotted.rpartition(".")[2]
    if name not in CONSTRUCTORS and not (name.endswith("Tensor") and dtypes.of_type_name(name)):
        return None
    bound = arguments.bind(("data",))
    given = bound.get("data", Argument(NONE))
    typed = name.endswith("Tensor")
    sources = [option for _, option in options(given.value)]
    from_tensor = any(isinstance(one, Tensor) and one.kind in (Kind.TENSOR, Kind.UNKNOWN) for one in sources)
    sized = typed and (len(arguments.positional) != 1 or dtypes.is_number(given.value))
    op = recorder.record(m, "tensor", [] if sized else recorder.operands_of(m, "input", given), bound)
    if from_tensor and not sized and (typed or name.endswith(("as_tensor", "asarray"))):
        op.graph = recorder.recorded_graph(m, op.operands)
    else:
        op.detaches = bool(op.operands) and not name.endswith("from_numpy")
    result = recorder.result_of(op)
    if typed or "dtype" in bound:
        result.dtype = dtypes.of_type_name(name) if typed else dtypes.named_by(bound["dtype"].value)
    else:
        result.dtype = dtypes.of(given.value)
    if dtypes.is_integer(result.dtype):
        result.has_graph = op.graph = op.detaches = False
    if not sized:
        result.shape = shapes.of_literal(given.value, m.symbol)
    elif len(arguments.positional) > 1 and not arguments.open:
        result.shape = tuple(shapes.size_from(size, m.symbol) for size, _ in arguments.positional)
    result.has_values_above_one = not sized and arrays.has_values_above_one(given.value)
    result.contiguous = True if isinstance(given.value, Sequence) or sized else None
    if name != "tensor":
        for source in sources:
            if isinstance(source, Tensor) and source.kind is not Kind.PLAIN:
                memory.may_alias(result, source)
    if "requires_grad" in bound:
        recorder.make_leaf(m, result, flag(bound["requires_grad"]))
    return result
