"""Plans the move of a computation into a loop, a closure or a property, from the tree alone."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from codemods.findings import Rewrite
from codemods.rewrites.kinds import Carried, Move, SwapHeaders
from codemods.source.recovery.opaque import OpaqueStatement
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import Scope, statements_in

Destination = ast.For | ast.AsyncFor | ast.While | ast.FunctionDef | ast.AsyncFunctionDef
_MOVABLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.For, ast.If, ast.With, ast.Pass)


class Unmovable(Exception):
    """The computation cannot be moved. The message says why."""


def destination_of(source: Source, anchor: ast.stmt, after: ast.stmt) -> Destination | None:
    """The innermost loop or nested function that holds `anchor` and begins after `after`."""
    for outer in tree.ancestors(source, anchor):
        if tree.contains(outer, after) or isinstance(outer, ast.Module):
            break
        if isinstance(outer, (*tree.LOOPS, *tree.FUNCTIONS)) and tree.start_of(outer) > tree.start_of(after):
            return outer if tree.in_block(outer.body, anchor) else None
    return None


def whole_statements(source: Source, statements: Iterable[ast.stmt], destination: ast.stmt) -> list[ast.stmt]:
    """Widens each to the statement that runs before the destination, and adds those that start what they update."""
    found: set[ast.stmt] = set()
    for statement in statements:
        line = [statement, *tree.ancestors(source, statement)]
        apart = [node for node in line if isinstance(node, ast.stmt) and not tree.contains(node, destination)]
        if not apart or tree.start_of(apart[-1]) > tree.start_of(destination):
            raise Unmovable("it is computed in another place than the loop")
        found.add(apart[-1])
    pending = list(found)
    while pending:
        statement = pending.pop()
        for name in _updated(statement):
            block = tree.block_of(source, statement)
            for earlier in reversed(block[: block.index(statement)]):
                if name in tree.assigned([earlier]) | tree.changed([earlier]):
                    pending += [] if earlier in found else [earlier]
                    found.add(earlier)
                    break
            else:
                raise Unmovable(f"it updates `{name}`, which is set elsewhere")
    return sorted(found, key=tree.start_of)


def _updated(statement: ast.stmt) -> set[str]:
    names = tree.changed([statement])
    if isinstance(statement, tree.LOOPS):  # `total = total + term` in a loop
        names |= {name for s in statements_in(statement.body) for name in tree.assigned([s]) & tree.free_names(s)}
    first_set = {name for s in getattr(statement, "body", [])[:1] for name in tree.assigned([s]) - tree.free_names(s)}
    return names - (first_set - tree.changed(getattr(statement, "body", [])[:1]))


def _check_kind(statements: list[ast.stmt]) -> None:
    for statement in statements_in(statements):
        if isinstance(statement, OpaqueStatement) or not (isinstance(statement, _MOVABLE) or tree.changed([statement])):
            raise Unmovable("it is mixed with other work")
        if any(isinstance(node, ast.NamedExpr | ast.Yield | ast.Await) for node in ast.walk(statement)):
            raise Unmovable("it is mixed with other work")


def into_loop(
    source: Source,
    statements: list[ast.stmt],
    destination: Destination,
    anchor: ast.stmt,
    once: list[ast.expr],
    *,
    repeatable: bool,
    needed_after: bool = False,
) -> tuple[Rewrite, ...]:
    """`once` are the expressions that must not run again, and `repeatable` says that an extra run changes nothing."""
    _check_kind(statements)
    scope = Scope.of(source, tree.enclosing_scope(source, destination))
    names = tree.assigned(statements) | tree.changed(statements)
    last = tree.end_of(destination)
    others = [
        s
        for s in scope.statements
        if tree.start_of(statements[0]) < tree.start_of(s) < last and not any(tree.contains(m, s) for m in statements)
    ]
    heads = [s for s in others if isinstance(s, tree.LOOPS) and tree.contains(s, destination)]
    outermost = min(heads, key=tree.start_of, default=destination)
    others += [s for s in statements_in(getattr(outermost, "body", [])) if tree.start_of(s) > last]
    flat = [s for s in others if not any(tree.contains(s, m) for m in statements)]
    rebound = tree.assigned(flat) - _loop_variables(statements)
    if clash := names & (rebound | tree.changed(flat)):
        raise Unmovable(f"`{min(clash)}` is also set elsewhere")
    if any(isinstance(head, ast.For) and tree.reads([head.iter], names) for head in heads):
        raise Unmovable("the loop runs over it")
    taken = _take_out(source, statements, once, rebound, names)
    readers = [
        node
        for node in tree.reads([scope.node], names - _loop_variables(statements))
        if not any(tree.contains(s, node) for s in statements) and not _is_shadowed(source, node, scope.node)
    ]
    inside = [node for node in readers if tree.in_block(destination.body, node)]
    if not inside:
        raise Unmovable("the loop does not read it by name")
    first_use = tree.in_block(destination.body, min(inside[0], anchor, key=tree.start_of))
    assert first_use is not None
    outside = [node for node in readers if node not in inside]
    before = [n for n in outside if tree.start_of(n) < last and _may_follow(source, n, statements[0], scope.node)]
    later = [node for node in outside if tree.start_of(node) > last]
    may_skip = not _surely_runs(destination) or any(not isinstance(h, ast.For) or not _surely_runs(h) for h in heads)
    kept_for = [*before, *(later if isinstance(destination, tree.FUNCTIONS) or (may_skip and repeatable) else [])]
    kept_for += tree.reads(once, names)
    staying = _needed_by(statements, {tree.dotted(node) or name for node in kept_for for name in names})
    carried = tuple(_carry(source, s, taken, stays=s in staying or scope.opaque) for s in statements)
    rewrites = [Move(carried, source.range_of(first_use))]
    if needed_after:
        if any(taken.values()):
            raise Unmovable("it is backpropagated again after the loop")
        copies = tuple(Carried(source.range_of(statement), stays=True) for statement in statements)
        rewrites.append(Move(copies, source.range_of(destination), after=True))
    return tuple(rewrites)


def _loop_variables(statements: list[ast.stmt]) -> set[str]:
    loops = (s for s in statements_in(statements) if isinstance(s, ast.For))
    return {node.id for loop in loops for node in ast.walk(loop.target) if isinstance(node, ast.Name)}


def _is_shadowed(source: Source, node: ast.AST, scope: ast.AST) -> bool:
    if isinstance(node, OpaqueStatement):
        return False
    inner = tree.enclosing_scope(source, node)
    own = Scope.of(source, inner)
    name = (tree.dotted(node) or "").partition(".")[0]
    return inner is not scope and (name in own.parameters or name in own.bindings)


def _may_follow(source: Source, node: ast.AST, first: ast.stmt, scope: ast.AST) -> bool:
    return tree.start_of(node) > tree.start_of(first) or tree.enclosing_scope(source, node) is not scope


def _surely_runs(loop: ast.stmt) -> bool:
    match loop:
        case ast.For(iter=ast.Call(ast.Name("range"), [ast.Constant(int(count))])):
            return count > 0
    return False


def _needed_by(statements: list[ast.stmt], names: set[str]) -> set[ast.stmt]:
    needed = set()
    for statement in reversed(statements):
        if names & (tree.assigned([statement]) | tree.changed([statement])):
            needed.add(statement)
            names = names | {tree.dotted(node) or "" for node in ast.walk(statement)}
    return needed


Taken = dict[ast.stmt, list[tuple[ast.expr, str]]]


def _take_out(
    source: Source,
    statements: list[ast.stmt],
    once: list[ast.expr],
    rebound: set[str],
    names: set[str],
    prefix: str = "",
) -> Taken:
    """Names the parts that stay behind: `once`, and each input whose name will hold something else by then."""
    taken: Taken = {}
    used: list[str] = []
    defined: set[str] = set()
    for statement in statements:
        parts = [part for part in dict.fromkeys(once) if tree.contains(statement, part)]
        parts = [part for part in parts if not any(o is not part and tree.contains(o, part) for o in parts)]
        if not all(tree.runs_once(source, part) for part in parts):
            raise Unmovable("a part that must run only once cannot be taken out of it")
        own = _loop_variables([statement]) | (tree.assigned([statement]) if hasattr(statement, "body") else set())
        stale = (rebound | names) - defined - own - (tree.changed([statement]))
        inputs = [
            node
            for node in tree.reads([statement], stale)
            if isinstance(node, ast.expr)
            and not any(tree.contains(part, node) for part in parts)
            and (tree.dotted(node) or "").partition(".")[0] in tree.free_names(statement)
        ]
        stem = min(tree.assigned([statement]), default="value").rpartition(".")[2]
        labels: dict[object, str] = {}
        for node in (*parts, *inputs):
            key = tree.dotted(node) or node
            if key not in labels:
                wanted = f"{key.rpartition('.')[2]}_fixed" if isinstance(key, str) else f"{stem}_input"
                labels[key] = tree.unused_name(source, wanted, used)
                used.append(labels[key])
            taken.setdefault(statement, []).append((node, prefix + labels[key]))
        defined |= tree.assigned([statement])
    return taken


def _carry(source: Source, statement: ast.stmt, taken: Taken, *, stays: bool) -> Carried:
    parts = tuple((source.range_of(node), name) for node, name in taken.get(statement, ()))
    return Carried(source.range_of(statement), stays, parts)


def into_property(source: Source, statements: list[ast.stmt], once: list[ast.expr]) -> tuple[Rewrite, ...]:
    """The last statement sets an attribute in a method. It becomes a property, computed on each read."""
    _check_kind(statements)
    last = statements[-1]
    constructor, cls, *_ = (*tree.ancestors(source, last), None)
    match last, constructor, cls:
        case ast.Assign([ast.Attribute(ast.Name(receiver), attribute)]), ast.FunctionDef(), ast.ClassDef():
            pass
        case _:
            raise Unmovable("it is not a plain assignment in a method")
    assert isinstance(constructor, ast.FunctionDef)
    stores = [
        node
        for node in ast.walk(source.tree)
        if isinstance(node, ast.Attribute) and node.attr == attribute and not isinstance(node.ctx, ast.Load)
    ]
    if len(stores) > 1 or any(statement not in constructor.body for statement in statements):
        raise Unmovable(f"`{attribute}` is also set elsewhere")
    scope = Scope.of(source, constructor)
    own = tree.assigned(statements[:-1])
    local = {*scope.parameters, *scope.bindings} - {receiver} - own
    taken = _take_out(source, statements, once, local, own, f"{receiver}.")
    others = [statement for statement in constructor.body if statement not in statements]
    parts = [part for found in taken.values() for part, _ in found]
    staying = _needed_by(statements[:-1], {tree.dotted(node) or "" for node in tree.reads([*others, *parts], own)})
    carried = tuple(_carry(source, statement, taken, stays=statement in staying) for statement in statements)
    header = f"\n@property\ndef {attribute}({receiver}):"
    return (Move(carried, source.range_of(constructor), after=True, header=header, returned=True),)


def context_into_loop(source: Source, anchor: ast.stmt) -> Rewrite | None:
    """For a `with` that only holds a loop, and whose manager caches what the loop computes."""
    for outer in tree.ancestors(source, anchor):
        match outer:
            case ast.With([ast.withitem(optional_vars=None)], [ast.For(orelse=[]) | ast.While(orelse=[])]):
                return SwapHeaders(source.range_of(outer))
    return None
