from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Effect, Severity
from codemods.repairs.migration import guards, uses
from codemods.repairs.migration.spellings import OLD_MEANING
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import SetArgument
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.scopes import Scope


class LostGradientLink(Rule):
    """A3C points each shared parameter's gradient at the worker's own, once, and relies on `zero_grad()` to clear both.
    Since torch 2.0 that sets the shared gradient to `None` and leaves the worker's alone, which then grows without
    end. `set_to_none=False` fills it with zeros, as before.

    Withheld: Nothing is reported if the function also clears the worker's own gradients.
    """

    summary = "`zero_grad()` no longer clears a gradient that two parameters share."
    before = """
        def train(model, shared_model, optimizer):
            optimizer.zero_grad()
            loss_of(model).backward()
            for own, shared in zip(model.parameters(), shared_model.parameters()):
                if shared.grad is None:
                    shared._grad = own.grad
            optimizer.step()
    """
    after = before.replace("zero_grad()", "zero_grad(set_to_none=False)")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        link = next(filter(_links_once, uses.nodes(modules, scope, {"_grad"})), None)
        clearings = list(uses.calls(modules, scope, {"zero_grad"})) if link else []
        for at, call in clearings:
            steps = uses.calls(modules, at.around, {"step"})
            stepped = {tree.dotted(getattr(step.func, "value", None)) for _, step in steps}
            is_alone = sum(other.around is at.around for other, _ in clearings) == 1
            if (
                is_alone
                and tree.dotted(getattr(call.func, "value", None)) in stepped
                and not call.args
                and not call.keywords
            ):
                rewrite = SetArgument(at.source.range_of(call), "set_to_none", "False")
                yield self.claim(
                    Severity.WARNING,
                    at.span,
                    "since torch 2.0 this leaves the linked gradient uncleared, so it adds up over all steps",
                    related=[(link, "the gradients are linked here")],
                    fixes=[fix("fill it with zeros", Effect.CORRECTS, at.source, rewrite, reading=OLD_MEANING)],
                )


def _links_once(at: Resolved) -> bool:
    """`shared._grad = own.grad`, unless the shared gradient is there already."""
    match at.statement:
        case ast.Assign([target], ast.Attribute(attr="grad")) if target is at.node:
            return any(guards.asks(at, test, {"grad"}, 0) for test in guards.tests_over(at))
    return False
