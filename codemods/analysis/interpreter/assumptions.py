"""What a parameter is taken to hold when no caller is in view: what its annotation says, or its default."""

from __future__ import annotations

import ast

from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.program import Class, Function
from codemods.analysis.facts.values import External, Kind, Tensor, Union, Value, plain, unknown
from codemods.analysis.interpreter import choices, names, objects
from codemods.analysis.machine import Machine
from codemods.syntax import tree
from codemods.syntax.scopes import PLAIN_TYPES, Scope, defaults_of, last_name

ANY = Arguments(open=True)  # a class that is called with these gives an object that stands for any of its own


def parameter(m: Machine, function: Function, declared: ast.arg, role: str | None = None) -> Value:
    name = last_name(function.frame.source, declared.annotation)
    value: Value = plain(PLAIN_TYPES[name]) if name in PLAIN_TYPES else _annotated(m, function, declared, name, role)
    if name in PLAIN_TYPES and isinstance(value, Tensor) and role == "setting":
        value.role = role
    match defaults_of(function.node).get(declared.arg):
        case ast.Constant(str(text)) if isinstance(value, Tensor):
            value.default = text
        case ast.Call() | ast.Name() | ast.Attribute() as default:
            with names.evaluate_at_definition(m, function.frame, m.statement):
                usual = m.evaluate(default)
            if _is_part(m, usual):  # a default is one possibility, and no fact
                left_out, given = m.condition(("default", declared))
                return Union(((left_out, usual), (given, value)))
    return value


def _is_part(m: Machine, value: Value) -> bool:
    """Whether it is a layer or a function, or makes one."""
    return m.libraries.knows(value.name) if isinstance(value, External) else choices.is_part(value)


def _annotated(m: Machine, function: Function, declared: ast.arg, name: str, role: str | None) -> Value:
    value = unknown()
    value.role = role
    if name == "ndarray":
        value.kind, value.has_graph = Kind.ARRAY, False
    elif name in ("Tensor", "FloatTensor", "LongTensor"):
        value.kind = Kind.TENSOR
        value.dtype_tested = name == "LongTensor"
    elif name and declared.annotation is not None and _may_be_run(function, declared.arg):
        with names.evaluate_at_definition(m, function.frame, m.statement):
            cls = m.evaluate(declared.annotation)
        if isinstance(cls, Class) and any(objects.class_member(m, cls, run) for run in m.libraries.CALLED_METHODS):
            return m.call(cls, ANY)
    return value


def _may_be_run(function: Function, name: str) -> bool:
    """Finding a class costs an import, which is only worth it for an object that is called, or kept to be called."""
    scope = Scope.of(function.frame.source, function.node)
    kept = (statement.value for statement in scope.statements if isinstance(statement, ast.Assign))
    calls = scope.own_words.calls
    return name in calls or f"{name}.parameters" in calls or name in map(tree.dotted, kept)


def arguments(m: Machine, method: Function) -> Arguments:
    """Any that a method may be called with."""
    declared = [*method.node.args.args[1:], *method.node.args.kwonlyargs]
    return Arguments([], {one.arg: Argument(parameter(m, method, one, "setting")) for one in declared}, open=True)
