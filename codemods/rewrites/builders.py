"""Short ways for a rule to ask for a rewrite of a node."""

from __future__ import annotations

import ast

from codemods.findings import Rewrite
from codemods.rewrites.kinds import Enclose, Insert, Replace
from codemods.source.blocks import blocks_of
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import Scope


def template(source: Source, node: ast.AST, text: str, *parts: ast.AST) -> Replace:
    return Replace(source.range_of(node), text, tuple(map(source.range_of, parts)))


def method(source: Source, node: ast.AST, name: str) -> Replace:
    """Appends `.name()` to an expression."""
    return template(source, node, f"__0.{name}()", node)


def beside(source: Source, statement: ast.stmt, code: str, *, after: bool = False) -> Insert:
    return Insert(source.range_of(statement), code, after)


def torch_name(source: Source) -> tuple[str, tuple[Rewrite, ...]]:
    """What this file calls torch, and the import to add if it has none."""
    imports = [s for s in source.tree.body if isinstance(s, ast.Import | ast.ImportFrom)]
    for statement in Scope.of(source, source.tree).statements:
        for alias in statement.names if isinstance(statement, ast.Import) else ():
            if alias.name == "torch" or (alias.name.startswith("torch.") and not alias.asname):
                return alias.asname or "torch", ()
    of_torch = [s for s in imports if (getattr(s, "module", None) or s.names[0].name).startswith("torch")]
    if of_torch or imports:
        return "torch", (
            beside(source, (of_torch or imports)[-1 if not of_torch else 0], "import torch", after=not of_torch),
        )
    return "torch", ()  # pasted code, whose imports are elsewhere


def without_recording(source: Source, first: ast.stmt, last: ast.stmt | None = None) -> tuple[Rewrite, ...]:
    torch, imports = torch_name(source)
    return (*imports, Enclose(source.range_of(first), source.range_of(last or first), f"{torch}.no_grad()"))


def at_binding(source: Source, target: ast.AST, name: str) -> Rewrite | None:
    """Applies a method to a value where `target`, a name, attribute or parameter, is bound to it."""
    match tree.statement_of(source, target):
        case ast.Assign([whole], value) | ast.AnnAssign(whole, _, ast.expr() as value) if whole is target:
            return method(source, value, name)
    return rebinding(source, target, f"{{}}.{name}()")


def rebinding(source: Source, target: ast.AST, pattern: str) -> Rewrite | None:
    """A statement that binds `target` again, to `pattern` with its old value for the braces, before any use."""
    text, statement = tree.dotted(target), tree.statement_of(source, target)
    if text is None or isinstance(tree.enclosing_scope(source, target), ast.Lambda):
        return None
    if any(isinstance(outer, tree.COMPREHENSIONS) for outer in tree.ancestors(source, target)):
        return None
    code = f"{text} = {pattern.format(text)}"
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return beside(source, statement, code, after=True)
    first = _first_use(source, statement.body, text) if isinstance(statement, (*tree.FUNCTIONS, ast.For)) else None
    return None if first is None else beside(source, first, code)


def _first_use(source: Source, block: list[ast.stmt], name: str) -> ast.stmt | None:
    """The statement before which every use of the name is still to come. Tests for None do not count."""

    def uses(statement: ast.AST) -> bool:
        return any(not _is_none_test(tree.parent_of(source, node)) for node in tree.reads([statement], [name]))

    using = [statement for statement in block if uses(statement)]
    if len(using) == 1 and isinstance(using[0], ast.If) and not uses(using[0].test):
        arms = [arm for arm in blocks_of(using[0]) if any(map(uses, arm))]
        if len(arms) == 1:
            return _first_use(source, arms[0], name)
    return using[0] if using else None


def _is_none_test(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot)
