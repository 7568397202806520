from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.trace import Trace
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
    before = """
        torch.autograd.set_detect_anomaly(True)
        train()
    """
    after = """
        train()
    """

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("set_detect_anomaly"):
            site, mode = op.site, op.arguments.get("mode")
            written = mode.expression if mode else None
            if not isinstance(written, ast.Constant) or not written.value or not isinstance(site.statement, ast.Expr):
                continue
            tests = [outer.test for outer in tree.ancestors(site.source, site.statement) if isinstance(outer, ast.If)]
            if all(tree.free_names(test) == {"__name__"} for test in tests):
                rewrite = Remove(site.source.range_of(site.statement))
                yield self.claim(
                    Severity.HINT,
                    site.span,
                    "anomaly mode is always on, and slows every step",
                    fixes=[fix("remove it", Effect.KEEPS, site.source, rewrite, guess=Guess.INTENT)],
                    advice="Remove it, or put it behind a debugging switch.",
                )
