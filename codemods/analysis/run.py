"""Where interpretation starts: a file's top level, and each function on its own with unknown arguments."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis import libraries
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.guards import TRAINING
from codemods.analysis.facts.program import Class, Frame, Function
from codemods.analysis.facts.trace import Backward, Trace
from codemods.analysis.facts.values import NONE, Kind, Mapping, Value, plain, tensors_in, unknown
from codemods.analysis.interpreter import Interpreter, definitions, names, objects
from codemods.analysis.libraries.torch import custom_functions
from codemods.analysis.machine import Machine
from codemods.analysis.modules import Modules
from codemods.analysis.queries import graph
from codemods.analysis.relevance import function_matters, has_old_idiom, has_write, top_level_matters
from codemods.analysis.tensors import apply
from codemods.source.text import Source
from codemods.syntax.scopes import Definition, Scope, parameters_of

# Expressions evaluated, and calls nested, before calls stop being followed.
PROGRAM_LIMITS = 150_000, 12
FUNCTION_LIMITS = 200, 3

_PLAIN_ANNOTATIONS = {"int": "int64", "float": "float32", "bool": "bool", "str": None}
Nesting = tuple[Definition | ast.ClassDef, ...]


def traces_of(modules: Modules, scope: Scope, *, every_write: bool = False) -> Iterator[Trace]:
    visited: set[ast.AST] = set()
    if top_level_matters(modules, scope):
        trace = _run_program(modules, scope)
        visited |= trace.visited
        yield trace
        yield from _repeated_custom_backwards(modules, trace)
    for nesting in _definitions(scope.source, scope.statements, ()):
        if function_matters(modules, scope.source, nesting) or (
            every_write and has_write(Scope.of(scope.source, nesting[-1]))
        ):
            trace = _run_function(modules, scope, nesting)
            visited |= trace.visited
            yield trace
    if has_old_idiom(scope):
        yield from _stray_calls(modules, scope, visited)


def _repeated_custom_backwards(modules: Modules, program: Trace) -> Iterator[Trace]:
    """A custom backward that runs twice on one graph shares even its private buffers, with itself."""
    applied = program.named("apply")
    runs = list(program.derived(graph.passes).values()) if applied else []
    for cls in {op.custom for op in applied if op.custom and sum(op in run.reached for run in runs) > 1}:
        for node in cls.scope.bindings.get("backward", ()):
            if isinstance(node, ast.FunctionDef):
                source = cls.frame.source
                yield _run_function(modules, Scope.of(source, source.tree), (cls.node, node), repeated=True)


def _definitions(source: Source, found: list[ast.stmt], outer: Nesting) -> Iterator[Nesting]:
    for statement in found:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            nesting = (*outer, statement)
            if not isinstance(statement, ast.ClassDef):
                yield nesting
            scope = Scope.of(source, statement)
            if isinstance(statement, ast.ClassDef) or True:
                yield from _definitions(source, scope.statements, nesting)


def _machine(modules: Modules, scope: Scope, limits: tuple[int, int], *, lazy: bool) -> Machine:
    m = Interpreter(modules, libraries, Frame(scope, None, None, None), limits)
    m.frame.lazy = m.lazily = lazy
    return m


def _run_program(modules: Modules, scope: Scope) -> Trace:
    m = _machine(modules, scope, PROGRAM_LIMITS, lazy=False)
    assert isinstance(scope.node, ast.Module)
    m.run_block(scope.node.body)
    m.trace.top = m.frame
    return m.trace


def _surroundings(m: Machine, nesting: Nesting) -> tuple[Frame, Class | None]:
    """The frame that a nested definition sees, and the class that it is a member of."""
    frame, owner = m.frame, None
    for node in nesting:
        scope = Scope.of(frame.source, node)
        if isinstance(node, ast.ClassDef):
            known = names.look_up(m, node.name, frame)
            owner = known if isinstance(known, Class) and known.node is node else Class(node, frame, scope)
            continue
        frame = Frame(scope, frame, None, Function(node, frame, owner))
        frame.lazy, owner = True, None
    return frame, owner


def _run_function(modules: Modules, scope: Scope, nesting: Nesting, *, repeated: bool = False) -> Trace:
    m = _machine(modules, scope, FUNCTION_LIMITS, lazy=True)
    node = nesting[-1]
    assert not isinstance(node, ast.ClassDef)
    frame, owner = _surroundings(m, nesting[:-1])
    function = m.trace.entry = Function(node, frame, owner)
    m.frame, m.statement, m.node = frame, node, node
    trains = "backward" in Scope.of(scope.source, node).words
    m.budget += (200 if trains else 8) * ((node.end_lineno or 0) - node.lineno) + 4_000 * trains
    values: dict[str, Value] = {parameter.arg: _any_argument(parameter) for parameter in parameters_of(node)}
    if node.args.kwarg:
        values[node.args.kwarg.arg] = Mapping({}, True)
    function.assumed = values
    decorated = definitions.decorate(m, function)
    first = node.args.args[0].arg if node.args.args else None
    if first is not None and custom_functions.is_custom_backward(m, function, first):
        custom_functions.prepare_backward(m, None if repeated else owner, values, first)
    elif first is not None and owner is not None and function.binding != "staticmethod":
        values[first] = owner if function.binding == "classmethod" else objects.instantiate(m, owner, None)
    if owner is not None and custom_functions.is_custom_function(m, owner):
        m.recording = False
    m.call(decorated, Arguments(open=True))
    if m.trace.top is None:  # no call of its name is known to reach it
        m.call(function, Arguments())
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


def _stray_calls(modules: Modules, scope: Scope, visited: set[ast.AST]) -> Iterator[Trace]:
    """Old idioms in code that no run reached, such as a lambda or an arm that a constant rules out."""
    pending: list[tuple[ast.AST, ast.stmt | None, Nesting]] = [(scope.node, None, ())]
    while pending:
        node, statement, nesting = pending.pop()
        statement = node if isinstance(node, ast.stmt) else statement
        if isinstance(node, ast.Call) and node not in visited and statement is not None:
            callee = node.func.id if isinstance(node.func, ast.Name) else getattr(node.func, "attr", "")
            if callee in (*(k for k, v in scope.renamed_imports.items() if v == "Variable"), "Variable") or any(
                word.arg == "retain_variables" for word in node.keywords
            ):
                m = _machine(modules, scope, FUNCTION_LIMITS, lazy=True)
                m.frame, _ = _surroundings(m, nesting)
                _hide_variables(m, node)
                m.statement, m.trace.speculative, m.trace.complete = statement, True, False
                m.evaluate(node)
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
