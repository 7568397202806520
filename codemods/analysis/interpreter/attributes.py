"""Reading and setting attributes."""

from __future__ import annotations

import ast

from codemods.analysis.facts.guards import EVALUATING, TRAINING
from codemods.analysis.facts.values import (
    FALSE,
    NONE,
    TRUE,
    Argument,
    Class,
    Const,
    Either,
    External,
    Instance,
    Mapping,
    Method,
    Module,
    Native,
    Sequence,
    Tensor,
    Value,
    options,
    unknown,
)
from codemods.analysis.interpreter import names, objects
from codemods.analysis.libraries.torch import autograd, functions, methods, nn
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import apply


class Super(Value):
    def __init__(self, receiver: Instance, after: Class) -> None:
        self.receiver, self.after = receiver, after


def read(m: Machine, holder: Value, name: str, expression: ast.expr | None = None) -> Value:
    match holder:
        case External():
            return functions.member(holder.name, name)
        case Instance():
            return _of_instance(m, holder, name, expression)
        case Tensor():
            return methods.attribute(m, holder, name, expression)
        case Either():
            present = tuple(option for option in holder.options if option[1] is not NONE)
            return m.each(Either(present), lambda option: read(m, option, name, expression))
        case Module():
            return names.module_member(m, holder, name)
        case Class():
            found = objects.class_member(m, holder, name)
            if found is None and name == "apply" and objects.torch_base(m, holder) == "Function":
                return Native(lambda m, arguments: autograd.apply_function(m, holder, arguments))
            return unknown() if found is None else objects.bind_member(m, found, holder)
        case Super(receiver=Instance(cls=Class() as cls)):
            found = objects.class_member(m, cls, name, holder.after)
            return Method(holder.receiver, name) if found is None else objects.bind_member(m, found, holder.receiver)
        case Sequence() if name in holder.names:
            return holder.items.values[holder.names.index(name)]
        case Sequence() | Mapping() | Const():
            return Method(holder, name, expression)
    return unknown()


def known_attribute(m: Machine, instance: Instance, name: str) -> Value | None:
    found = instance.cells.get(name)
    if found is None and instance.pending is not None:
        found = instance.pending(name)
    if found is None and instance.cls is not None:
        member = objects.class_member(m, instance.cls, name)
        found = None if member is None else objects.bind_member(m, member, instance)
    return found


def _of_instance(m: Machine, instance: Instance, name: str, expression: ast.expr | None) -> Value:
    found = known_attribute(m, instance, name)
    if found is not None:
        return m.narrow(found)
    if name in instance.settings:
        return instance.settings[name].value
    if instance.model is not None:
        if name == "training":
            return m.narrow(Either(((TRAINING, TRUE), (EVALUATING, FALSE))))
        if name == "module" and not instance.open:  # wrappers for parallel training are looked through
            return instance
        if nn.has_method(instance, name):
            return Method(instance, name, expression)
    return instance.cells.setdefault(name, unknown())


def store(m: Machine, holder: Value, name: str, value: Value) -> None:
    alternatives = options(holder)
    for _, option in alternatives:
        if isinstance(option, Instance):
            if option.pending is not None and name not in option.cells and m.guard:
                option.cells[name] = unknown()  # what it holds where this branch is not taken
            m.heap.store(option.cells, name, value if len(alternatives) == 1 else unknown())
            m.effect()
            if option.model is not None:
                nn.note_member(m, option, value)
        elif isinstance(option, Tensor):
            methods.set_attribute(m, option, name, value)
        else:
            apply.opaque(m, [Argument(value)])
            if isinstance(option, Class):
                option.members[name] = unknown()
            elif isinstance(option, Module) and (frame := names.module_frame(m, option.path)):
                frame.cells[name] = unknown()
