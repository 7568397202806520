"""Looks names up: in frames, through imports, and on demand in scopes that were not run."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager

from codemods.analysis.facts.guards import ALWAYS
from codemods.analysis.facts.heap import join
from codemods.analysis.facts.program import Frame, Module, Registry
from codemods.analysis.facts.values import Const, External, Kind, Mapping, Sequence, Tensor, Value, options, unknown
from codemods.analysis.interpreter import definitions
from codemods.analysis.machine import Machine
from codemods.analysis.modules import CUSTOMARY, stub_defining
from codemods.syntax.scopes import Scope, alias_for

_BUILTINS = frozenset(dir(builtins))
_MOST_STAR_IMPORTS = 16  # files searched for one name


def module_frame(m: Machine, path: str, stub: Scope | None = None) -> Frame | None:
    if path not in m.module_frames and (scope := stub or m.modules.scope(path)):
        m.module_frames[path] = Frame(scope, None, None, None)
        m.module_frames[path].lazy = True
    return m.module_frames.get(path)


def library_member(m: Machine, dotted: str) -> Value:
    stub = stub_defining(dotted)
    frame = stub and module_frame(m, stub.source.path, stub)
    return look_up(m, dotted.rpartition(".")[2], frame) if frame else m.libraries.member(dotted)


def look_up(m: Machine, name: str, start: Frame) -> Value:
    frame = start.redirected.get(name, start)
    while True:
        found = frame.cells.get(name)
        if found is not None:
            if not isinstance(found, External):
                m.repeats.reads.append((frame.cells, name, found))
            return found
        if frame.parent is None:
            break
        if frame.scope.binds(name):
            return on_demand(m, frame, name) or unknown()
        frame = frame.parent
    found = global_name(m, frame, name)
    if found is not None:
        return found
    if name == "__name__":
        return Const("__main__") if not frame.lazy else Const("")
    if name in _BUILTINS:
        return frame.cells.setdefault(name, External(f"builtins.{name}"))
    return frame.cells.setdefault(name, External(CUSTOMARY[name]) if name in CUSTOMARY else unknown())


def global_name(m: Machine, frame: Frame, name: str, seen: set[str] | None = None) -> Value | None:
    found = frame.cells.get(name) or on_demand(m, frame, name)
    if found is not None:
        m.repeats.reads.append((frame.cells, name, found))
        return found
    seen = {frame.source.path} if seen is None else seen
    for statement in reversed(frame.scope.bindings.get("*", ())):
        assert isinstance(statement, ast.ImportFrom)
        origin = m.modules.find(frame.source, statement.module, statement.level)
        dotted = f"{origin.name}.{name}" if isinstance(origin, External) else ""
        if dotted and (m.libraries.knows(dotted) or stub_defining(dotted)):
            return library_member(m, dotted)
        if isinstance(origin, Module) and origin.path not in seen and len(seen) < _MOST_STAR_IMPORTS:
            seen.add(origin.path)
            other = module_frame(m, origin.path)
            if other is not None and (found := global_name(m, other, name, seen)):
                return found
    return None


def on_demand(m: Machine, frame: Frame, name: str) -> Value | None:
    """A name's value from its bindings alone. Whatever other statements could have changed is left unknown."""
    statements = frame.scope.bindings.get(name)
    if not statements:
        return frame.cells.setdefault(name, unknown()) if name in frame.scope.parameters else None
    frame.cells[name] = unknown()  # also ends a cycle
    imports: list[ast.stmt] = [found for found in statements if isinstance(found, ast.Import | ast.ImportFrom)]
    last = statements[-1]
    if isinstance(last, ast.FunctionDef | ast.ClassDef) or isinstance(getattr(last, "value", None), ast.Lambda):
        statements = imports[:1] if imports and last not in getattr(frame.scope.node, "body", ()) else [last]
    elif imports:  # of two that both run the later holds, and of two that `try` chooses between the first
        statements = [one for one in imports if one in getattr(frame.scope.node, "body", ())][-1:] or imports[:1]
    elif not frame.lazy or len(statements) > 3 or name in frame.scope.parameters:
        return frame.cells[name]
    if frame.parent is None and name in frame.scope.reassigned_globals:
        return frame.cells[name]
    frame.cells[name] = alternatives(m, [_bound_value(m, frame, statement, name) for statement in statements])
    return frame.cells[name]


def alternatives(m: Machine, values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    taken, arms = ALWAYS, []
    for value in values:
        yes, no = m.condition()
        arms.append((taken | yes, value))
        taken |= no
    return join(arms)


@contextmanager
def evaluate_at_definition(m: Machine, frame: Frame, statement: ast.stmt) -> Iterator[None]:
    """Evaluates something as if it had run earlier, outside every branch and loop."""
    state = m.frame, m.statement, m.node, m.guard, m.iterations, m.recording, m.sampling, m.unsure_weights, m.heap
    m.frame, m.statement, m.node, m.guard, m.iterations = frame, statement, statement, ALWAYS, ()
    m.recording, m.sampling, m.heap = True, 0, type(m.heap)()
    m.unsure_weights |= frame.parent is None
    alive, lazily, m.lazily = m.alive, m.lazily, True
    try:
        yield
    finally:
        m.frame, m.statement, m.node, m.guard, m.iterations, m.recording, m.sampling, m.unsure_weights, m.heap = state
        m.alive, m.lazily = alive, lazily


def _bound_value(m: Machine, frame: Frame, statement: ast.stmt, name: str) -> Value:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return imported(m, frame, statement, alias_for(statement, name))
    with evaluate_at_definition(m, frame, statement):
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                return definitions.define(m, statement)
            case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, ast.expr() as value):
                if isinstance(value, ast.Dict) and not value.keys and frame.parent is None:
                    return Registry(frame, name)  # or a cache, in which what this run stores is found again
                if isinstance(value, ast.Dict) and _lists_parts(value):
                    table = m.evaluate(value)
                    return Mapping(table.cells, True) if isinstance(table, Mapping) else unknown()
                if isinstance(value, ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp):
                    return unknown()
                found = settled(m.evaluate(value))
                return _widened(found) if frame.parent is None else found
    return unknown()


def _lists_parts(table: ast.Dict) -> bool:
    """Whether it may be a short table of classes or functions. Reading a long one would import too many files."""
    return len(table.values) <= 16 and all(
        isinstance(one, ast.Name | ast.Attribute | ast.Lambda) for one in table.values
    )


def settled(value: Value) -> Value:
    """The value, unless it is a container that statements which were not run may have filled."""
    mutable = isinstance(value, Mapping) or (isinstance(value, Sequence) and value.kind != "tuple")
    return unknown() if mutable else value


def _widened(value: Value) -> Value:
    found = [option for _, option in options(value) if isinstance(option, Tensor)]
    if not any(tensor.kind in (Kind.TENSOR, Kind.UNKNOWN) for tensor in found):
        return value
    result = unknown()
    result.kind = Kind.TENSOR if value is found[0] and found[0].is_tensor else Kind.UNKNOWN
    return result


def imported(m: Machine, frame: Frame, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> Value:
    if isinstance(statement, ast.Import):
        return m.modules.find(frame.source, alias.name if alias.asname else alias.name.partition(".")[0])
    origin = m.modules.find(frame.source, statement.module, statement.level)
    if isinstance(origin, Module) and origin.path != frame.source.path:
        return module_member(m, origin, alias.name)
    dotted = ".".join(filter(None, (statement.module, alias.name)))
    found = m.modules.find(frame.source, dotted, statement.level)
    return library_member(m, found.name) if isinstance(found, External) else found


def module_member(m: Machine, module: Module, name: str) -> Value:
    frame = module_frame(m, module.path)
    found = global_name(m, frame, name) if frame else None
    if found is None and module.path.endswith("__init__.py"):
        path = m.modules.project.resolve(module.path, name, 1)
        found = Module(path) if path else None
    return found or unknown()
