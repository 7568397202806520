from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.findings import Effect, Severity
from codemods.repairs.migration import schedulers
from codemods.repairs.migration.spellings import OLD_MEANING
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import Remove
from codemods.rules.base import Claim, Rule
from codemods.syntax.scopes import Scope


class EarlyScheduler(Rule):
    """Until torch 1.1 a scheduler was stepped at the top of the epoch, and its first step set the first rate. The
    constructor now does that, so such a loop skips the first rate, and each decay comes one epoch early. The step moves
    to after the training, and one that only primes a new scheduler is removed. It is reported only in code that is
    [older than the change](migrating.md).

    Withheld: When a `continue` or a `return` would pass over the step at its new place.
    """

    summary = "A scheduler is stepped before the optimizer."
    may_be_meant = False  # torch itself warns of it
    before = """
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 30)
        for epoch in range(90):
            scheduler.step()
            criterion(model(images), labels.cuda(async=True)).backward()
            optimizer.step()
    """
    after = """
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 30)
        for epoch in range(90):
            criterion(model(images), labels.cuda(async=True)).backward()
            optimizer.step()
            scheduler.step()
    """

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, call in schedulers.calls(modules, scope, "step"):
            if getattr(at.statement, "value", None) is call and (found := schedulers.training_after(at)):
                title, rewrite = (
                    ("remove it", Remove(at.source.range_of(at.statement)))
                    if schedulers.primes(at, call)
                    else ("step it after the training", schedulers.step_later(at, *found))
                )
                yield self.claim(
                    Severity.WARNING,
                    at.span,
                    "the scheduler is stepped before the optimizer, which skips the first rate since torch 1.1",
                    fixes=[fix(title, Effect.CORRECTS, at.source, rewrite, reading=OLD_MEANING)],
                    advice="Move it to after the optimizer's step, on every path.",
                    since="1.1",
                )
