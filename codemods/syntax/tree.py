"""Questions about the tree alone."""

from __future__ import annotations

import ast
import keyword
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from codemods.source.blocks import blocks_of
from codemods.source.recovery.opaque import OpaqueStatement
from codemods.source.text import Source
from codemods.syntax.scopes import ScopeNode, statements_in, targets_of

LOOPS = (ast.For, ast.AsyncFor, ast.While)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def start_of(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end_of(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def contains(outer: ast.AST, inner: ast.AST) -> bool:
    return start_of(outer) <= start_of(inner) and end_of(inner) <= end_of(outer)


def _placed_children(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if hasattr(child, "lineno"):
            yield child
        else:
            yield from _placed_children(child)


def _candidates(node: ast.AST, end: tuple[int, int]) -> Iterable[ast.AST]:
    """The children that may cover a range with this end. In a long block only one statement can."""
    body = getattr(node, "body", None)
    if isinstance(body, list) and len(body) > 4 and end_of(body[0]) < end <= end_of(body[-1]):
        return [body[bisect_left(body, end, key=end_of)]]
    return _placed_children(node)


def path_at(source: Source, start: tuple[int, int], end: tuple[int, int]) -> list[ast.AST]:
    """The nodes that cover a range, from the module inwards."""
    path: list[ast.AST] = [source.tree]
    while child := next((c for c in _candidates(path[-1], end) if start_of(c) <= start and end <= end_of(c)), None):
        path.append(child)
    return path


def ancestors(source: Source, node: ast.AST) -> list[ast.AST]:
    """From the parent outwards."""
    path = path_at(source, start_of(node), end_of(node))
    return path[: path.index(node) if node in path else len(path)][::-1]


def parent_of(source: Source, node: ast.AST) -> ast.AST:
    return ancestors(source, node)[0]


def statement_of(source: Source, node: ast.AST) -> ast.stmt:
    return next(found for found in (node, *ancestors(source, node)) if isinstance(found, ast.stmt))


def enclosing_scope(source: Source, node: ast.AST) -> ScopeNode:
    kinds = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    return next(found for found in ancestors(source, node) if isinstance(found, kinds))


def block_of(source: Source, statement: ast.stmt) -> list[ast.stmt]:
    return next((block for block in blocks_of(parent_of(source, statement)) if statement in block), [statement])


def in_block(block: list[ast.stmt], node: ast.AST) -> ast.stmt | None:
    """The statement of this very block that holds the node."""
    return next((statement for statement in block if contains(statement, node)), None)


def runs_once(source: Source, node: ast.AST) -> bool:
    """Whether an expression is evaluated exactly once by its statement, so that it can be taken out."""
    for outer in ancestors(source, node):
        if isinstance(outer, ast.stmt):
            return not blocks_of(outer)
        if isinstance(outer, (*COMPREHENSIONS, ast.Lambda, ast.IfExp, ast.BoolOp)):
            break
    return False


def text_of(source: Source, node: ast.AST) -> str:
    start, end = source.range_of(node)
    return source.text[start:end]


def quoted(source: Source, node: ast.AST | None, otherwise: str = "this tensor") -> str:
    """For a message."""
    text = "" if node is None or source.is_stub else text_of(source, node)
    return f"`{text}`" if 0 < len(text) <= 40 and text.isprintable() else otherwise


def dotted(node: ast.AST | None) -> str | None:
    """The text of a name, or of a chain of attributes on one."""
    if isinstance(node, ast.Attribute):
        holder = dotted(node.value)
        return None if holder is None else f"{holder}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else node.arg if isinstance(node, ast.arg) else None


def base_of(node: ast.expr) -> ast.expr:
    """What a chain of subscripts and method calls starts from."""
    while True:
        match node:
            case ast.Subscript(inner) | ast.Call(ast.Attribute(inner)) | ast.Attribute(inner, "data" | "T" | "mT"):
                node = inner
            case _:
                return node


def reads(nodes: Iterable[ast.AST], names: Iterable[str]) -> list[ast.AST]:
    """Where the names or attribute chains are read, nested functions included."""
    wanted = set(names)
    found: list[ast.AST] = []
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load) and dotted(node) in wanted:
            found.append(node)
        elif isinstance(node, ast.AugAssign) and dotted(node.target) in wanted:
            found.append(node.target)
        elif isinstance(node, OpaqueStatement) and {name.partition(".")[0] for name in wanted} & node.names:
            found.append(node)
    return sorted(found, key=start_of)


def names_in_target(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for part in target.elts for name in names_in_target(part)]
    return names_in_target(target.value) if isinstance(target, ast.Starred) else [getattr(target, "id", "")]


def free_names(node: ast.AST) -> set[str]:
    names = [inner for inner in ast.walk(node) if isinstance(inner, ast.Name)]
    own = {name for c in ast.walk(node) if isinstance(c, ast.comprehension) for name in names_in_target(c.target)}
    return {name.id for name in names if isinstance(name.ctx, ast.Load)} - own


def assigned(block: Iterable[ast.stmt]) -> set[str]:
    """The names and attribute chains that the statements bind or delete, at any depth of their scope."""
    statements = list(block)
    targets = (target for statement in statements_in(statements) for target in targets_of(statement))
    deleted = (target for s in statements_in(statements) if isinstance(s, ast.Delete) for target in s.targets)
    return {name for target in (*targets, *deleted) if (name := dotted(target))}


def changed(statements: Iterable[ast.stmt]) -> set[str]:
    """The names whose existing value the statements update."""
    found: set[str | None] = set()
    for statement in statements_in(statements):
        match statement:
            case ast.AugAssign(target):
                found.add(dotted(base_of(target)))
            case ast.Expr(ast.Call(ast.Attribute(_, name)) as call) if name in ("append", "extend") or name[-1] == "_":
                found.add(dotted(base_of(call)))
            case _:
                found |= {dotted(base_of(t)) for t in targets_of(statement) if isinstance(t, ast.Subscript)}
    return {name for name in found if name}


def unused_name(source: Source, wanted: str, taken: Iterable[str] = ()) -> str:
    used = {getattr(node, field, None) for node in ast.walk(source.tree) for field in ("id", "attr", "arg", "name")}
    used |= set(taken)
    candidates = (f"{wanted}_{number}" if number > 1 else wanted for number in range(1, len(used) + 3))
    return next(name for name in candidates if name not in used and not keyword.iskeyword(name))
