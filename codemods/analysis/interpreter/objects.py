"""The project's own functions, classes and instances."""

from __future__ import annotations

import ast

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.program import Bound, Class, Function, Instance, Site
from codemods.analysis.facts.values import External, Value, unknown
from codemods.analysis.interpreter import definitions, names
from codemods.analysis.machine import Machine, Model

_TRANSPARENT_BASES = (
    "builtins.object",
    "abc.ABC",
    "typing.Generic",
    "torch.nn.Module",
)  # all their attributes are known


def ancestry(m: Machine, cls: Class) -> list[Value]:
    """The class and its bases, each before its own bases."""
    if cls.ancestry is None:
        cls.ancestry = [cls]
        with names.evaluate_at_definition(m, cls.frame, cls.node):
            bases = [m.evaluate(base) for base in cls.node.bases]
        for base in bases:
            line = list(ancestry(m, base)) if isinstance(base, Class) else [base]
            cls.ancestry = [known for known in cls.ancestry if known is cls or known not in line]
            cls.ancestry += [known for known in line if known is not cls]
    return cls.ancestry


def library_base(m: Machine, cls: Class) -> tuple[type[Model], str] | None:
    """The model of the nearest base class that has one, and that class's name."""
    for base in ancestry(m, cls):
        if isinstance(base, External) and (model := m.libraries.model_of(base.name)):
            return model, base.name.rpartition(".")[2]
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
                    with names.evaluate_at_definition(m, holder.frame, definition):
                        holder.members[name] = definitions.define(m, definition, holder)
                case [ast.Assign([ast.Name()], ast.Name() | ast.Attribute() as value)]:
                    with names.evaluate_at_definition(m, holder.frame, statements[0]):
                        holder.members[name] = m.evaluate(value)
        if name in holder.members:
            return holder.members[name]
    return None


def bind_member(m: Machine, name: str, found: Value, receiver: Instance | Class) -> Value:
    if not isinstance(found, Function) or found.binding == "staticmethod":
        return found
    if found.binding == "classmethod":
        return Bound(receiver if isinstance(receiver, Class) else receiver.cls or receiver, found)
    if isinstance(receiver, Class):
        return found
    bound = Bound(receiver, found, name)
    if not found.binding.endswith("property"):
        return bound
    value = m.call(bound, Arguments())
    if found.binding == "cached_property":
        m.heap.store(receiver.cells, name, value)
    return value


def blank(m: Machine, cls: Class, site: Site | None) -> Instance:
    """An object of the class, whose constructor has not run. One with no site stands for any."""
    model, name = library_base(m, cls) or (Instance, None)
    instance = model(cls, site, name)
    foreign = [base for base in ancestry(m, cls) if not isinstance(base, Class)]
    instance.open = any(not isinstance(base, External) or base.name not in _TRANSPARENT_BASES for base in foreign)
    return instance


def construct(m: Machine, instance: Instance, cls: Class, arguments: Arguments) -> None:
    constructor = class_member(m, cls, "__init__")
    if isinstance(constructor, Function):
        m.call(Bound(instance, constructor), arguments)
    elif isinstance(instance, Model):
        instance.construct(m, arguments)
    else:  # a dataclass, if it takes arguments
        instance.cells.update({name: value for name, (value, _) in arguments.bind(fields_of(cls)).items()})
        if isinstance(finish := class_member(m, cls, "__post_init__"), Function):
            m.call(Bound(instance, finish), Arguments())


def fields_of(cls: Class) -> tuple[str, ...]:
    return tuple(s.target.id for s in cls.node.body if isinstance(s, ast.AnnAssign) and isinstance(s.target, ast.Name))
