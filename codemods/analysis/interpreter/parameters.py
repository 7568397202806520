"""Matches a call's arguments to a function's parameters."""

from __future__ import annotations

import ast

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.program import Function
from codemods.analysis.facts.values import Mapping, Sequence, Value, constant, unknown
from codemods.analysis.interpreter import names
from codemods.analysis.machine import Machine
from codemods.syntax.scopes import Scope


def match_parameters(m: Machine, function: Function, arguments: Arguments) -> dict[str, Value]:
    declared, scope = function.node.args, Scope.of(function.frame.source, function.node)
    ordered = [parameter.arg for parameter in (*declared.posonlyargs, *declared.args)]
    known = {*ordered, *(parameter.arg for parameter in declared.kwonlyargs)}
    values = {name: value for name, (value, _) in arguments.bind(tuple(ordered)).items() if name in known}
    for name in known - values.keys():
        default = scope.defaults.get(name)
        if default is None or arguments.open:
            values[name] = unknown()
        elif isinstance(default, ast.Constant):
            values[name] = constant(default.value)
        else:
            with names.evaluate_at_definition(m, function.frame, m.statement):
                values[name] = names.settled(m.evaluate(default))
    if declared.vararg:
        extra = tuple(value for value, _ in arguments.positional[len(ordered) :])
        values[declared.vararg.arg] = Sequence("tuple", extra, not arguments.open)
    if declared.kwarg:
        rest = {name: value for name, (value, _) in arguments.keywords.items() if name not in known}
        values[declared.kwarg.arg] = Mapping(dict(rest.items()), arguments.open)
    return values
