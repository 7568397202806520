from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.table.spellings import Fate
from codemods.findings import Severity
from codemods.repairs.migration import spellings
from codemods.rules.base import Claim, Rule
from codemods.syntax.scopes import Scope


class DeprecatedApi(Rule):
    """These still run, most with a warning: the `nn.init` functions and `clip_grad_norm` without their underscore,
    `add_(alpha, x)` and its kin, `torch.cuda.amp`, `checkpoint` without `use_reentrant`, `meshgrid` without `indexing`,
    and more. `torch.cholesky` and `torch.qr` raise from torch 2.14 on, and `torch.jit.script` is gone from 2.16.

    Withheld: Where no spelling of today does exactly the same, as for TorchScript. Dropping `@torch.jit.script` is
    unsafe, since the function may then be slower.
    """

    summary = "A deprecated spelling, which has an exact equivalent."
    before = """
        nn.init.xavier_uniform(layer.weight)
        torch.add(weight, -rate, gradient)
    """
    after = """
        nn.init.xavier_uniform_(layer.weight)
        torch.add(weight, gradient, alpha=-rate)
    """

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for row, span, what, mend in spellings.found_in(modules, scope, Fate.WARNS, Fate.GOING):
            message = f"{what} is deprecated" + f", and raises on torch {row.since}" * (row.fate is Fate.GOING)
            yield self.claim(Severity.HINT, span, message, fixes=[mend], advice=row.advice)
