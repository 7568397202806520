"""Runs statements."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.guards import ALWAYS, Guard
from codemods.analysis.facts.heap import MOST_OPTIONS
from codemods.analysis.facts.program import Function, Instance, members_of
from codemods.analysis.facts.values import (
    NONE,
    Const,
    External,
    Kind,
    LoopInvariant,
    Mapping,
    Sequence,
    Slice,
    Tensor,
    Value,
    options,
    tensors_in,
    unknown,
)
from codemods.analysis.interpreter import (
    attributes,
    containers,
    definitions,
    expressions,
    first_bindings,
    loops,
    names,
    operators,
)
from codemods.analysis.machine import Machine, Model
from codemods.analysis.tensors import apply, recorder
from codemods.source.recovery.opaque import OpaqueStatement
from codemods.syntax import tree
from codemods.syntax.scopes import Definition, Scope, names_bound_by

_LEAVING = (ast.Raise, ast.Break, ast.Continue)


def run_block(m: Machine, block: list[ast.stmt]) -> None:
    receiver = m.frame.receiver
    passes_over = receiver.passes_over if isinstance(receiver, Instance) else None
    for statement in block:
        if not m.alive:
            return
        if passes_over is not None and passes_over(statement):
            continue
        m.statement = m.node = statement
        handler = _HANDLERS.get(type(statement))
        if handler is not None:
            handler(m, statement)


def set_name(m: Machine, name: str, value: Value | None) -> None:
    cells = m.frame.redirected.get(name, m.frame).cells
    old = cells.get(name)
    if isinstance(old, Sequence) and isinstance(value, Sequence) and not value.items.values:
        containers.note_emptying(m, old)
    m.heap.store(cells, name, value)


def assign(m: Machine, target: ast.expr, given: Argument) -> None:
    value = given.value
    match target:
        case ast.Name():
            set_name(m, target.id, value)
            m.mention(value, target, stored=True)
        case ast.Attribute():
            holder = m.evaluate(target.value)
            m.node = target
            old = holder.cells.get(target.attr) if isinstance(holder, Instance) else None
            if isinstance(old, Sequence) and isinstance(value, Sequence) and not value.items.values:
                containers.note_emptying(m, old)
            attributes.store(m, holder, target.attr, value)
            m.mention(value, target, stored=True, container=holder)
        case ast.Subscript():
            holder, index = m.evaluate(target.value), expressions.argument(m, target.slice)
            m.node = target
            containers.store_item(m, holder, target.value, index, given)
            if not isinstance(holder, Tensor):
                m.mention(value, target, stored=True, container=holder)
        case ast.Tuple() | ast.List():
            _assign_each(m, target.elts, given)


def _assign_each(m: Machine, targets: list[ast.expr], given: Argument) -> None:
    star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    if star is None:
        written = given.expression.elts if isinstance(given.expression, ast.Tuple | ast.List) else []
        parts = written if len(written) == len(targets) and ast.Starred not in map(type, written) else None
        for at, value in enumerate(containers.unpack(m, given, len(targets))):
            assign(m, targets[at], Argument(value, parts[at] if parts else None))
        return
    items = containers.contents(m, given.value, given.expression)
    after = len(targets) - star - 1
    for at, target in enumerate(targets):
        if isinstance(target, ast.Starred):
            rest = items.values[star : len(items.values) - after]
            assign(m, target.value, Argument(Sequence("list", rest, items.exact)))
        else:
            position = Const(at if at < star else at - len(targets))
            assign(m, target, Argument(containers.read_item(m, given.value, given.expression, Argument(position))))


def _assignment(m: Machine, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is not None:
        given = expressions.argument(m, node.value)
        if isinstance(given.value, LoopInvariant):  # once it is stored, a loop can add to it
            given = Argument(Const(given.value.value), node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(m, target, given)


def _augmented(m: Machine, node: ast.AugAssign) -> None:
    target, name = node.target, operators.NAMES[type(node.op)]
    holder = index = None
    if isinstance(target, ast.Subscript):
        holder, index = m.evaluate(target.value), expressions.argument(m, target.slice)
        m.node = target
        old = containers.read_item(m, holder, target.value, index)
    else:
        old = m.evaluate(target)
    right = expressions.argument(m, node.value)
    m.node = node

    def update(one: Value) -> Value:
        if isinstance(listed := members_of(one), Sequence) and listed.kind == "list" and name == "add":
            containers.extend(m, listed, containers.contents(m, right.value))
            return one
        if isinstance(one, Tensor) and one.kind is Kind.ARRAY:
            return one
        if isinstance(one, Tensor) and one.kind is not Kind.PLAIN and name != "matmul":
            if one.is_tensor or one.parent is not None or one.graph or one.role in ("gradient", "saved"):
                return apply.run(m, name, Arguments([Argument(one, target), right]), in_place=True, proves=False)
            one.owner.escaped = True  # it may be a number, or a tensor that is written
        return operators.binary(m, name, Argument(one, target), right)

    new = m.each(old, update)
    if isinstance(target, ast.Subscript) and holder is not None and index is not None:
        is_view = isinstance(new, Tensor) and new.parent is not None and isinstance(holder, Tensor)
        if not is_view:
            m.node = node
            containers.store_item(m, holder, target.value, index, Argument(new))
    elif new is not old:
        assign(m, target, Argument(new))


def _return(m: Machine, node: ast.Return) -> None:
    value = NONE if node.value is None else m.evaluate(node.value)
    if m.returns is None:
        m.trace.returned.append((m.guard, value))
    m.leave(m.returns, value)


def _new_in(known: int, guard: Guard) -> Guard:
    """The part of a guard that concerns conditions after the first `known`."""
    return guard >> 2 * (known + 1) << 2 * (known + 1)


def _if(m: Machine, node: ast.If) -> None:
    known = len(m.trace.conditions)
    yes, no = expressions.test(m, node.test)
    if first_bindings.must_hold(m, node, (yes, no)):
        m.trace.exits |= _new_in(known, (yes or 0) | (no or 0))
        yes, no = yes or ALWAYS, None
    m.note_branches((yes, no))
    if yes and no and any(isinstance(arm[-1], _LEAVING) for arm in (node.body, node.orelse) if arm):
        m.trace.exits |= _new_in(known, yes | no)
    m.frame.skipped += node.body if yes is None else node.orelse if no is None else []
    lazily = m.lazily
    m.lazily |= None not in (yes, no) and m.frame.scope.asked(_choices_in, node) > MOST_OPTIONS
    m.fork([(yes, lambda: run_block(m, node.body)), (no, lambda: run_block(m, node.orelse))])
    m.statement, m.lazily = node, lazily


def _choices_in(_: Scope, chain: ast.If) -> int:
    """How many of its arms make a value for one variable. Of too many none is kept, so they need not be built."""
    made: list[str | None] = []
    arms: list[ast.stmt] = [chain]
    while len(arms) == 1 and isinstance(arm := arms[0], ast.If):
        match arm.body[-1]:
            case ast.Return(ast.Call()):
                made.append("")
            case ast.Assign([target], ast.Call()):
                made.append(tree.dotted(target))
        arms = arm.orelse
    return max(map(made.count, made), default=0)


def _assert(m: Machine, node: ast.Assert) -> None:
    yes, _ = expressions.test(m, node.test)
    if yes is None and isinstance(node.test, ast.Constant):
        m.alive = False


def _for(m: Machine, node: ast.For | ast.AsyncFor) -> None:
    source = expressions.argument(m, node.iter)
    m.node = node

    def body(element: Value) -> None:
        assign(m, node.target, Argument(element))
        run_block(m, node.body)

    loops.over(m, source, body)
    run_block(m, node.orelse)


def _while(m: Machine, node: ast.While) -> None:
    def one_pass(position: int) -> None:
        m.statement = node
        known = len(m.trace.conditions)
        yes, no = expressions.test(m, node.test)
        m.trace.exits |= _new_in(known, (yes or 0) | (no or 0))
        if position == 0 and yes is not None:
            no = None
        m.fork([(yes, lambda: run_block(m, node.body)), (no, lambda: m.leave(m.breaks))])

    loops.repeat(m, one_pass, 2, sampled=True, certain=isinstance(node.test, ast.Constant), endless=True)
    run_block(m, node.orelse)


def _with(m: Machine, node: ast.With | ast.AsyncWith) -> None:
    before, changed = m.recording, False
    for item in node.items:
        manager = m.evaluate(item.context_expr)
        modes = {_recording_inside(m, option, before) for _, option in options(manager)}
        if modes != {before} or m.recording != before:
            m.recording, changed = modes.pop() if len(modes) == 1 else None, True
        if item.optional_vars is not None:
            assign(m, item.optional_vars, Argument(manager if isinstance(manager, Tensor) else unknown()))
    run_block(m, node.body)
    if changed:
        m.recording = before


def _recording_inside(m: Machine, manager: Value, before: bool | None) -> bool | None:
    if isinstance(manager, Instance) and manager.cls is not None:
        return None if definitions.may_switch_gradients(manager.cls.scope) else m.recording
    if isinstance(manager, Model):
        return manager.recording_inside(m)
    handed_in = isinstance(manager, Tensor) and manager.kind is Kind.UNKNOWN and manager.origin is None
    return None if handed_in and before else m.recording


def _try(m: Machine, node: ast.Try | ast.TryStar) -> None:
    def attempt() -> None:
        run_block(m, node.body)
        run_block(m, node.orelse)

    def handle(handler: ast.ExceptHandler) -> Callable[[], None]:
        def run() -> None:
            if handler.name:
                set_name(m, handler.name, unknown())
            run_block(m, handler.body)

        return run

    if all(isinstance(statement, ast.Import | ast.ImportFrom) for statement in node.body):
        attempt()
    else:
        _one_of(m, [attempt, *map(handle, node.handlers)])
    alive, m.alive = m.alive, True
    run_block(m, node.finalbody)
    m.alive &= alive


def _one_of(m: Machine, actions: list[Callable[[], None]]) -> None:
    arms, taken = [], 0
    for action in actions[:-1]:
        yes, no = m.condition()
        arms.append((taken | yes, action))
        taken |= no
    m.fork([*arms, (taken, actions[-1])])


def _match(m: Machine, node: ast.Match) -> None:
    recorder.opaque(m, [expressions.argument(m, node.subject)])

    def case(arm: ast.match_case) -> Callable[[], None]:
        def run() -> None:
            for part in ast.walk(arm.pattern):
                if name := getattr(part, "name", None) or getattr(part, "rest", None):
                    set_name(m, name, unknown())
            run_block(m, arm.body)

        return run

    last = node.cases[-1]
    covers_all = isinstance(last.pattern, ast.MatchAs) and last.pattern.pattern is None and last.guard is None
    _one_of(m, [*map(case, node.cases), *([] if covers_all else [lambda: None])])


def _import(m: Machine, node: ast.Import | ast.ImportFrom) -> None:
    """An import is resolved when its name is first used, which spares reading files that do not matter."""
    for name, alias in zip(names_bound_by(node), node.names, strict=True):
        if len(m.frame.scope.bindings.get(name, ())) > 1 and name != "*":
            set_name(m, name, names.imported(m, m.frame, node, alias))


def _define(m: Machine, node: Definition | ast.ClassDef) -> None:
    set_name(m, node.name, definitions.define(m, node))


def _redirect(m: Machine, node: ast.Global | ast.Nonlocal) -> None:
    for name in node.names:
        frame = m.frame.parent
        while frame is not None and frame.parent is not None:
            if isinstance(node, ast.Nonlocal) and (name in frame.cells or name in frame.scope.bindings):
                break
            frame = frame.parent
        if frame is not None:
            m.frame.redirected[name] = frame


def _delete(m: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            set_name(m, target.id, unknown())
        elif isinstance(target, ast.Attribute):
            attributes.store(m, m.evaluate(target.value), target.attr, unknown())
        elif isinstance(target, ast.Subscript):
            holder, index = m.evaluate(target.value), m.evaluate(target.slice)
            if isinstance(holder, Sequence):
                (containers.empty if isinstance(index, Slice) and index.whole else containers.forget)(m, holder)
            elif isinstance(holder, Mapping) and isinstance(index, Const):
                m.heap.store(holder.cells, index.value, None)


def _opaque(m: Machine, node: OpaqueStatement) -> None:
    for name in sorted(node.names):
        value = m.frame.cells.get(name)
        if node.only_reads:
            m.mention(value or NONE, node)
        elif not isinstance(value, External | Function) and (value is not None or name in m.frame.scope.bindings):
            for _, tensor in tensors_in(value or NONE):
                tensor.owner.escaped = True
            if not any(isinstance(s, ast.Import | ast.ImportFrom) for s in m.frame.scope.bindings.get(name, ())):
                set_name(m, name, unknown())
    m.trace.complete &= node.only_reads


def _stop(m: Machine, _: ast.stmt) -> None:
    m.alive = False


_HANDLERS: dict[type[ast.stmt], Callable[[Machine, Any], object]] = {
    ast.Expr: lambda m, node: m.evaluate(node.value),
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.If: _if,
    ast.While: _while,
    ast.Assert: _assert,
    ast.Match: _match,
    ast.Delete: _delete,
    ast.Raise: _stop,
    ast.Break: lambda m, _: m.leave(m.breaks),
    ast.Continue: lambda m, _: m.leave(m.continues),
    OpaqueStatement: _opaque,
    **dict.fromkeys((ast.Assign, ast.AnnAssign), _assignment),
    **dict.fromkeys((ast.For, ast.AsyncFor), _for),
    **dict.fromkeys((ast.With, ast.AsyncWith), _with),
    **dict.fromkeys((ast.Try, ast.TryStar), _try),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _import),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _redirect),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), _define),
}
