from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.findings import Effect, Severity
from codemods.repairs.migration import uses
from codemods.repairs.migration.spellings import OLD_MEANING
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import Respell
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_RESIZING = frozenset({"resize_", "resize_as_", "set_"})
_RESHAPING = _RESIZING | {"t_", "transpose_", "squeeze_", "unsqueeze_"}


class ReshapedData(Rule):
    """`x.data.resize_(n)` once resized `x`. Since torch 1.1 `.data` is a tensor of its own, and `x` keeps its shape. A
    buffer that is resized for a short last batch then still holds rows of the batch before. The same goes for `set_`,
    `t_` and `squeeze_`. Assigning the result to `x.data` has the old effect, whether or not `x` wants a gradient.

    Withheld: When `x` is not a name or an attribute. A write through the reshaped tensor, as in
    `x.data.t_().copy_(y)`, makes sense today, and is reported only in old code.
    """

    summary = "`x.data.resize_()` no longer changes `x`."
    before = """
        images.data.resize_(batch.size()).copy_(batch)
    """
    after = before.replace("images.data", "images.data = images.data")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, call in uses.calls(modules, scope, _RESHAPING):
            match call.func, at.statement:
                case ast.Attribute(ast.Attribute(tensor, "data") as data, name), ast.Expr(whole) if _leads_to(
                    whole, call
                ):
                    start = at.source.range_of(at.statement)[0]
                    rewrite = Respell((start, start), f"{tree.dotted(data)} = ") if tree.dotted(tensor) else None
                    yield self.claim(
                        Severity.WARNING,
                        at.span,
                        f"`.data.{name}()` leaves {tree.quoted(at.source, tensor)} as it was, since torch 1.1",
                        fixes=[
                            fix(
                                "assign the result to `.data`", Effect.CORRECTS, at.source, rewrite, reading=OLD_MEANING
                            )
                        ],
                        advice="Assign the result to its `.data`.",
                        since=None if name in _RESIZING or whole is call else "1.1",
                    )


def _leads_to(whole: ast.expr, call: ast.Call) -> bool:
    """Whether only methods that work in place follow the call, so that the result is the same tensor."""
    match whole:
        case ast.Call(ast.Attribute(inner, name)) if whole is not call:
            return name.endswith("_") and _leads_to(inner, call)
    return whole is call
