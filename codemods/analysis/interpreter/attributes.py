"""Reading and setting attributes."""

from __future__ import annotations

import ast

from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.program import Class, Function, Instance, Method, Module, Namespace
from codemods.analysis.facts.values import (
    NONE,
    Const,
    External,
    Mapping,
    Sequence,
    Tensor,
    Union,
    Value,
    options,
    unknown,
)
from codemods.analysis.interpreter import choices, names, objects
from codemods.analysis.machine import Machine, Model
from codemods.analysis.tensors import recorder


class Super(Value):
    def __init__(self, receiver: Instance, after: Class) -> None:
        self.receiver, self.after = receiver, after


def read(m: Machine, holder: Value, name: str, expression: ast.expr | None = None) -> Value:
    match holder:
        case Module() | External() if name == "__dict__":
            return Namespace(holder)
        case Class() | Function() if name == "__name__":
            return Const(getattr(holder.node, "name", "<lambda>"))
        case External():
            return names.library_member(m, f"{holder.name}.{name}")
        case Instance():
            return _of_instance(m, holder, name, expression)
        case Tensor():
            return m.libraries.tensor_attribute(m, holder, name, expression)
        case Union():
            present = tuple(option for option in holder.options if option[1] is not NONE)
            return m.each(Union(present), lambda option: read(m, option, name, expression))
        case Module():
            return names.module_member(m, holder, name)
        case Class():
            found = objects.class_member(m, holder, name)
            if found is None and (base := objects.library_base(m, holder)):
                return base[0].class_attribute(holder, name)
            return unknown() if found is None else objects.bind_member(m, name, found, holder)
        case Super(receiver=Instance(cls=Class() as cls)):
            found = objects.class_member(m, cls, name, holder.after)
            return (
                Method(holder.receiver, name) if found is None else objects.bind_member(m, name, found, holder.receiver)
            )
        case Sequence() if name in holder.names:
            return holder.items.values[holder.names.index(name)]
        case Sequence() | Mapping() | Const():
            return Method(holder, name, expression)
    return unknown()


def named(m: Machine, holder: Value, key: Value) -> Value | None:
    """What `getattr` gives for a name that may be an option."""
    return choices.by_name(m, key, lambda name: read(m, holder, name))


def known_attribute(m: Machine, instance: Instance, name: str) -> Value | None:
    found = instance.cells.get(name)
    if found is None and instance.pending is not None:
        found = instance.pending(name)
    m.repeats.reads.append((instance.cells, name, found))
    if found is None and instance.cls is not None:
        member = objects.class_member(m, instance.cls, name)
        found = None if member is None else objects.bind_member(m, name, member, instance)
    return found


def _of_instance(m: Machine, instance: Instance, name: str, expression: ast.expr | None) -> Value:
    found = known_attribute(m, instance, name)
    if found is not None:
        return m.narrow(instance.refine(name, found) if isinstance(instance, Model) else found)
    if name in instance.settings:
        return instance.settings[name].value
    if isinstance(instance, Model) and (found := instance.attribute(m, name, expression)):
        return found
    return instance.cells.setdefault(name, unknown())


def store(m: Machine, holder: Value, name: str, value: Value) -> None:
    alternatives = options(holder)
    for _, option in alternatives:
        if isinstance(option, Instance):
            if option.pending is not None and name not in option.cells and m.guard:
                option.cells[name] = unknown()  # what it holds where this branch is not taken
            if isinstance(option, Model):
                option.storing(m, name, value)
            m.heap.store(option.cells, name, value if len(alternatives) == 1 else unknown())
            m.effect()
            if isinstance(option, Model):
                option.stored(m, value)
        elif isinstance(option, Tensor):
            m.libraries.set_tensor_attribute(m, option, name, value)
        else:
            recorder.opaque(m, [Argument(value)])
            if isinstance(option, Class):
                option.members[name] = unknown()
            elif isinstance(option, Module) and (frame := names.module_frame(m, option.path)):
                frame.cells[name] = unknown()
