from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.findings import Effect, Severity
from codemods.repairs.migration import schedulers
from codemods.repairs.migration.spellings import OLD_MEANING
from codemods.repairs.plan import fix
from codemods.rewrites.kinds import Rename
from codemods.rules.base import Claim, Rule
from codemods.syntax.scopes import Scope


class SchedulerGetLr(Rule):
    """A scheduler's `get_lr()` once gave the present rates. Since torch 1.4 it computes the next ones from them, so
    after a decay it gives a rate that has decayed twice. `get_last_lr()` has the old meaning. It is reported only in
    code that is [older than the change](migrating.md).

    Withheld: Never.
    """

    summary = "`get_lr()` is no longer the present rate."
    before = """
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 30)
        train(Variable(images, volatile=True), scheduler.get_lr()[0])
    """
    after = before.replace("get_lr", "get_last_lr")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, call in schedulers.calls(modules, scope, "get_lr"):
            rewrite = Rename(at.source.range_of(call), "get_last_lr")
            fixes = [fix("use `get_last_lr()`", Effect.CORRECTS, at.source, rewrite, reading=OLD_MEANING)]
            message = "`get_lr()` is not the present rate since torch 1.4"
            yield self.claim(Severity.WARNING, at.span, message, fixes=fixes, since="1.4")
