from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.findings import Effect, Severity
from codemods.repairs.migration import guards, uses
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule
from codemods.syntax.scopes import Scope

_TYPES = frozenset(f"{name}Tensor" for name in "Float Double Half Long Int Short Char Byte".split())


class TensorTypeTest(Rule):
    """Until torch 0.4 each dtype had a class of its own. Every tensor's type is now `torch.Tensor`, so
    `type(x) == torch.FloatTensor` is always false. `isinstance` still tells the dtype and the device.

    Withheld: Never.
    """

    summary = "`type(x)` is never `torch.FloatTensor` any more."
    before = """
        if type(labels) != torch.LongTensor:
            raise TypeError
    """
    after = before.replace("type(labels) != torch.LongTensor", "not isinstance(labels, torch.LongTensor)")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at in uses.nodes(modules, scope, _TYPES) if "type/1" in scope.words else ():
            match test := uses.parent(at):
                case ast.Compare(ast.Call(ast.Name() as callee, [value]), [how], [kind]) if kind is at.node:
                    is_old = uses.names(at, callee) == ["builtins.type"] and not isinstance(how, ast.In | ast.NotIn)
                    if not is_old or guards.allows_for_releases(at) or not _is_of_torch(uses.names(at)):
                        continue
                    text = "not " * isinstance(how, ast.NotEq | ast.IsNot) + "isinstance(__0, __1)"
                    rewrite = builders.template(at.source, test, text, value, kind)
                    yield self.claim(
                        Severity.WARNING,
                        at.source.span_of(test),
                        "no tensor has this type since torch 0.4",
                        fixes=[fix("test with `isinstance`", Effect.CORRECTS, at.source, rewrite)],
                    )


def _is_of_torch(names: list[str]) -> bool:
    return any(name.rpartition(".")[0] in ("torch", "torch.cuda") for name in names)
