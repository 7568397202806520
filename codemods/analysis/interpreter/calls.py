"""Calls. The project's own functions are followed, up to a depth and a budget."""

from __future__ import annotations

import ast
from functools import partial

from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.program import Bound, Class, Frame, Function, Instance, Method, Site
from codemods.analysis.facts.values import (
    NONE,
    Const,
    External,
    Kind,
    Mapping,
    Sequence,
    Tensor,
    Union,
    Value,
    make,
    plain,
    tensors_in,
    unknown,
)
from codemods.analysis.interpreter import attributes, choices, containers, definitions, members, objects, parameters
from codemods.analysis.interpreter.repeats import calls as repeated
from codemods.analysis.interpreter.repeats import scripts
from codemods.analysis.machine import Exits, Machine, Model, Native
from codemods.analysis.tensors import unknown_calls
from codemods.syntax.scopes import Scope

_LEAST_SHARE = 120  # expressions, for each call that an entry makes itself


def evaluate_call(m: Machine, node: ast.Call) -> Value:
    if isinstance(node.func, ast.Attribute):
        receiver = m.evaluate(node.func.value)
        if _is_tensor_or_none(receiver):
            callee: Value = Method(receiver, node.func.attr, node.func.value)
        else:
            m.node = node.func
            callee = attributes.read(m, receiver, node.func.attr, node.func.value)
    else:
        callee = m.evaluate(node.func)
    arguments = _arguments(m, node)
    m.node = node
    m.trace.visited.add(node)
    is_look_up = isinstance(callee, Bound) and callee.name == "get"
    listed = choices.entry(m, getattr(callee, "receiver", NONE), arguments.value(0)) if is_look_up else None
    return listed or call(m, callee, arguments)


def _is_tensor_or_none(value: Value) -> bool:
    if type(value) is Union:
        return all(isinstance(option, Tensor) or option is NONE for _, option in value.options)
    return isinstance(value, Tensor) or value is NONE


def _arguments(m: Machine, node: ast.Call) -> Arguments:
    arguments = Arguments()
    for expression in node.args:
        if not isinstance(expression, ast.Starred):
            arguments.positional.append(make(Argument, (m.evaluate(expression), expression)))
            continue
        items = containers.contents(m, m.evaluate(expression.value))
        arguments.positional += map(Argument, items.values)
        arguments.open |= not items.exact
    for keyword in node.keywords:
        value = m.evaluate(keyword.value)
        if keyword.arg is not None:
            arguments.keywords[keyword.arg] = make(Argument, (value, keyword.value))
        elif isinstance(value, Mapping) and not value.open:
            arguments.keywords.update({str(name): Argument(item) for name, item in value.cells.items()})
        else:
            arguments.open = True
    return arguments


def call(m: Machine, callee: Value, arguments: Arguments) -> Value:
    match callee:
        case Method(receiver=Tensor() | Union() | Const()):
            return m.libraries.call_tensor_method(m, callee, arguments)
        case External():
            return m.libraries.call(m, callee.name, arguments)
        case Function():
            return _follow(m, callee, arguments)
        case Bound():
            result = _follow(m, callee.function, arguments.after(Argument(callee.receiver)))
            if isinstance(callee.receiver, Model):
                callee.receiver.overridden(m, callee.name)
            return result
        case Method(receiver=Sequence() | Mapping()):
            return containers.call_method(m, callee, arguments)
        case Method(receiver=Model() as model) if found := model.call_method(m, callee, arguments):
            return found
        case Method(receiver=Instance(), name="__init__"):
            return NONE
        case Instance() if found := _call_instance(m, callee, arguments):
            return found
        case Class():
            if any(getattr(base, "name", "") == "typing.NamedTuple" for base in objects.ancestry(m, callee)):
                return containers.named_tuple(objects.fields_of(callee), arguments)
            return members.instantiate(m, callee, arguments)
        case Native():
            return callee.run(m, arguments)
        case Union():
            return m.each(callee, lambda option: None if option is NONE else call(m, option, arguments))
        case Tensor(kind=Kind.PLAIN):
            return plain()
        case Tensor():
            return m.libraries.call_unknown(m, callee, arguments)
    return unknown_calls.unfollowed(m, arguments)


def _call_instance(m: Machine, instance: Instance, arguments: Arguments) -> Value | None:
    for name in ("__call__", *([] if isinstance(instance, Model) else m.libraries.CALLED_METHODS)):
        if own := attributes.known_attribute(m, instance, name):
            return call(m, own, arguments)
    return instance.call(m, arguments) if isinstance(instance, Model) else None


def _follow(m: Machine, function: Function, arguments: Arguments) -> Value:
    place = function.frame.source.path, function.node.lineno
    m.modules.functions_read.add(place)
    if function.assumed is not None:
        return enter(m, function, function.assumed, None)
    if _is_left_to_subclasses(function, arguments.value(0)):
        return unknown_calls.unfollowed(m, arguments)
    if m.trace.entry is not None and m.frame is m.trace.top:  # one costly call must not hide those after it
        m.budget = max(m.budget, _LEAST_SHARE)
    if m.frame.depth >= m.deepest_call or m.budget <= 0 or function.replaced or _activations(m, function) >= 2:
        m.trace.complete = False
        return unknown_calls.unfollowed(m, arguments)
    m.trace.called.add(place)
    values = parameters.match_parameters(m, function, arguments)
    if function.frame.source.is_stub:
        return _attributed_to_call(m, enter(m, function, values, m.site), function, arguments)
    if function.cached is None or function.binding == "cached_property":
        run = partial(repeated.once, m, function, values, partial(enter, m, function, values, m.site))
        return scripts.unless_explored(m, function, values, run) if scripts.is_from_script(m, function) else run()
    key = (function.node, function.frame, *(v.value if isinstance(v, Const) else v for v, _ in arguments.all()))
    sources = (function.frame.source, m.trace.source)
    m.repeats.reads.append((m.memoised, key, m.memoised.get(key)))
    if key not in m.memoised or any("cache_clear" in Scope.of(source, source.tree).words for source in sources):
        m.heap.store(m.memoised, key, enter(m, function, values, m.site))
    return m.memoised[key]


def _activations(m: Machine, function: Function) -> int:
    count, frame = 0, m.frame
    while True:
        count += frame.scope.node is function.node and frame.parent is function.frame
        if frame.caller is None:
            return count
        frame = frame.caller.frame


def _is_left_to_subclasses(function: Function, receiver: Value) -> bool:
    """An empty method of an object that stands for any of its class, and so for one of a subclass."""
    if function.owner is None or not isinstance(receiver, Instance) or receiver.site is not None:
        return False
    return isinstance(function.node, ast.FunctionDef) and all(map(_does_nothing, function.node.body))


def _does_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.Return(None | ast.Constant(None) | ast.Name("NotImplemented")):
            return True
    return False


def _attributed_to_call(m: Machine, result: Value, stub: Function, arguments: Arguments) -> Value:
    """The call stands for the operation whose result the stub returns, so a fix of that operation edits the call."""
    op = result.origin if isinstance(result, Tensor) and not result.writes else None
    if op is not None and op.site.frame.function is stub and op.site.frame.caller == m.site:
        written = dict(arguments.all())
        op.site = m.site
        op.operands = [operand._replace(expression=written.get(operand.tensor)) for operand in op.operands]
        op.arguments = {name: Argument(value, written.get(value)) for name, (value, _) in op.arguments.items()}
    return result


def enter(m: Machine, function: Function, values: dict[str, Value], caller: Site | None) -> Value:
    node = function.node
    frame = Frame(Scope.of(function.frame.source, node), function.frame, caller, function)
    frame.cells.update(values.items())
    if function.owner is not None and function.binding != "staticmethod" and frame.scope.parameters:
        frame.receiver = values.get(frame.scope.parameters[0])
    state = m.frame, m.statement, m.node, m.returns, m.breaks, m.continues
    recording, guard, mark = m.recording, m.guard, m.heap.mark()
    m.frame, m.breaks, m.continues = frame, None, None
    if function.recording is not None:
        m.recording = flag(Argument(function.recording)) if function.recording.value is not None else None
    # Nothing follows the entry, so its exits need no joining, which would cost time for each `return`.
    exits = m.returns = Exits(mark) if caller is not None else None
    m.trace.top = m.trace.top if caller else frame
    if not isinstance(node, ast.Lambda):
        m.statement = node
    for parameter in frame.scope.declared:
        m.mention(values[parameter.arg], parameter, stored=True)
    if isinstance(node, ast.Lambda):
        m.statement = ast.copy_location(ast.Return(node.body), node)
        result = m.evaluate(node.body)
    else:
        m.run_block(node.body)
        result = m.meet(exits) if exits is not None else NONE
    if not m.alive:  # it always raises, which is taken for a method left to subclasses
        m.alive, m.guard, result = True, guard, unknown()
    m.heap.forget(mark, frame.cells)
    m.frame, m.statement, m.node, m.returns, m.breaks, m.continues = state
    if function.recording is not None:
        m.recording = recording
    return _generated(frame) if frame.scope.generator else result


def _generated(frame: Frame) -> Value:
    """What a generator yields. It was run ahead of its consumer, so one that builds graphs gives an unknown."""
    if definitions.may_switch_gradients(frame.scope) or not frame.yielded:
        return unknown()
    if any(tensor.graph and not tensor.leaf for value in frame.yielded for _, tensor in tensors_in(value)):
        result = unknown()
        result.role = "generated"
        return result
    return Sequence("iterator", tuple(frame.yielded[:6]), False)
