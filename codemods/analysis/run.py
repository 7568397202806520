"""Where interpretation starts: a file's top level, and each function on its own with unknown arguments."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.guards import TRAINING
from codemods.analysis.facts.trace import Backward, Frame, Trace
from codemods.analysis.facts.values import (
    NONE,
    Argument,
    Arguments,
    Class,
    Function,
    Instance,
    Kind,
    Mapping,
    Sequence,
    Tensor,
    Value,
    plain,
    tensors_in,
    unknown,
)
from codemods.analysis.interpreter import calls, expressions, names, objects, statements
from codemods.analysis.libraries.torch import autograd
from codemods.analysis.machine import Machine
from codemods.analysis.queries import graph
from codemods.analysis.relevance import function_matters, has_old_idiom, has_write, top_level_matters
from codemods.analysis.tensors import apply
from codemods.source.text import Source
from codemods.syntax.scopes import Definition, Scope, Scopes, parameters_of

# Expressions evaluated, and calls nested, before calls stop being followed.
PROGRAM_LIMITS = 150_000, 12
FUNCTION_LIMITS = 200, 3

_PLAIN_ANNOTATIONS = {"int": "int64", "float": "float32", "bool": "bool", "str": None}
Nesting = tuple[Definition | ast.ClassDef, ...]


def traces_of(scopes: Scopes, scope: Scope, *, every_write: bool = False) -> Iterator[Trace]:
    visited: set[ast.AST] = set()
    if top_level_matters(scopes, scope):
        trace = _run_program(scopes, scope)
        visited |= trace.visited
        yield trace
        yield from _repeated_custom_backwards(scopes, trace)
    for nesting in _definitions(scope.source, scope.statements, ()):
        if function_matters(scopes, scope.source, nesting) or (
            every_write and has_write(scopes.of(scope.source, nesting[-1]))
        ):
            trace = _run_function(scopes, scope, nesting)
            visited |= trace.visited
            yield trace
    if has_old_idiom(scope):
        yield from _stray_calls(scopes, scope, visited)


def _repeated_custom_backwards(scopes: Scopes, program: Trace) -> Iterator[Trace]:
    """A custom backward that runs twice on one graph shares even its private buffers, with itself."""
    applied = program.named("apply")
    runs = list(program.derived(graph.passes).values()) if applied else []
    for cls in {op.custom for op in applied if op.custom and sum(op in run.reached for run in runs) > 1}:
        for node in cls.scope.bindings.get("backward", ()):
            if isinstance(node, ast.FunctionDef):
                source = cls.frame.source
                yield _run_function(scopes, scopes.of(source, source.tree), (cls.node, node), repeated=True)


def _definitions(source: Source, found: list[ast.stmt], outer: Nesting) -> Iterator[Nesting]:
    for statement in found:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            nesting = (*outer, statement)
            if not isinstance(statement, ast.ClassDef):
                yield nesting
            scope = Scopes.of(source, statement)
            if isinstance(statement, ast.ClassDef) or scope.text.count("def ") > 1:
                yield from _definitions(source, scope.statements, nesting)


def _machine(scopes: Scopes, scope: Scope, limits: tuple[int, int], *, lazy: bool) -> Machine:
    frame = Frame(scope, None, None, None)
    m = Machine(scopes, Trace(scope.source, None), frame, *limits)
    m.modules[scope.source.path] = frame
    frame.lazy = m.lazily = lazy
    return m


def _run_program(scopes: Scopes, scope: Scope) -> Trace:
    m = _machine(scopes, scope, PROGRAM_LIMITS, lazy=False)
    assert isinstance(scope.node, ast.Module)
    statements.run_block(m, scope.node.body)
    m.trace.top = m.frame
    return m.trace


def _surroundings(m: Machine, nesting: Nesting) -> tuple[Frame, Class | None]:
    """The frame that a nested definition sees, and the class that it is a member of."""
    frame, owner = m.frame, None
    for node in nesting:
        if isinstance(node, ast.ClassDef):
            known = names.look_up(m, node.name, frame)
            owner = known if isinstance(known, Class) and known.node is node else objects.define_class(m, node, frame)
            continue
        function = objects.define_function(m, node, frame, owner)
        frame = Frame(m.scopes.of(frame.source, node), frame, None, function)
        frame.lazy, owner = True, None
    return frame, owner


def _run_function(scopes: Scopes, scope: Scope, nesting: Nesting, *, repeated: bool = False) -> Trace:
    m = _machine(scopes, scope, FUNCTION_LIMITS, lazy=True)
    node = nesting[-1]
    assert not isinstance(node, ast.ClassDef)
    frame, owner = _surroundings(m, nesting[:-1])
    function = m.trace.entry = objects.define_function(m, node, frame, owner)
    m.statement = m.node = node
    trains = "backward(" in scopes.of(scope.source, node).text
    m.budget += (200 if trains else 8) * ((node.end_lineno or 0) - node.lineno) + 4_000 * trains
    values: dict[str, Value] = {parameter.arg: _any_argument(parameter) for parameter in parameters_of(node)}
    if node.args.kwarg:
        values[node.args.kwarg.arg] = Mapping({}, True)
    first = node.args.args[0].arg if node.args.args else None
    if first is not None and _is_custom_backward(m, function, first):
        _prepare_backward(m, None if repeated else owner, values, first)
    elif first is not None and owner is not None and function.binding != "staticmethod":
        values[first] = owner if function.binding == "classmethod" else objects.instantiate(m, owner, None)
    if owner is not None and objects.torch_base(m, owner) == "Function":
        m.recording = False
    calls.enter(m, function, values, None)
    _assume_backward(m)
    return m.trace


def _any_argument(parameter: ast.arg) -> Value:
    annotation = parameter.annotation
    name = annotation.id if isinstance(annotation, ast.Name) else getattr(annotation, "attr", None)
    if name in _PLAIN_ANNOTATIONS:
        return plain(_PLAIN_ANNOTATIONS[name])
    value = unknown()
    value.role = "argument"
    if name == "ndarray":
        value.kind, value.has_graph = Kind.ARRAY, False
    elif name in ("Tensor", "FloatTensor", "LongTensor"):
        value.kind = Kind.TENSOR
        value.dtype_tested = name == "LongTensor"
    return value


def _is_custom_backward(m: Machine, function: Function, first: str) -> bool:
    """By its class. Pasted without one, by the signature that torch documents."""
    assert not isinstance(function.node, ast.Lambda)
    if function.node.name != "backward":
        return False
    if function.owner is not None:
        return objects.torch_base(m, function.owner) == "Function"
    text = function.frame.source.text
    return (function.binding == "staticmethod" or first == "ctx") and ("torch" in text or "numpy" not in text)


def _prepare_backward(m: Machine, owner: Class | None, values: dict[str, Value], context_name: str) -> None:
    m.recording = False
    for value in values.values():
        if isinstance(value, Tensor):
            value.role = "gradient"
            value.kind = Kind.UNKNOWN if _is_variadic(m, value, values) else Kind.TENSOR
    context = values[context_name] = Instance(None, "context", None)
    saved = unknown()
    saved.role = "saved"
    context.cells["saved_tensors"] = context.cells["saved_variables"] = _saved_by_forward(m, owner) or saved


def _is_variadic(m: Machine, value: Value, values: dict[str, Value]) -> bool:
    extra = m.trace.entry.node.args.vararg if m.trace.entry else None
    return extra is not None and values[extra.arg] is value


def _saved_by_forward(m: Machine, owner: Class | None) -> Value | None:
    """What `forward` saves. Only its inputs and outputs are shared with other code."""
    forward = objects.class_member(m, owner, "forward") if owner else None
    if owner is None or not isinstance(forward, Function):
        return None
    trace, m.trace = m.trace, Trace(m.trace.source, None)
    context, inputs = Instance(None, "context", None), [unknown() for _ in forward.node.args.args[1:]]
    outputs = autograd.run_forward(m, owner, context, Arguments.of(*inputs))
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


def _assume_backward(m: Machine) -> None:
    """Whoever calls the function may backpropagate through what it returns."""
    for guard, value in m.trace.returned:
        m.guard = guard
        roots = apply.operands_of(m, "root", Argument(value))
        for root in roots:
            root.tensor.owner.returned = True
        m.guard = guard | TRAINING
        if value is not NONE and any(root.graph is not False for root in roots) and len(m.trace.backwards) < 32:
            event = Backward(m.now())
            event.roots, event.arguments, event.assumed = roots, {}, True
            m.trace.backwards.append(event)


def _stray_calls(scopes: Scopes, scope: Scope, visited: set[ast.AST]) -> Iterator[Trace]:
    """Old idioms in code that no run reached, such as a lambda or an arm that a constant rules out."""
    pending: list[tuple[ast.AST, ast.stmt | None, Nesting]] = [(scope.node, None, ())]
    while pending:
        node, statement, nesting = pending.pop()
        statement = node if isinstance(node, ast.stmt) else statement
        if isinstance(node, ast.Call) and node not in visited and statement is not None:
            callee = node.func.id if isinstance(node.func, ast.Name) else getattr(node.func, "attr", "")
            if callee in (*scope.variable_aliases, "Variable") or any(
                word.arg == "retain_variables" for word in node.keywords
            ):
                m = _machine(scopes, scope, FUNCTION_LIMITS, lazy=True)
                m.frame, _ = _surroundings(m, nesting)
                _hide_variables(m, node)
                m.statement, m.trace.speculative, m.trace.complete = statement, True, False
                expressions.evaluate(m, node)
                visited |= m.trace.visited
                yield m.trace
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            nesting = (*nesting, node)
        pending += [(child, statement, nesting) for child in ast.iter_child_nodes(node)]


def _hide_variables(m: Machine, call: ast.Call) -> None:
    """What a variable holds at a place that was not reached is unknown. Imports and definitions stand."""
    for name in {node.id for node in ast.walk(call) if isinstance(node, ast.Name)}:
        if any(tensors_in(names.look_up(m, name, m.frame))):
            m.frame.cells[name] = unknown()
