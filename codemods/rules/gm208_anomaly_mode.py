from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.resolution import Resolved
from codemods.analysis.triggers import when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import Remove
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree


class AnomalyMode(Rule):
    """Anomaly mode records a stack trace for every operation and checks every gradient for NaN, which slows training
    down. It tends to stay on after the hunt that it was turned on for. `gradmend check --run` names both the write and
    the operation that saved the tensor, where anomaly mode names only the latter.

    Withheld: It is always unsafe, since a program may rely on the check for NaN.
    """

    summary = "Anomaly detection is left on unconditionally."
    triggers = when({"set_detect_anomaly"})
    before = """
        torch.autograd.set_detect_anomaly(True)
        train()
    """
    after = """
        train()
    """

    def check_call(self, call: Resolved, node: ast.Call, name: str) -> Iterator[Claim]:
        if not name.startswith("torch.") or not name.endswith(".set_detect_anomaly"):
            return
        mode = next(iter([*node.args, *(word.value for word in node.keywords if word.arg == "mode")]), None)
        if not isinstance(mode, ast.Constant) or not mode.value or not isinstance(call.statement, ast.Expr):
            return
        tests = [outer.test for outer in tree.ancestors(call.source, node) if isinstance(outer, ast.If)]
        if all(tree.free_names(test) == {"__name__"} for test in tests):
            rewrite = Remove(call.source.range_of(call.statement))
            yield self.claim(
                Severity.HINT,
                call.span,
                "anomaly mode is always on, and slows every step",
                fixes=[fix("remove it", Effect.KEEPS, call.source, rewrite, guess=Guess.INTENT)],
                advice="Remove it, or put it behind a debugging switch.",
            )
