from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.triggers import when
from codemods.findings import Effect, Severity
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import SetArgument
from codemods.rules.base import Claim, Rule

_NAMES = ("softmax", "log_softmax", "softmin")


class ImplicitSoftmaxAxis(Rule):
    """Without `dim`, a softmax runs over axis 0 of a tensor that has 0, 1 or 3 axes, and over axis 1 of any other. That
    is deprecated. The fix writes out the axis that is in use.

    Withheld: When the function itself does not settle the number of axes. `dim=1` would then be a guess that changes
    the numbers and raises nothing.
    """

    summary = "A softmax has no `dim`."
    triggers = when(f"{name}(x)" for name in _NAMES)
    before = """
        def classify(features):
            return F.log_softmax(features.view(-1, 10))
    """
    after = before.replace("10))", "10), dim=1)")

    def check(self, trace: Trace) -> Iterator[Claim]:
        ranks: dict[ast.AST, tuple[Op, set[int | None]]] = {}
        for op in trace.named(*_NAMES):
            node = op.site.node
            is_bare = isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords and not op.layer
            if is_bare and "dim" not in op.arguments and op.site.frame is trace.top:  # so it holds for every caller
                ranks.setdefault(node, (op, set()))[1].update(operand.tensor.rank for operand in op.operands)
        for node, (op, seen) in ranks.items():
            axes = {None if rank is None else int(rank not in (0, 1, 3)) for rank in seen}
            axis = axes.pop() if len(axes) == 1 else None
            rewrite = None if axis is None else SetArgument(op.site.source.range_of(node), "dim", str(axis))
            yield self.claim(
                Severity.HINT,
                op.site.span,
                f"`{op.name}` without `dim` is deprecated",
                fixes=[fix(f"pass `dim={axis}`", Effect.KEEPS, op.site.source, rewrite)],
                advice="Pass `dim=0` if it has 1 or 3 axes, and otherwise `dim=1`.",
            )
