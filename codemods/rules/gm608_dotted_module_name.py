from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Effect, Severity
from codemods.repairs.migration import uses
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import Respell
from codemods.rules.base import Claim, Rule
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_REGISTERING = frozenset({"add_module", "register_buffer", "register_parameter"})
_CONTAINERS = frozenset({"Sequential", "ModuleDict"})
# In a literal's text: a field of `format` or of an f-string, a specifier of `%`, or else a dot.
_PIECES = re.compile(r"\{[^{}]*\}|%[-+ #0]*\d*\.\d+|(\.)")


class DottedModuleName(Rule):
    """A dot separates the levels in the keys of a state dict, so since torch 0.4 the name of a submodule, a parameter
    or a buffer cannot have one. Old DenseNets and DCGANs have names such as `"norm.1"`. Each dot becomes an underscore.
    The keys of a checkpoint that was saved with the old names need the same change.

    Withheld: When the name is not written out in the call or in a variable that is assigned nearby.
    """

    summary = "A submodule's name has a dot."
    before = """
        import torch

        block = torch.nn.Sequential()
        block.add_module("norm.{}".format(1), torch.nn.BatchNorm2d(8))
    """
    after = before.replace("norm.{}", "norm_{}")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, call in uses.calls(modules, scope, _REGISTERING | _CONTAINERS):
            for name in _names(at, call):
                literals = [one for held in uses.values(at, name) if held for one in _literals(held.node)]
                if rewrites := [rewrite for one in literals if (rewrite := _undotted(at.source, one))]:
                    yield self.claim(
                        Severity.ERROR,
                        at.source.span_of(name),
                        "a name with a dot is refused here; the keys of old checkpoints will need the new name too",
                        fixes=[fix("use underscores", Effect.REPAIRS, at.source, *rewrites)],
                    )


def _names(at: Resolved, call: ast.Call) -> list[ast.expr]:
    names = uses.names(at)
    if any(name.startswith("torch.nn.") for name in names) and len(call.args) == 1:
        match call.args[0]:
            case ast.Call(args=[ast.List(pairs) | ast.Tuple(pairs)]):
                return [pair.elts[0] for pair in pairs if isinstance(pair, ast.Tuple) and pair.elts]
    given = uses.argument(call, 0, "name")
    if given is None or not any(name[1:] in _REGISTERING for name in names) or uses.argument(call, 2, "") is not None:
        return []
    has_dot = any(_undotted(at.source, one) for held in uses.values(at, given) if held for one in _literals(held.node))
    is_ours = has_dot and "torch" in uses.file_of(at.around).packages and not any(uses.methods_named(at, names[0][1:]))
    return [given] if is_ours else []


def _literals(node: ast.AST) -> list[ast.expr]:
    """Those whose dots end up in the name."""
    match node:
        case ast.Constant(str()) | ast.JoinedStr():
            return [node]
        case ast.BinOp(left, ast.Add(), right):
            return _literals(left) + _literals(right)
        case ast.BinOp(template, ast.Mod()) | ast.Call(ast.Attribute(template, "format")):
            return _literals(template)
    return []


def _undotted(source: Source, literal: ast.expr) -> Respell | None:
    old = tree.text_of(source, literal)
    new = _PIECES.sub(lambda piece: "_" if piece[1] else piece[0], old)
    return None if new == old else Respell(source.range_of(literal), new)
