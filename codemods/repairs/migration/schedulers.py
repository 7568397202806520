"""Finds the calls of a learning-rate scheduler, and moves a step that comes before the training to after it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.repairs.migration import uses
from codemods.rewrites.kinds import Carried, Move
from codemods.syntax import tree
from codemods.syntax.scopes import Scope, statements_in
from codemods.syntax.words import Words

_RATE = frozenset({"get_lr", "get_last_lr", "param_groups"})


def calls(modules: Modules, module: Scope, method: str) -> Iterator[tuple[Resolved, ast.Call]]:
    """Those with no arguments, on an object that is one of torch's schedulers wherever it is made."""
    for at, call in uses.calls(modules, module, {method}):
        if isinstance(call.func, ast.Attribute) and not call.args and not call.keywords:
            held = [one for one in uses.values(at, call.func.value) if not one or ast.unparse(one.node) != "None"]
            if held and all(map(_is_scheduler, held)):
                yield at, call


def _is_scheduler(at: Resolved | None, depth: int = 2) -> bool:
    if at is None or not isinstance(at.node, ast.Call):
        return False
    for factory in uses.definitions(at, at.node.func) if depth else ():
        returned = [s.value for s in factory.statements if isinstance(s, ast.Return) and s.value]
        made = (one for value in returned for one in uses.values(uses.moved(at, value, factory), value))
        return any(_is_scheduler(one, depth - 1) for one in made)
    return any(name.startswith("torch.optim.lr_scheduler.") and "Plateau" not in name for name in uses.names(at))


def _uses_any(at: Resolved, node: ast.AST, words: frozenset[str], depth: int = 3) -> bool:
    """It follows calls of the project's functions."""
    found = Words([node])
    if not words.isdisjoint(found.features):
        return True
    callees = (ast.parse(chain, mode="eval").body for chain in found.calls if depth)
    functions = (function for callee in callees for function in uses.definitions(at, callee))
    return any(
        _uses_any(uses.moved(at, s, f), s, words, depth - 1) for f in functions for s in getattr(f.node, "body", ())
    )


def trains(at: Resolved, statement: ast.stmt) -> bool:
    return _uses_any(at, statement, frozenset({"backward"}))


def training_after(at: Resolved) -> tuple[ast.stmt, list[ast.stmt]] | None:
    """The step's statement, or the `if` that it is under, and the rest of its block, if only that rest trains."""
    statement = at.statement
    outer = tree.parent_of(at.source, statement)
    candidates = [statement, outer] if isinstance(outer, ast.If) and statement in outer.body else [statement]
    for candidate in candidates:
        block = tree.block_of(at.source, candidate)
        position = block.index(candidate)
        if any(trains(at, earlier) for earlier in block[: position + 1]):
            return None
        if any(trains(at, later) for later in block[position + 1 :]):
            return candidate, block[position + 1 :]
    return None


def primes(at: Resolved, call: ast.Call) -> bool:
    """Whether the step is in the block that makes the scheduler, so that it runs once, before the first epoch."""
    block = tree.block_of(at.source, at.statement)
    made = uses.values(at, getattr(call.func, "value", call))
    return all(one is not None and one.source is at.source and one.statement in block for one in made)


def step_later(at: Resolved, holder: ast.stmt, rest: list[ast.stmt]) -> Move | None:
    """To after the training, and after whatever reads the rate that the training used."""
    last = [s for s in rest if trains(at, s) or _uses_any(at, s, _RATE | {"step"}, 0)][-1]
    passed, header = rest[: rest.index(last) + 1], ""
    if any(map(_leaves, passed)) or not tree.assigned(passed).isdisjoint(tree.free_names(at.statement)):
        return None
    if isinstance(holder, ast.If):
        is_simple = holder.test.lineno == holder.test.end_lineno and not Words([holder.test]).calls
        if not is_simple or not tree.assigned(passed).isdisjoint(Words([holder.test]).reads):
            return None
        if holder.body == [at.statement] and not holder.orelse:
            return Move((Carried(at.source.range_of(holder)),), at.source.range_of(last), after=True)
        header = f"if {tree.text_of(at.source, holder.test)}:"
    return Move((Carried(at.source.range_of(at.statement)),), at.source.range_of(last), after=True, header=header)


def _leaves(statement: ast.stmt) -> bool:
    """Whether the block may go on to its next pass, or return, from within this statement."""
    inner = list(statements_in([statement]))
    loops = [loop for loop in inner if isinstance(loop, tree.LOOPS)]
    jumps = [s for s in inner if isinstance(s, ast.Continue) and not any(tree.contains(loop, s) for loop in loops)]
    return bool(jumps) or any(isinstance(s, ast.Return) for s in inner)
