"""Gives a value back the graph that it lost, and lets backward save what evaluation made."""

from __future__ import annotations

import ast
from collections.abc import Collection

from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell, SetArgument
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import last_name

_KEEP = "keep the graph"


def keep_graph(cut: NodeAt, effect: Effect) -> Fix | None:
    node, callers = cut.node, tree.ancestors(cut.source, cut.node)
    match node:
        case ast.Call(ast.Attribute(inner, "item" | "detach"), [], []) | ast.Attribute(inner, "data"):
            pass
        case ast.Call(ast.Name("float"), [inner], []):
            pass
        case _:
            return None
    match callers:
        case [ast.Call(function, [_]) as outer, *_] if last_name(cut.source, function) in (
            "float",
            "tensor",
            "as_tensor",
        ):
            node = outer
    rewrite = builders.template(cut.source, node, "__0", inner)
    return fix(_KEEP, effect, cut.source, rewrite, guess=Guess.INTENT, reading="keep-graph")


def switch_around(place: NodeAt, names: Collection[str]) -> NodeAt | None:
    """The innermost `with` item or decorator of one of these names, under which the place runs."""
    for at in place.stack:
        for outer in tree.ancestors(at.source, at.node):
            managers = [item.context_expr for item in outer.items] if isinstance(outer, ast.With) else []
            for manager in managers or getattr(outer, "decorator_list", []):
                if last_name(at.source, getattr(manager, "func", manager)) in names:
                    return NodeAt(at.source, manager)
            if isinstance(outer, tree.FUNCTIONS):
                break
    return None


def record_gradients(switch: NodeAt) -> Fix | None:
    """Removes a decorator that stands on a line of its own."""
    source, line = switch.source, getattr(switch.node, "lineno", 0)
    if source.line_text(line).strip() != f"@{tree.text_of(source, switch.node)}":
        return None
    rewrite = Respell((source.line_start(line), source.line_end(line)), "")
    return fix("record gradients here", Effect.REPAIRS, source, rewrite, guess=Guess.INTENT, reading="keep-graph")


def only_no_grad(switch: NodeAt) -> Fix | None:
    source, node = switch.source, switch.node
    given = [*node.args, *(word.value for word in node.keywords)] if isinstance(node, ast.Call) else []
    if any(getattr(argument, "value", None) is not True for argument in given):
        return None
    torch, imports = builders.torch_name(source)
    rewrite: Rewrite = Respell(source.range_of(node), f"{torch}.no_grad()")
    return fix("use `no_grad`", Effect.REPAIRS, source, *imports, rewrite)


def without_reentry(call: NodeAt) -> Fix | None:
    if not isinstance(call.node, ast.Call) or not last_name(call.source, call.node.func).startswith("checkpoint"):
        return None
    rewrite = SetArgument(call.source.range_of(call.node), "use_reentrant", "False")
    title = "pass `use_reentrant=False`"
    return fix(title, Effect.CORRECTS, call.source, rewrite, guess=Guess.INTENT, reading="keep-graph")
