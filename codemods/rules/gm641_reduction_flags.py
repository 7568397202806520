from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.analysis.triggers import operations
from codemods.findings import Effect, Rewrite, Severity
from codemods.repairs.migration import uses
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import Respell, SetArgument
from codemods.rules.base import Claim, Rule
from codemods.syntax.scopes import Scope

_FLAGS = ("size_average", "reduce")
_LOSSES = operations(lambda row: row.shape == "loss") | {"NLLLoss2d"}


class ReductionFlags(Rule):
    """A loss's `size_average=` and `reduce=` are deprecated. `reduce=False` is `reduction="none"`, `size_average=False`
    is `"sum"`, and `"elementwise_mean"` is `"mean"`.

    Withheld: When a flag is not written out as `True` or `False`, or `reduction` is given as well.
    """

    summary = "`size_average` and `reduce` have become `reduction`."
    before = """
        criterion = nn.MSELoss(size_average=False)
    """
    after = before.replace("size_average=False", 'reduction="sum"')

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, call in uses.calls(modules, scope, _LOSSES):
            flags = {word.arg: word for word in call.keywords if word.arg in _FLAGS}
            mode = uses.argument(call, -1, "reduction")
            is_old = getattr(mode, "value", None) == "elementwise_mean"
            if (flags or is_old) and any(name.startswith("torch.nn.") for name in uses.names(at)):
                rewrites = (
                    _merged(at, call, flags)
                    if not mode
                    else [None]
                    if flags
                    else [Respell(at.source.range_of(mode), '"mean"')]
                )
                yield self.claim(
                    Severity.HINT,
                    at.span,
                    f"`{next(iter(flags), 'elementwise_mean')}` is deprecated",
                    fixes=[fix("use `reduction`", Effect.KEEPS, at.source, *rewrites, respells=True)],
                    advice='Pass `reduction` as "mean", "sum" or "none".',
                )


def _merged(at: Resolved, call: ast.Call, flags: dict[str, ast.keyword]) -> list[Rewrite | None]:
    values = {name: getattr(word.value, "value", None) for name, word in flags.items()}
    if uses.is_open(call) or not all(isinstance(value, bool) for value in values.values()):
        return [None]
    if "size_average" not in values and values["reduce"] and call.args:  # it may be given by its position
        return [None]
    if len(flags) == 2:  # the one that has no say goes first, and the next pass finds the other
        return [SetArgument(at.source.range_of(call), "reduce" if values["reduce"] else "size_average", None)]
    mode = "none" if values.get("reduce") is False else "sum" if values.get("size_average") is False else "mean"
    return [Respell(at.source.range_of(word), f'reduction="{mode}"') for word in flags.values()]
