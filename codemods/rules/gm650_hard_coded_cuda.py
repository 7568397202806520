from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.findings import Effect, Severity
from codemods.repairs.migration import devices
from codemods.repairs.plan import fix
from codemods.rules.base import Claim, Rule
from codemods.syntax.scopes import Scope


class HardCodedCuda(Rule):
    """`.cuda()`, `torch.cuda.FloatTensor`, `set_device` and `"cuda"` raise on a machine without a GPU. Each becomes a
    choice that is CUDA where there is one, with the same index, and otherwise the CPU. Moves share one small function
    in each file. Code behind a test for CUDA, or behind a flag that is off by default, is left alone. Behind any other
    switch, or as the default of an option, it is a hint.

    Withheld: The fix of such a hint, or removing an assertion or an exit that insists on a GPU, is unsafe. So is a move
    where a class of the project has a `cuda` method of its own.
    """

    summary = "CUDA is hard-coded, so the program cannot run on a CPU."
    default = False
    before = """
        import torch

        model.cuda()
    """
    after = """
        import torch


        def pick_device(gpu=None):
            if not torch.cuda.is_available():
                return torch.device("cpu")
            return torch.device("cuda" if gpu is None else gpu)


        model.to(pick_device())
    """

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, message, rewrites, guess, is_switch in devices.hard_coded(modules, scope):
            mend = fix("fall back on the CPU", Effect.KEEPS, at.source, *rewrites, guess=guess)
            advice = "Choose the device with `torch.cuda.is_available()`."
            yield self.claim(
                Severity.HINT if is_switch else Severity.WARNING, at.span, message, fixes=[mend], advice=advice
            )
