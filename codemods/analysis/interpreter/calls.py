"""Calls. The project's own functions are followed, up to a depth and a budget."""

from __future__ import annotations

import ast

from codemods.analysis.facts.trace import Frame, Optimizer, Site
from codemods.analysis.facts.values import (
    NONE,
    Argument,
    Arguments,
    Bound,
    Class,
    Const,
    Either,
    External,
    Function,
    Instance,
    Items,
    Kind,
    Mapping,
    Method,
    Native,
    Sequence,
    Tensor,
    Value,
    options,
    plain,
    tensors_in,
    unknown,
)
from codemods.analysis.interpreter import attributes, containers, expressions, names, objects, statements
from codemods.analysis.libraries.torch import functions, methods, nn, optim, unknown_modules
from codemods.analysis.machine import Exits, Machine
from codemods.analysis.tensors import apply
from codemods.syntax.scopes import parameters_of


def evaluate_call(m: Machine, node: ast.Call) -> Value:
    if isinstance(node.func, ast.Attribute):
        receiver = expressions.evaluate(m, node.func.value)
        if all(isinstance(option, Tensor) or option is NONE for _, option in options(receiver)):
            callee: Value = Method(receiver, node.func.attr, node.func.value)
        else:
            m.node = node.func
            callee = attributes.read(m, receiver, node.func.attr, node.func.value)
    else:
        callee = expressions.evaluate(m, node.func)
    arguments = _arguments(m, node)
    m.node = node
    m.trace.visited.add(node)
    return call(m, callee, arguments)


def _arguments(m: Machine, node: ast.Call) -> Arguments:
    arguments = Arguments()
    for expression in node.args:
        if not isinstance(expression, ast.Starred):
            arguments.positional.append(Argument(expressions.evaluate(m, expression), expression))
            continue
        items = containers.contents(m, expressions.evaluate(m, expression.value))
        arguments.positional += map(Argument, items.values)
        arguments.open |= not items.exact
    for keyword in node.keywords:
        value = expressions.evaluate(m, keyword.value)
        if keyword.arg is not None:
            arguments.keywords[keyword.arg] = Argument(value, keyword.value)
        elif isinstance(value, Mapping) and not value.open:
            arguments.keywords.update({str(name): Argument(item) for name, item in value.cells.items()})
        else:
            arguments.open = True
    return arguments


def call(m: Machine, callee: Value, arguments: Arguments) -> Value:
    match callee:
        case Method(receiver=Tensor() | Either() | Const()):
            return methods.call(m, callee, arguments)
        case External():
            return functions.call(m, callee.name, arguments)
        case Function():
            return _follow(m, callee, arguments)
        case Bound(Instance(optimizer=Optimizer()) as own, Function(ast.FunctionDef("step"))):
            result = _follow(m, callee.function, arguments.after(Argument(own)))
            optim.call_method(m, own, "step", None, Arguments())
            return result
        case Bound():
            return _follow(m, callee.function, arguments.after(Argument(callee.receiver)))
        case Method(receiver=Sequence() | Mapping()):
            return containers.call_method(m, callee, arguments)
        case Method(receiver=Instance() as instance):
            return nn.call_method(m, instance, callee, arguments)
        case Instance():
            return nn.call_instance(m, callee, arguments)
        case Class():
            if any(getattr(base, "name", "") == "typing.NamedTuple" for base in objects.ancestry(m, callee)):
                return containers.named_tuple(objects.fields_of(callee), arguments)
            return objects.instantiate(m, callee, arguments)
        case Native():
            return callee.run(m, arguments)
        case Either():
            return m.each(callee, lambda option: None if option is NONE else call(m, option, arguments))
        case Tensor(kind=Kind.PLAIN):
            return plain()
        case Tensor():
            return unknown_modules.call_unknown(m, callee, arguments)
    return unfollowed(m, arguments)


def unfollowed(m: Machine, arguments: Arguments, receiver: Value | None = None) -> Tensor:
    """A call into code that is not read, which may keep or change whatever it is given."""
    given = [*([Argument(receiver)] if receiver else []), *arguments.all()]
    for value, _ in given:
        if isinstance(value, Sequence) and value.kind == "list":
            m.heap.store(value.cells, "items", Items(value.items.values, False))
        elif isinstance(value, Mapping):
            value.open = True
        elif isinstance(value, Instance | Function | Bound):
            m.trace.handed_over.append(value)
    return apply.opaque(m, given)


def _follow(m: Machine, function: Function, arguments: Arguments) -> Value:
    repeats = sum(site.frame.scope.node is function.node for site in m.site.stack())
    if m.frame.depth >= m.deepest_call or m.budget <= 0 or repeats >= 2 or function.replaced:
        m.trace.complete = False
        return unfollowed(m, arguments)
    m.trace.called.add((function.frame.source.path, function.node.lineno))
    if function.cached is None:
        return enter(m, function, match_parameters(m, function, arguments), m.site)
    key = (function.node, *(value.value if isinstance(value, Const) else value for value, _ in arguments.all()))
    if key not in m.memoised or "cache_clear" in function.frame.source.text + m.trace.source.text:
        m.heap.store(m.memoised, key, enter(m, function, match_parameters(m, function, arguments), m.site))
    return m.memoised[key]


def match_parameters(m: Machine, function: Function, arguments: Arguments) -> dict[str, Value]:
    declared = function.node.args
    ordered = [parameter.arg for parameter in (*declared.posonlyargs, *declared.args)]
    known = {*ordered, *(parameter.arg for parameter in declared.kwonlyargs)}
    values = {name: value for name, (value, _) in arguments.bind(tuple(ordered)).items() if name in known}
    defaults = dict(zip(reversed(ordered), reversed(declared.defaults), strict=False))
    defaults |= {
        p.arg: default for p, default in zip(declared.kwonlyargs, declared.kw_defaults, strict=True) if default
    }
    for name in known - values.keys():
        default = defaults.get(name)
        if default is None or arguments.open:
            values[name] = unknown()
        elif isinstance(default, ast.Constant):
            values[name] = expressions.constant(default.value)
        else:
            with names.out_of_turn(m, function.frame, m.statement):
                values[name] = names.settled(expressions.evaluate(m, default))
    if declared.vararg:
        extra = tuple(value for value, _ in arguments.positional[len(ordered) :])
        values[declared.vararg.arg] = Sequence("tuple", extra, not arguments.open)
    if declared.kwarg:
        rest = {name: value for name, (value, _) in arguments.keywords.items() if name not in known}
        values[declared.kwarg.arg] = Mapping(dict(rest.items()), arguments.open)
    return values


def enter(m: Machine, function: Function, values: dict[str, Value], caller: Site | None) -> Value:
    node = function.node
    frame = Frame(m.scopes.of(function.frame.source, node), function.frame, caller, function)
    frame.cells.update(values.items())
    if function.owner is not None and function.binding != "staticmethod" and frame.scope.parameters:
        frame.receiver = values.get(frame.scope.parameters[0])
    state = m.frame, m.statement, m.node, m.returns, m.breaks, m.continues
    recording, guard, mark = m.recording, m.guard, m.heap.mark()
    m.frame, m.breaks, m.continues = frame, None, None
    if function.recording is not None:
        m.recording = function.recording
    # Nothing follows the entry, so its exits need no joining, which would cost time for each `return`.
    exits = m.returns = Exits(mark) if caller is not None else None
    if not isinstance(node, ast.Lambda):
        m.statement = node
    for parameter in parameters_of(node):
        m.mention(values[parameter.arg], parameter, stored=True)
    if isinstance(node, ast.Lambda):
        m.statement = ast.copy_location(ast.Return(node.body), node)
        result = expressions.evaluate(m, node.body)
    else:
        statements.run_block(m, node.body)
        result = m.meet(exits) if exits is not None else NONE
    if not m.alive:  # it always raises, which is taken for a method left to subclasses
        m.alive, m.guard, result = True, guard, unknown()
    m.heap.forget(mark, frame.cells)
    m.frame, m.statement, m.node, m.returns, m.breaks, m.continues = state
    if function.recording is not None:
        m.recording = recording
    return _generated(frame) if frame.scope.generator else result


def _generated(frame: Frame) -> Value:
    """A generator was run ahead of its consumer, so the order of its graphs is not to be trusted."""
    if objects.changes_recording(frame.scope.text) or not frame.yielded:
        return unknown()
    if any(tensor.graph and not tensor.leaf for value in frame.yielded for _, tensor in tensors_in(value)):
        return unknown()
    return Sequence("iterator", tuple(frame.yielded[:6]), False)
