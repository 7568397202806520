"""Where interpretation starts: a file's top level, and each function on its own with unknown arguments."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from codemods.analysis import libraries, steps
from codemods.analysis.callers import NamedCallers
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.guards import TRAINING
from codemods.analysis.facts.program import Class, Frame, Function, Instance
from codemods.analysis.facts.trace import Backward, Trace
from codemods.analysis.facts.values import NONE, Mapping, Sequence, Value, tensors_in, unknown
from codemods.analysis.interpreter import Interpreter, assumptions, definitions, members, names
from codemods.analysis.libraries import training
from codemods.analysis.libraries.torch import custom_functions
from codemods.analysis.libraries.torch.distributions import Distribution
from codemods.analysis.machine import Machine
from codemods.analysis.modules import Modules
from codemods.analysis.queries import graph
from codemods.analysis.reach import Reach
from codemods.analysis.resolution import calls_and_classes
from codemods.analysis.table.autograd import GRADIENT_MODES
from codemods.analysis.tensors import recorder
from codemods.analysis.triggers import BACKWARD, Triggers, fire, when
from codemods.syntax import tree
from codemods.syntax.scopes import DEFINITIONS, Scope, parameters_of
from codemods.syntax.words import CALLS_VALUE, Words

# Expressions evaluated, and calls nested, before calls stop being followed.
PROGRAM_LIMITS = 150_000, 12
FUNCTION_LIMITS = 200, 6
_TRAINING_BUDGET = 4_000
_STEP_BUDGET = 6_000


class Entry(NamedTuple):
    key: tuple[str, int]  # of its scope
    kind: str
    traces: Callable[[], Iterable[Trace]]


class Entries:
    """The entry points of one file that the triggers fire on."""

    def __init__(self, modules: Modules, module: Scope, triggers: Triggers) -> None:
        self._modules, self._module, self._triggers = modules, module, triggers
        self._reach = Reach(modules, module.source, triggers)

    def regular(self, covered: Container[tuple[str, int]] = ()) -> Iterator[Entry]:
        """The top level comes first. The functions that it has `covered`, once it has run, are passed over."""
        modules, reach = self._modules, self._reach
        for scope in self._module.descendants():
            if scope.name in training.STEPS and fire(self._triggers, BACKWARD):
                yield Entry(scope.key, "step", partial(_run_by_library, modules, scope))
            if isinstance(scope.node, ast.ClassDef) or scope.key in covered or not reach.fires(scope):
                continue
            if scope is self._module:
                yield Entry(scope.key, "program", self._program)
            elif _trains_through_helper(reach, scope):
                yield Entry(scope.key, "trainer", partial(self._function, scope, _TRAINING_BUDGET))
            else:
                yield Entry(scope.key, "function", partial(self._function, scope))

    def callers(self, called: set[tuple[str, int]]) -> Iterator[Entry]:
        """The functions that may call one of these, and that are no regular entry points."""
        calling = Reach(self._modules, self._module.source, when(called))
        for scope in self._module.descendants():
            if isinstance(scope.node, tree.FUNCTIONS) and calling.fires(scope) and not self._reach.fires(scope):
                yield Entry(scope.key, "function", partial(self._function, scope))

    def strays(self, visited: set[ast.AST]) -> Entry:
        return Entry(self._module.key, "strays", partial(_stray_calls, self._modules, self._module, visited))

    def _program(self) -> Iterator[Trace]:
        module = self._module
        program = _run_program(self._modules, module, _without_idle_definitions(self._reach, module))
        program.covered = [scope.key for scope in module.descendants() if _is_covered(scope, program)]
        yield from (program, *_repeated_custom_backwards(self._modules, program))

    def _function(self, scope: Scope, more: int = 0) -> list[Trace]:
        return [_run_function(self._modules, scope, more=more)]


def _is_covered(function: Scope, program: Trace) -> bool:
    """Whether the file's own training program has run all of it. What a run on its own assumed would be dropped."""
    if not program.backwards or program.is_exhausted or function.key not in program.called:
        return False
    values = (getattr(statement, "value", None) for statement in function.statements)
    return all(value in program.visited for value in values if isinstance(value, ast.Call))


def _without_idle_definitions(reach: Reach, module: Scope) -> list[ast.stmt]:
    """The top level, less the functions that are decorated after all that matters. A library registers hundreds."""
    assert isinstance(module.node, ast.Module)
    body = module.node.body
    decorated = {
        s for s in body if isinstance(s, ast.FunctionDef) and s.decorator_list and module.bindings[s.name] == [s]
    }
    if not decorated or not BACKWARD.isdisjoint(module.own_words.features):
        return body
    idle: set[ast.stmt] = set()
    for statement in reversed(body):
        if statement in decorated:
            idle.add(statement)
        elif not isinstance(statement, DEFINITIONS) and (
            CALLS_VALUE in Words([statement]).features or reach.fires_in(module, statement)  # perhaps from a registry
        ):
            break
    return [statement for statement in body if statement not in idle]


def _trains_through_helper(reach: Reach, method: Scope) -> bool:
    """Whether it is a method that is one step of training, and leaves the backward pass to another."""
    is_step = method.parent is not None and isinstance(method.parent.node, ast.ClassDef) and not method.loops
    return is_step and "backward" not in method.words and "backward" in reach.words(method)


def _repeated_custom_backwards(modules: Modules, program: Trace) -> Iterator[Trace]:
    """Runs each custom backward that two passes go through. The second pass sees what the first wrote."""
    applied = program.named("apply")
    runs = list(program.derived(graph.backward_walks).values()) if applied else []
    for cls in {op.custom for op in applied if op.custom and sum(op in run.reached for run in runs) > 1}:
        for node in cls.scope.bindings.get("backward", ()):
            if isinstance(node, ast.FunctionDef):
                source = cls.frame.source
                method = next(s for s in Scope.of(source, source.tree).descendants() if s.node is node)
                yield _run_function(modules, method, repeated=True)


def _machine(modules: Modules, scope: Scope, limits: tuple[int, int], *, lazy: bool) -> Machine:
    m = Interpreter(modules, libraries, Frame(Scope.of(scope.source, scope.source.tree), None, None, None), limits)
    m.frame.lazy = m.lazily = lazy
    return m


def _run_program(modules: Modules, scope: Scope, body: list[ast.stmt]) -> Trace:
    m = _machine(modules, scope, PROGRAM_LIMITS, lazy=False)
    m.run_block(body)
    m.trace.top, m.trace.is_exhausted = m.frame, m.budget <= 0
    if not m.trace.backwards and scope.own_words.features.isdisjoint({*GRADIENT_MODES, "eval"}):
        # A file that tries its own modules out says nothing of how they are trained.
        m.trace.called -= {inner.key for inner in scope.descendants() if inner.name == "forward"}
    return m.trace


def _surroundings(m: Machine, scope: Scope) -> tuple[Frame, Class | None]:
    """The frame that code in the scope sees, and the class that it is the body of, if it is one."""
    node = scope.node
    if scope.parent is None or isinstance(node, ast.Module):
        return m.frame, None
    frame, owner = _surroundings(m, scope.parent)
    if isinstance(node, ast.ClassDef):
        known = names.look_up(m, node.name, frame)
        return frame, known if isinstance(known, Class) and known.node is node else Class(node, frame, scope)
    frame = Frame(scope, frame, None, Function(node, frame, owner))
    frame.lazy = True
    return frame, None


def _prepare(modules: Modules, scope: Scope, *, repeated: bool = False) -> tuple[Machine, Function, Value]:
    """A machine that is about to call the function with unknown arguments, and what its decorators make of it."""
    m, node = _machine(modules, scope, FUNCTION_LIMITS, lazy=True), scope.node
    assert scope.parent is not None and isinstance(node, tree.FUNCTIONS)
    frame, owner = _surroundings(m, scope.parent)
    function = m.trace.entry = Function(node, frame, owner)
    m.frame, m.statement, m.node = frame, node, node
    trains = "backward" in scope.words
    statements = sum(len(inner.statements) for inner in scope.descendants())
    m.budget += 300 * statements + _TRAINING_BUDGET if trains else 8 * statements
    values = {one.arg: assumptions.parameter(m, function, one, "argument") for one in parameters_of(node)}
    if node.args.kwarg:
        values[node.args.kwarg.arg] = Mapping({}, True)
    function.assumed, function.callers = values, NamedCallers(modules, scope, owner)
    decorated = definitions.decorate(m, function)
    first = node.args.args[0].arg if node.args.args else None
    if first is not None and custom_functions.is_custom_backward(m, function, first):
        custom_functions.prepare_backward(m, None if repeated else owner, values, first)
    elif first is not None and owner is not None and function.binding != "staticmethod":
        values[first] = owner if function.binding == "classmethod" else _any_object(m, owner, node.name)
    if owner is not None and custom_functions.is_custom_function(m, owner):
        m.recording = False
    return m, function, decorated


def _run_function(modules: Modules, scope: Scope, *, repeated: bool = False, more: int = 0) -> Trace:
    m, function, decorated = _prepare(modules, scope, repeated=repeated)
    m.budget += more
    m.trace.run_twice = lambda: steps.run_twice(*_prepare(modules, scope)[:2])
    m.call(decorated, Arguments(open=True))
    if m.trace.top is None:  # no call of its name is known to reach it
        m.call(function, Arguments())
    _assume_backward(m)
    return m.trace


def _run_by_library(modules: Modules, step: Scope) -> Iterator[Trace]:
    """Trains an object of the method's class as its library would, if it has such a library."""
    cls = step.parent.node if step.parent and isinstance(step.node, tree.FUNCTIONS) else None
    if isinstance(cls, ast.ClassDef) and cls.bases:
        m, function, _ = _prepare(modules, step)
        trained = next(iter((function.assumed or {}).values()), None)
        if isinstance(trained, training.Trainable):
            m.budget, m.node, m.trace.top = m.budget + _STEP_BUDGET, cls.bases[0], m.frame
            trained.train(m)
            yield m.trace


def _any_object(m: Machine, cls: Class, method: str) -> Instance:
    instance = members.instantiate(m, cls, assumptions.ANY)
    if method == "__init__":  # the entry itself gives it its attributes
        instance.pending = lambda _: None
    return instance


def _assume_backward(m: Machine) -> None:
    """Whoever calls the function may backpropagate through what it returns."""
    for guard, value in m.trace.returned:
        m.guard = guard
        roots = recorder.operands_of(m, "root", Argument(_unwrapped(value)))
        for root in roots:
            root.tensor.owner.returned = True
        m.guard = guard | TRAINING
        if value is not NONE and any(root.graph is not False for root in roots) and len(m.trace.backwards) < 32:
            event = Backward(m.now())
            event.roots, event.arguments, event.assumed = roots, {}, True
            m.trace.backwards.append(event)


def _unwrapped(result: Value) -> Value:
    """With the parameters of each distribution in its place."""
    if isinstance(result, Distribution):
        return Sequence("tuple", tuple(value for value, _ in result.parameters))
    if isinstance(result, Sequence) and any(isinstance(item, Distribution) for item in result.items.values):
        return Sequence("tuple", tuple(map(_unwrapped, result.items.values)))
    return result


def _stray_calls(modules: Modules, scope: Scope, visited: set[ast.AST]) -> Iterator[Trace]:
    """`Variable` in code that no run reached, such as a lambda or an arm that a constant rules out."""
    for call in calls_and_classes(modules, scope):
        node = call.node
        if not isinstance(node, ast.Call) or node in visited:
            continue
        if any(name.endswith(".Variable") for name in call.names_of(node.func)):
            m = _machine(modules, scope, FUNCTION_LIMITS, lazy=True)
            m.frame, _ = _surroundings(m, call.around)
            _hide_variables(m, node)
            m.statement, m.trace.speculative, m.trace.complete = call.statement, True, False
            m.evaluate(node)
            visited |= m.trace.visited
            yield m.trace


def _hide_variables(m: Machine, call: ast.Call) -> None:
    """What a variable holds at a place that was not reached is unknown. Imports and definitions stand."""
    for name in {node.id for node in ast.walk(call) if isinstance(node, ast.Name)}:
        if any(tensors_in(names.look_up(m, name, m.frame))):
            m.frame.cells[name] = unknown()
