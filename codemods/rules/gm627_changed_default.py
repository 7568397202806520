from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.table.spellings import Fate
from codemods.findings import Severity
from codemods.repairs.migration import spellings
from codemods.rules.base import Claim, Rule
from codemods.syntax.scopes import Scope


class ChangedDefault(Rule):
    """The default of an argument has changed, so the same call gives other numbers. `grid_sample` and `affine_grid`
    aligned corners until torch 1.3, and bilinear upsampling until 0.4. `pairwise_distance` kept its axis, and
    `F.dropout(x)` dropped nothing. It is reported only in code that is [older than the change](migrating.md).

    Withheld: For `F.dropout` it is unsafe, since `training=self.training` is likelier to be what was meant.
    """

    summary = "A default that old code relied on has changed."
    before = """
        def warp(image, grid):
            return F.grid_sample(Variable(image, volatile=True), grid)
    """
    after = before.replace("True), grid)", "True), grid, align_corners=True)")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for row, span, what, mend in spellings.found_in(modules, scope, Fate.DIFFERS):
            message = f"{what} means something else since torch {row.since}"
            yield self.claim(Severity.WARNING, span, message, fixes=[mend], advice=row.advice, since=row.since)
