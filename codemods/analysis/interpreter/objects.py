"""The project's own functions, classes and instances."""

from __future__ import annotations

import ast

from codemods.analysis.facts.trace import Frame
from codemods.analysis.facts.values import (
    Argument,
    Arguments,
    Bound,
    Class,
    External,
    Function,
    Instance,
    Module,
    Tensor,
    Value,
    unknown,
)
from codemods.analysis.interpreter import calls, expressions, names
from codemods.analysis.libraries.torch import nn
from codemods.analysis.machine import Machine
from codemods.analysis.table.operations import CONTAINERS, LAYERS
from codemods.syntax import tree
from codemods.syntax.scopes import Definition

_RECORDING = {"no_grad": False, "inference_mode": False, "once_differentiable": False, "enable_grad": True}
_BINDINGS = ("staticmethod", "classmethod", "property", "cached_property")
_REPLACING = ("setter", "overload", "jit")  # its body is not what a call runs
_TRANSPARENT_BASES = ("builtins.object", "abc.ABC", "typing.Generic")


def changes_recording(text: str) -> bool:
    return any(word in text for word in ("no_grad", "set_grad_enabled", "inference_mode"))


def define_function(m: Machine, node: Definition, frame: Frame, owner: Class | None = None) -> Function:
    function = Function(node, frame, owner)
    for decorator in node.decorator_list:
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        name = callee.id if isinstance(callee, ast.Name) else getattr(callee, "attr", "")
        if name in _BINDINGS:
            function.binding = name
        elif name in _RECORDING:
            function.recording = _RECORDING[name]
        elif name in ("lru_cache", "cache"):
            function.cached = decorator
        elif name in _REPLACING:
            function.replaced = True
        elif changes_recording(name) or _may_stop_recording(m, frame, callee):
            function.recording = False
    return function


def _may_stop_recording(m: Machine, frame: Frame, decorator: ast.expr) -> bool:
    """Whether it is one of the project's own decorators, and switches gradients."""
    first, *rest = (tree.dotted(decorator) or "").split(".")
    found = names.look_up(m, first, frame) if first else None
    for name in rest:
        found = names.module_member(m, found, name) if isinstance(found, Module) else None
    if isinstance(found, Instance):
        return found.model == "recording"
    if isinstance(found, Function | Class):
        return changes_recording(m.scopes.of(found.frame.source, found.node).text)
    return isinstance(found, External) and changes_recording(found.name)


def define_class(m: Machine, node: ast.ClassDef, frame: Frame) -> Class:
    return Class(node, frame, m.scopes.of(frame.source, node))


def ancestry(m: Machine, cls: Class) -> list[Value]:
    """The class and its bases, each before its own bases."""
    if cls.ancestry is None:
        cls.ancestry = [cls]
        with names.out_of_turn(m, cls.frame, cls.node):
            bases = [expressions.evaluate(m, base) for base in cls.node.bases]
        for base in bases:
            line = list(ancestry(m, base)) if isinstance(base, Class) else [base]
            cls.ancestry = [known for known in cls.ancestry if known is cls or known not in line]
            cls.ancestry += [known for known in line if known is not cls]
    return cls.ancestry


def torch_base(m: Machine, cls: Class) -> str | None:
    """The modelled class that it derives from: "Function", "Module", "Sequential" or a layer's name."""
    for base in ancestry(m, cls):
        if isinstance(base, External):
            package, _, name = base.name.rpartition(".")
            if base.name in ("torch.autograd.Function", "torch.autograd.InplaceFunction"):
                return "Function"
            if package == "torch.optim":
                return "optimizer"
            if package == "torch.nn":
                return name if name in LAYERS or name in CONTAINERS else "Module"
            if name in ("LightningModule", "PreTrainedModel", "ScriptModule"):
                return "Module"
    return None


def class_member(m: Machine, cls: Class, name: str, after: Class | None = None) -> Value | None:
    line = ancestry(m, cls)
    for holder in line[line.index(after) + 1 :] if after in line and after else line:
        if not isinstance(holder, Class):
            continue
        if name not in holder.members and (statements := holder.scope.bindings.get(name)):
            holder.members[name] = unknown()
            match statements:
                case [*_, ast.FunctionDef() as definition]:
                    holder.members[name] = define_function(m, definition, holder.frame, holder)
                case [ast.Assign([ast.Name()], ast.Name() | ast.Attribute() as value)]:
                    with names.out_of_turn(m, holder.frame, statements[0]):
                        holder.members[name] = expressions.evaluate(m, value)
        if name in holder.members:
            return holder.members[name]
    return None


def bind_member(m: Machine, found: Value, receiver: Instance | Class) -> Value:
    if not isinstance(found, Function) or found.binding == "staticmethod":
        return found
    if found.binding == "classmethod":
        return Bound(receiver if isinstance(receiver, Class) else receiver.cls or receiver, found)
    if isinstance(receiver, Class):
        return found
    bound = Bound(receiver, found)
    if not found.binding.endswith("property"):
        return bound
    value = calls.call(m, bound, Arguments())
    if found.binding == "cached_property" and not isinstance(found.node, ast.Lambda):
        m.heap.store(receiver.cells, found.node.name, value)
    return value


def instantiate(m: Machine, cls: Class, arguments: Arguments | None) -> Instance:
    """Without `arguments`, an instance that could have been made with any."""
    instance = Instance(cls, torch_base(m, cls), m.site)
    foreign = [base for base in ancestry(m, cls) if not isinstance(base, Class)]
    instance.open = any(
        not isinstance(base, External) or base.name not in (*_TRANSPARENT_BASES, "torch.nn.Module") for base in foreign
    )
    constructor = class_member(m, cls, "__init__")
    if m.lazily or arguments is None:
        _defer(m, instance, cls, constructor, arguments)
    elif isinstance(constructor, Function):
        calls.call(m, Bound(instance, constructor), arguments)
    elif instance.model is not None:
        nn.set_up(m, instance, arguments)
    else:  # a dataclass, if it takes arguments
        instance.cells.update({name: value for name, (value, _) in arguments.bind(fields_of(cls)).items()})
        if isinstance(finish := class_member(m, cls, "__post_init__"), Function):
            calls.call(m, Bound(instance, finish), Arguments())
    return instance


def fields_of(cls: Class) -> tuple[str, ...]:
    return tuple(s.target.id for s in cls.node.body if isinstance(s, ast.AnnAssign) and isinstance(s.target, ast.Name))


def _defer(m: Machine, instance: Instance, cls: Class, first: Value | None, arguments: Arguments | None) -> None:
    frames: dict[ast.AST, Frame] = {}
    classes = [holder for holder in ancestry(m, cls) if isinstance(holder, Class)]
    site = None if arguments is None else m.site
    unsure = m.unsure_weights or any(_may_freeze(holder.scope.text) for holder in classes)

    def frame_for(holder: Class, method: Definition) -> Frame:
        if method not in frames:
            function = Function(method, holder.frame, holder)
            frame = frames[method] = Frame(m.scopes.of(holder.frame.source, method), holder.frame, site, function)
            frame.lazy, frame.receiver = True, instance
            if arguments is not None and isinstance(first, Function) and first.node is method:
                given = calls.match_parameters(m, function, arguments.after(Argument(instance)))
                frame.cells.update({name: value for name, value in given.items() if name not in frame.scope.bindings})
            frame.cells[method.args.args[0].arg] = instance
        return frames[method]

    def attribute(name: str) -> Value | None:
        found = [(holder, *entry) for holder in classes for entry in holder.scope.attribute_bindings.get(name, ())]
        if not found:
            return None
        instance.cells[name] = unknown()
        if len(found) > 3 or any(method.name != "__init__" for _, method, _ in found):
            return instance.cells[name]
        values = []
        for holder, method, statement in found:
            with names.out_of_turn(m, frame_for(holder, method), statement):
                m.unsure_weights = unsure
                values.append(_assigned_value(m, statement))
        instance.cells[name] = values[0] if len(values) == 1 else _one_of(m, values)
        return instance.cells[name]

    instance.pending, instance.open = attribute, True


def _one_of(m: Machine, values: list[Value]) -> Value:
    return unknown() if any(isinstance(v, Tensor) and not v.certain for v in values) else names.alternatives(m, values)


def _may_freeze(text: str) -> bool:
    return ".requires_grad" in text


def _assigned_value(m: Machine, statement: ast.stmt) -> Value:
    match statement:
        case ast.Assign([ast.Attribute() as target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            found = names.settled(expressions.evaluate(m, value))
            m.mention(found, target, stored=True, container=m.frame.receiver)
            return found
        case ast.Expr(ast.Call(ast.Attribute(ast.Name()), [ast.Constant(), value, *_])):
            return names.settled(expressions.evaluate(m, value))
    return unknown()
