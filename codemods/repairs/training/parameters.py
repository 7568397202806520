"""Has the parameters that are meant to learn reach an optimizer, and those that are meant to be frozen stand still."""

from __future__ import annotations

import ast

from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Carried, Move, Respell
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import IMPORTS, Scope, names_bound_by


def _nn_name(source: Source) -> tuple[str, tuple[Rewrite, ...]]:
    imports = (statement for statement in source.tree.body if isinstance(statement, IMPORTS))
    for statement in imports:
        for name, alias in zip(names_bound_by(statement), statement.names, strict=True):
            is_member = getattr(statement, "module", None) == "torch" and alias.name == "nn"
            if is_member or (alias.name == "torch.nn" and alias.asname):
                return name, ()
    torch, added = builders.torch_name(source)
    return f"{torch}.nn", added


def register(target: NodeAt, container: str) -> Fix | None:
    """`container` is the class of torch.nn that takes the place of the list or dict."""
    source, statement = target.source, target.statement
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or (value := statement.value) is None:
        return None
    nn, imports = _nn_name(source)
    is_empty = isinstance(value, ast.List | ast.Dict) and not getattr(value, "elts", getattr(value, "values", ()))
    if isinstance(value, ast.Tuple) and not tree.text_of(source, value).startswith("("):
        return None
    text = f"{nn}.{container}({'' if is_empty else '__0'})"
    rewrite = builders.template(source, value, text, value)
    title = f"keep them in a {container}"
    return fix(title, Effect.CORRECTS, source, *imports, rewrite, guess=Guess.INTENT, reading="trained")


def build_optimizer_later(optimizer: NodeAt, replacement: NodeAt) -> Fix | None:
    pair = optimizer.beside(replacement)
    if pair is None:
        return None
    source, made = pair[0].source, pair[0].statement
    block = tree.block_of(source, made)
    change = tree.in_block(block, pair[1].node)
    if change is None or not isinstance(made, ast.Assign) or tree.start_of(change) <= tree.start_of(made):
        return None
    passed = block[block.index(made) + 1 : block.index(change)]
    lists_them = pair[0].node is not optimizer.node or any(
        getattr(node, "attr", "") in ("parameters", "named_parameters") for node in ast.walk(made)
    )
    names = tree.assigned([made])
    if lists_them and not tree.reads([*passed, change], names) and not tree.assigned(passed) & tree.free_names(made):
        rewrite = Move((Carried(source.range_of(made)),), source.range_of(change), after=True)
    elif lists_them and all(isinstance(statement, ast.Assign) for statement in passed):
        if (tree.assigned(passed) | names) & tree.free_names(change):
            return None
        rewrite = Move((Carried(source.range_of(change)),), source.range_of(made))
    else:
        return None
    title = "replace the layer before the optimizer is built"
    return fix(title, Effect.CORRECTS, source, rewrite, guess=Guess.INTENT, reading="trained")


def freeze(target: NodeAt, *, of_module: bool) -> Fix | None:
    """A later assignment that is meant to thaw the same thing is mended too, or it would stay frozen."""
    source, node = target.source, target.node
    if not isinstance(node, ast.Attribute) or getattr(target.statement, "targets", None) != [node]:
        return None
    statements = (s for scope in Scope.of(source, source.tree).descendants() for s in scope.statements)
    rewrites: list[Rewrite] = []
    for statement in statements:
        match statement:
            case ast.Assign([ast.Attribute(holder, node.attr) as other], value):
                is_thaw = getattr(value, "value", None) is not False and ast.dump(holder) == ast.dump(node.value)
                if other is node or is_thaw:
                    rewrites.append(_set_flag(source, statement, other, of_module=of_module))
    title = "freeze its parameters" if of_module else "spell it `requires_grad`"
    return fix(title, Effect.CORRECTS, source, *rewrites, guess=Guess.INTENT, reading="frozen")


def _set_flag(source: Source, statement: ast.Assign, target: ast.Attribute, *, of_module: bool) -> Rewrite:
    end = source.range_of(target)[1]
    start = end - len(target.attr)
    if not of_module:
        return Respell((start, end), "requires_grad")
    return Respell((start, source.range_of(statement)[1]), f"requires_grad_({tree.text_of(source, statement.value)})")
