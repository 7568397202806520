from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts import shapes
from codemods.analysis.facts.trace import Trace
from codemods.analysis.triggers import when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.migration import uses
from codemods.repairs.plan import by_method
from codemods.rules.base import Claim, Rule
from codemods.syntax.places import NodeAt


class VectorGradient(Rule):
    """`loss.backward(torch.FloatTensor([1]))`, as WGAN's code has it, gives a vector of one element as the gradient
    of a scalar. Since torch 1.2 the two must have the same shape.

    Withheld: Nothing is reported unless both shapes are known, since a critic may return a vector of one element.
    `--run` finds the rest.
    """

    summary = "A scalar is given a gradient of shape `(1,)`."
    triggers = when({"backward/1", "gradient="})
    before = """
        one = torch.FloatTensor([1])
        critic(images).mean().backward(one)
    """
    after = before.replace("(one)", "(one.squeeze())")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for event in trace.backwards:
            given = event.arguments.get("gradient")
            if given is None or given.expression is None or not event.roots:
                continue
            if any(root.tensor.rank for root in event.roots):
                yield self.withdraw(event.site.span)
            elif shapes.of(given.value) == (1,) and all(root.tensor.rank == 0 for root in event.roots):
                yield self._found(NodeAt(event.site.source, event.site.node), given.expression)

    def observed(self, fault: faults.RemovedSpelling) -> Iterator[Claim]:
        node = fault.use.node
        if (
            fault.spelling == "gradient"
            and isinstance(node, ast.Call)
            and (given := uses.argument(node, 0, "gradient"))
        ):
            yield self._found(fault.use, given, Guess.FACT)

    def _found(self, at: NodeAt, given: ast.expr, guess: Guess | None = None) -> Claim:
        fixes = [by_method("make the gradient a scalar", Effect.REPAIRS, at.source, given, "squeeze", guess=guess)]
        message = "a scalar's gradient must be a scalar, and this one has the shape (1,)"
        return self.claim(
            Severity.ERROR, at.span, message, fixes=fixes, observed=bool(guess), dates=None if guess else "1.2"
        )
