"""Tests in a loop whose outcome follows from a variable that has no value until they bind it.

The other outcome would end the loop's first pass with a NameError. In a later pass it would seem to keep the old value.
"""

from __future__ import annotations

import ast

from codemods.analysis.machine import Machine, Split
from codemods.syntax import tree
from codemods.syntax.scopes import Scope


def must_hold(m: Machine, branch: ast.If, split: Split) -> bool:
    yes, no = split
    if not m.iterations or no is None:
        return False
    return _starts_loop(m, branch) or (yes is not None and m.frame.scope.asked(_ends_full_chain, branch))


def _first_bound(scope: Scope, part: ast.If, block: list[ast.stmt]) -> set[str]:
    """The variables that the block assigns, and that nothing before this statement does."""
    outer = {name for one in scope.statements if isinstance(one, ast.Global | ast.Nonlocal) for name in one.names}
    names = (name for name in tree.assigned(block) if name not in scope.parameters and name not in outer)
    return {name for name in names if any(tree.contains(part, first) for first in scope.bindings.get(name, ())[:1])}


def _ends_full_chain(scope: Scope, branch: ast.If) -> bool:
    """Whether it is the last `elif` of a chain with no `else`, each arm of which gives one new variable its value."""
    if branch.orelse:
        return False
    chain = [branch]
    while isinstance(outer := tree.parent_of(scope.source, chain[-1]), ast.If) and outer.orelse == [chain[-1]]:
        chain.append(outer)
    if len(chain) == 1:
        return False
    common = _first_bound(scope, chain[-1], branch.body).intersection(*(tree.assigned(arm.body) for arm in chain))
    return bool(common) and _is_read_in_block(scope, chain[-1], common)


def _is_read_in_block(scope: Scope, statement: ast.stmt, names: set[str]) -> bool:
    """Whether a later statement reads one of them under no test of its own."""
    block = tree.block_of(scope.source, statement)
    later = (one for one in block[block.index(statement) + 1 :] if not hasattr(one, "body"))
    return bool(tree.reads(later, names))


def _starts_loop(m: Machine, branch: ast.If) -> bool:
    """Whether it asks, in a loop's first pass, if that is the first pass: `if t == start` or `if t < warm_up`."""
    loop, position = m.iterations[-1]
    match branch.test, loop.site.node:
        case ast.Compare(ast.Name(name), [ast.Eq() | ast.Lt() | ast.LtE()]), ast.For(target, _, body) if not position:
            if loop.site.frame is not m.frame or branch not in body or name not in tree.names_in_target(target):
                return False
            return m.frame.scope.asked(_binds_for_later, branch)
    return False


def _binds_for_later(scope: Scope, branch: ast.If) -> bool:
    new, rebound = _first_bound(scope, branch, branch.body), tree.assigned(branch.orelse)
    return bool(tree.reads(branch.orelse, new)) or _is_read_in_block(scope, branch, new - rebound)
