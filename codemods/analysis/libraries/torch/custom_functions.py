"""Subclasses of `torch.autograd.Function`, and hooks: code of the program's own that runs inside a backward pass."""

from __future__ import annotations

import ast

from codemods.analysis.facts import dtypes, memory, shapes
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.program import Class, Function, Instance, Method
from codemods.analysis.facts.trace import Operand, Saved, Trace
from codemods.analysis.facts.values import NONE, Kind, Sequence, Tensor, Value, tensors_in, unknown
from codemods.analysis.interpreter import objects
from codemods.analysis.libraries.registry import CLASSES, register
from codemods.analysis.machine import Machine, Model, Native
from codemods.analysis.tensors import recorder, unknown_calls
from codemods.syntax.scopes import Scope


@register(CLASSES, "torch.autograd.Function", "torch.autograd.InplaceFunction")
class FunctionContext(Model):
    """The `ctx` of a custom function. In an old-style one, that is `self`."""

    methods = ("save_for_backward",)

    @classmethod
    def class_attribute(cls, subclass: Class, name: str) -> Value:
        return Native(lambda m, given: _apply(m, subclass, given)) if name == "apply" else unknown()

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value:
        if method.name in self.methods:
            self.cells["saved_tensors"] = arguments.as_tuple()
        return NONE


def is_custom_function(m: Machine, cls: Class) -> bool:
    return (objects.library_base(m, cls) or [None])[0] is FunctionContext


def _run_forward(m: Machine, cls: Class, context: Instance, arguments: Arguments) -> Value:
    forward = objects.class_member(m, cls, "forward")
    if not isinstance(forward, Function):
        return unknown_calls.unfollowed(m, arguments)
    if objects.class_member(m, cls, "setup_context") is None:
        arguments = arguments.after(Argument(context))
    with m.gradient_mode(False):
        return m.call(forward, arguments)


def _apply(m: Machine, cls: Class, arguments: Arguments) -> Value:
    context = FunctionContext(None, m.site)
    outputs = _run_forward(m, cls, context, arguments)
    op = recorder.note(m, "apply", *arguments.all())
    op.graph = recorder.recorded_graph(m, op.operands)
    kept = [tensor for _, tensor in tensors_in(context.cells.get("saved_tensors", NONE))]
    op.frees_buffers, op.custom = bool(kept) and op.graph is True, cls
    by_tensor: dict[Tensor, Operand] = {operand.tensor: operand for operand in op.operands}
    saved = [Saved(tensor, by_tensor[tensor], op.frees_buffers) for tensor in kept if tensor in by_tensor]

    def output(value: Value) -> Value:
        result = recorder.result_of(op, Kind.TENSOR if isinstance(value, Tensor) else Kind.UNKNOWN)
        result.dtype, result.shape = dtypes.of(value), shapes.of(value)
        if value in kept:
            saved.append(Saved(result, None, op.frees_buffers))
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
    with m.gradient_mode(False):
        m.call(hook, Arguments.of(gradient))
    return unknown()


def is_custom_backward(m: Machine, function: Function, first: str) -> bool:
    """Whether it is the `backward` of an autograd function, or has that signature and was pasted without a class."""
    assert not isinstance(function.node, ast.Lambda)
    if function.node.name != "backward":
        return False
    if function.owner is not None:
        return is_custom_function(m, function.owner)
    source = function.frame.source
    imported = Scope.of(source, source.tree).packages
    return (function.binding == "staticmethod" or first == "ctx") and ("torch" in imported or "numpy" not in imported)


def prepare_backward(m: Machine, owner: Class | None, values: dict[str, Value], context_name: str) -> None:
    m.recording = False
    extra = m.trace.entry.node.args.vararg if m.trace.entry else None
    for name, value in values.items():
        if isinstance(value, Tensor):
            value.role = "gradient"
            value.kind = Kind.UNKNOWN if extra and name == extra.arg else Kind.TENSOR
    context = values[context_name] = FunctionContext(None, None)
    saved = unknown()
    saved.role = "saved"
    context.cells["saved_tensors"] = context.cells["saved_variables"] = _saved_by_forward(m, owner) or saved


def _saved_by_forward(m: Machine, owner: Class | None) -> Value | None:
    """What `forward` saves. Only its inputs and outputs are shared with other code."""
    forward = objects.class_member(m, owner, "forward") if owner else None
    if owner is None or not isinstance(forward, Function):
        return None
    trace, m.trace = m.trace, Trace(m.trace.source, None)
    context, inputs = FunctionContext(None, None), [unknown() for _ in forward.node.args.args[1:]]
    outputs = _run_forward(m, owner, context, Arguments.of(*inputs))
    m.trace = trace
    kept = context.cells.get("saved_tensors")
    if not isinstance(kept, Sequence) or not kept.items.exact:
        return None
    shared = {tensor.owner for value in (*inputs, outputs) for _, tensor in tensors_in(value)}
    stand_ins = []
    for item in kept.items.values:
        stand_in = unknown()
        stand_in.kind = Kind.TENSOR
        stand_in.role = "saved" if any(tensor.owner in shared for _, tensor in tensors_in(item)) else None
        stand_ins.append(stand_in)
    return Sequence("tuple", tuple(stand_ins))
