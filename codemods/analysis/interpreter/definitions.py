"""`def` and `class` statements. The project's own decorators are run, and the libraries are asked about others."""

from __future__ import annotations

import ast
from dataclasses import replace

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.program import Bound, Class, Function, Instance, Method
from codemods.analysis.facts.values import Const, External, Tensor, Value
from codemods.analysis.machine import Machine, Native
from codemods.analysis.table.autograd import GRADIENT_MODES
from codemods.syntax import tree
from codemods.syntax.scopes import Definition, Scope

_DECORATOR_LIMITS = 400, 3  # a decorator is followed even where the caller's budget or depth is spent


def define(m: Machine, node: Definition | ast.ClassDef, owner: Class | None = None) -> Value:
    """What the statement binds its name to, in the running frame."""
    if isinstance(node, ast.ClassDef):
        return decorate(m, Class(node, m.frame, Scope.of(m.frame.source, node)))
    return decorate(m, Function(node, m.frame, owner))


def decorate(m: Machine, defined: Function | Class) -> Value:
    result: Value = defined
    for decorator in reversed(getattr(defined.node, "decorator_list", ())):
        named = decorator.func if isinstance(decorator, ast.Call) else decorator
        callee = m.evaluate(named)
        if not isinstance(callee, External | Tensor | Method):
            result = _run(m, decorator, callee, result)
        elif isinstance(result, Function):
            name = callee.name if isinstance(callee, External) else tree.dotted(named) or ""
            m.libraries.decorate(m, name.rpartition(".")[2], result, decorator)
    if isinstance(defined, Function) and isinstance(result, Function):
        defined.binding = result.binding
    return result


def _run(m: Machine, decorator: ast.expr, callee: Value, value: Value) -> Value:
    """Calls a decorator. If its result is not known, the definition is taken to behave as it is written."""
    idle = m.modules.project.idle_decorators
    if isinstance(callee, Function) and callee.node in idle:
        return value
    state = m.budget, m.deepest_call, m.trace.complete
    m.budget, m.deepest_call = _DECORATOR_LIMITS[0], m.frame.depth + _DECORATOR_LIMITS[1]
    made = m.evaluate(decorator) if isinstance(decorator, ast.Call) else callee
    m.node = decorator
    result = m.call(made, Arguments.of(value))
    if m.budget <= 0 and result is value and isinstance(callee, Function) and not _may_switch(callee):
        idle.add(callee.node)
    m.budget, m.deepest_call, m.trace.complete = state
    if isinstance(value, Class) or result is value:
        return result if isinstance(result, Class) else value
    if isinstance(result, Function):
        return replace(result, is_wrapper=result.node is not getattr(value, "node", None))
    is_method = isinstance(value, Function) and (value.owner is not None or value.is_wrapper)
    if isinstance(result, Native | Instance) and not is_method:
        return result
    code = callee.function if isinstance(callee, Bound) else callee.cls if isinstance(callee, Instance) else callee
    if isinstance(code, Function | Class) and _may_switch(code) and isinstance(value, Function):
        value.recording = Const(None)
    return value


def _may_switch(code: Function | Class) -> bool:
    return may_switch_gradients(Scope.of(code.frame.source, code.node))


def may_switch_gradients(scope: Scope) -> bool:
    return not scope.words.isdisjoint(GRADIENT_MODES)
