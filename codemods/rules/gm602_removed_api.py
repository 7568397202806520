from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.table.spellings import Fate
from codemods.findings import Severity
from codemods.repairs.migration import spellings
from codemods.rules.base import Claim, Rule
from codemods.syntax.scopes import Scope


class RemovedApi(Rule):
    """A name, a keyword or a default that training code relied on is gone from torch, torchvision or NumPy. Among them
    are `np.float`, `transforms.Scale`, `torch._six`, `torch.symeig` and the old linear algebra, `torch.rfft`, and a
    scheduler's `verbose=`. Code that tests the version first, or that catches the error, is left alone.

    Withheld: Where there is no equivalent, or the program uses a result that the new function lacks, such as the LU
    factors of `torch.solve`. The finding then names what to use.
    """

    summary = "A name or an argument that was removed from torch, torchvision or NumPy."
    before = """
        import torch
        from torch._six import inf

        values, vectors = torch.symeig(covariance, eigenvectors=True)
    """
    after = """
        import torch
        from math import inf

        values, vectors = torch.linalg.eigh(covariance, UPLO="U")
    """

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for row, span, what, mend in spellings.found_in(modules, scope, Fate.RAISES):
            yield self.claim(
                Severity.ERROR, span, f"{what} raises on today's {row.library}", fixes=[mend], advice=row.advice
            )
