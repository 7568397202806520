"""Attributes and methods of tensors, and of values that may be tensors."""

from __future__ import annotations

import ast

from codemods.analysis.facts import arrays, dtypes, shapes
from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.program import Method
from codemods.analysis.facts.trace import Marker
from codemods.analysis.facts.values import (
    FALSE,
    NONE,
    TRUE,
    Const,
    External,
    Kind,
    Sequence,
    Tensor,
    Value,
    computed_from,
    options,
    plain,
    unknown,
    whole_number,
)
from codemods.analysis.interpreter import choices
from codemods.analysis.libraries.registry import RESULT_FIELDS
from codemods.analysis.libraries.torch import autograd, custom_functions, optim, unknown_modules, weights
from codemods.analysis.machine import Machine
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.tensors import apply, proofs, recorder, subscripts, unknown_calls

_PLAIN_RESULTS = frozenset({"item", "tolist", "dim", "ndimension", "numel", "nelement", "stride", "is_floating_point"})
_RESHAPING = frozenset(
    "resize_ resize_as_ squeeze_ unsqueeze_ transpose_ swapaxes_ swapdims_ t_ set_ as_strided_".split()
)
_COMMON_WORDS = frozenset(
    "add sub put sort split take new dot where solve dist unfold fix inner stft istft svd".split()
)
_HARMLESS = frozenset({"pin_memory", "share_memory_", "retain_grad"})


def attribute(m: Machine, tensor: Tensor, name: str, expression: ast.expr | None) -> Value:
    if name in tensor.members:
        return tensor.members[name]
    if tensor.kind is Kind.ARRAY:
        return arrays.attribute(tensor, name)
    receiver = Arguments([Argument(tensor, expression)])
    computed = tensor.is_tensor or (tensor.origin is not None and tensor.origin.is_modelled)
    if tensor.kind is not Kind.PLAIN:
        match name:
            case "data":
                return apply.run(m, "data", receiver, proves=False)
            case "T" | "mT":
                last_two = Arguments([*receiver.positional, Argument(Const(-1)), Argument(Const(-2))])
                plain_transpose = name == "mT" or tensor.rank == 2
                return apply.run(m, *(("transpose", last_two) if plain_transpose else ("t", receiver)), proves=False)
            case "shape":
                return _size(tensor)
            case "grad":
                return autograd.read_gradient(m, tensor)
            case "requires_grad" if tensor.graph is not None and tensor.is_tensor:
                return TRUE if tensor.graph else FALSE
            case "dtype":
                tensor.dtype_tested = True
                if tensor.is_tensor and tensor.dtype not in (None, "float"):
                    return External(f"torch.{tensor.dtype}")
            case "device":
                return External("torch.device()")
            case "ndim" if tensor.rank is not None:
                return Const(tensor.rank)
            case _ if computed and name in OPERATIONS:
                return Method(tensor, name, expression)
            case _ if name in RESULT_FIELDS and tensor.origin is not None and tensor.origin.name == "module":
                field = tensor.members[name] = recorder.result_of(tensor.origin, Kind.UNKNOWN)
                field.outside = True
    return subscripts.member(tensor, name)


def _size(tensor: Tensor) -> Value:
    if tensor.shape is not None:
        return Sequence("tuple", tuple(map(Const, tensor.shape)))
    size = plain()
    size.role, size.holder = "size", tensor
    return size


def set_attribute(m: Machine, tensor: Tensor, name: str, value: Value) -> None:
    if name == "requires_grad":
        autograd.set_flag(m, tensor, flag(Argument(value)))
    elif name == "grad":
        optim.clear(m, [tensor], complete=tensor.is_tensor)
    elif name in ("data", "volatile"):
        recorder.note(m, Marker.SET_DATA if name == "data" else Marker.SET_VOLATILE, Argument(tensor))
        if name == "data":
            _forget_layout(tensor)
            tensor.dtype = tensor.dtype if tensor.dtype == dtypes.of(value) else None
            tensor.owner.escaped = True
    else:
        unknown_modules.note_replacement(m, tensor, value)
        tensor.members[name] = unknown()
        recorder.opaque(m, [Argument(value)])


def _forget_layout(tensor: Tensor) -> None:
    tensor.shape = tensor.strides = tensor.contiguous = None


def call(m: Machine, method: Method, arguments: Arguments) -> Value:
    found = [option for _, option in options(method.receiver) if option is not NONE]
    name = method.name
    base = name.removesuffix("_")
    if found and all(isinstance(t, Tensor) and t.kind in (Kind.TENSOR, Kind.UNKNOWN) for t in found):
        certain = all(isinstance(t, Tensor) and t.is_tensor for t in found)
        row = None if name in _RESHAPING or name == "detach_" else OPERATIONS.get(base)
        if (
            row
            and row.method
            and (name != base or not row.in_place_only)
            and (certain or _fits(name, found, arguments))
        ):
            receiver = Argument(method.receiver, method.expression)
            if name == "where" and "condition" in arguments.keywords:
                return apply.run(m, name, Arguments([], {**arguments.keywords, "input": receiver}))
            if name == "where" and arguments.positional:
                arguments, receiver = Arguments([receiver, *arguments.positional[1:]]), arguments.positional[0]
            proves = name != base or not row.shared_name or "index" in arguments.keywords
            proves |= name == "view" and len(arguments.positional) > 1
            proves |= name == "gather" and getattr(arguments.value(1), "is_tensor", False)
            proves |= "dim" in arguments.keywords and whole_number(arguments.keywords["dim"].value) is not None
            proves |= proofs.of_module_input(m.trace, found)
            return apply.run(m, base, arguments.after(receiver), in_place=name != base, proves=proves)
    return m.each(method.receiver, lambda one: _call_one(m, one, name, method.expression, arguments))


def _fits(name: str, receivers: list[Value], arguments: Arguments) -> bool:
    """Whether a call on an unknown object reads like the tensor method of that name."""
    first = arguments.value(0, "dim")
    is_axis = isinstance(first, Const) and isinstance(first.value, int)
    if name in ("to", "cuda", "cpu", "float", "double", "half", "type"):  # modules have these too
        return not any(isinstance(one, Tensor) and weights.may_be_module(one) for one in receivers)
    if name not in OPERATIONS or not OPERATIONS[name].shared_name:
        return name != "t" or not arguments.all()
    if any(isinstance(value, Const) and isinstance(value.value, str) for value, _ in arguments.positional):
        return False
    if name == "scatter":
        return is_axis and len(arguments.all()) >= 3
    if name in ("gather", "select"):
        return is_axis and len(arguments.all()) == 2
    if name in _COMMON_WORDS:
        return any(isinstance(one, Tensor) and one.origin and one.origin.is_modelled for one in receivers)
    return OPERATIONS[name].parameters[0] == "input" and name != "data"


def _is_numpy_type(value: Value) -> bool:
    return isinstance(value, External) and value.name.startswith("numpy.") and dtypes.named_by(value) is not None


def _call_one(m: Machine, tensor: Value, name: str, expression: ast.expr | None, arguments: Arguments) -> Value:
    if (text := choices.respelt(tensor, name)) is not None:
        return text
    if not isinstance(tensor, Tensor) or tensor.kind is Kind.PLAIN:
        return plain()
    if tensor.kind is Kind.ARRAY:
        return computed_from(arrays.call_method(tensor, name, arguments), tensor)
    receiver = Argument(tensor, expression)
    match name:
        case "size":
            axis = arguments.get(0, "dim")
            return _size(tensor) if axis is None else subscripts.size_of(m, tensor, axis.value)
        case "dim" | "ndimension" if tensor.rank is not None:
            return Const(tensor.rank)
        case "numel" if tensor.shape is not None:
            return Const(shapes.count(tensor.shape))
        case "is_floating_point" if tensor.dtype is not None:
            return TRUE if dtypes.is_float(tensor.dtype) else FALSE
        case "register_hook" if tensor.is_tensor:
            return custom_functions.run_hook(m, arguments.value(0, "hook"))
        case "is_contiguous":
            tensor.contiguous = tensor.strides = None
            return plain("bool")
        case _ if name in _PLAIN_RESULTS:
            op = recorder.note(m, "item", receiver)
            tensor.dtype_tested |= name == "is_floating_point"
            if name != "item":
                return plain(None if name == "tolist" else "int64")
            number = plain("float32" if dtypes.is_float(tensor.dtype) else "int64" if tensor.dtype else None)
            return computed_from(number, by=op)
        case "numpy":
            tensor.owner.escaped = True
            return computed_from(arrays.array(tensor.dtype), by=recorder.note(m, "numpy", receiver))
        case "to_dense" | "coalesce" if tensor.is_tensor and apply.is_sparse(tensor):
            return recorder.derive(m, name if name == "to_dense" else "sparse", [receiver], frees_buffers=False)
        case "backward":
            return autograd.backward_method(m, receiver, arguments)
        case "requires_grad_":
            return autograd.set_flag(m, tensor, flag(arguments.get(0, "requires_grad"), True))
        case "detach_":
            recorder.note(m, name, receiver)
            tensor.root, tensor.has_graph, tensor.node = tensor, False, None
            return tensor
        case "astype" if not tensor.is_tensor and _is_numpy_type(arguments.value(0, "dtype")):
            return arrays.call_method(tensor, name, arguments)
        case _ if name in _HARMLESS:
            recorder.note(m, name, receiver)
            return tensor
        case _ if name in _RESHAPING:
            apply.reshape_in_place(m, name, tensor, expression)
            _forget_layout(tensor)
            return tensor
        case _ if tensor.is_tensor and name.endswith("_") and not name.startswith("_"):
            recorder.opaque(m, [receiver, *arguments.all()], pure=True)
            if tensor.graph is False and recorder.opaque(m, arguments.all(), pure=True).graph is None:
                tensor.root.has_graph = None
            return tensor
    if tensor.is_tensor:
        return recorder.opaque(m, [receiver, *arguments.all()], pure=True)
    found = unknown_modules.call_unknown_method(m, tensor, name, expression, arguments)
    return found or unknown_calls.unfollowed(m, arguments, tensor)
