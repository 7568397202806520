from __future__ import annotations

from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.guards import possible
from codemods.analysis.facts.trace import Trace
from codemods.analysis.queries.training.places import place_of
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Severity
from codemods.repairs.training import cuts
from codemods.rules.base import Claim, Rule
from codemods.syntax.places import NodeAt

_MODE = ("inference_mode",)


class InferenceTensor(Rule):
    """A tensor that is made under `inference_mode` has no version counter, so autograd refuses to save it: "Inference
    tensors cannot be saved for backward". It is often a cache that an evaluation fills before training begins, or a
    teacher's output. `no_grad` computes the same values, as ordinary tensors. One that is only added or subtracted is
    never saved, and is left alone.

    Withheld: When the mode is switched by an argument, or inside a library.
    """

    summary = "A tensor from `inference_mode` is saved for backward."
    triggers = when(BACKWARD)
    before = """
        w = torch.randn(3, requires_grad=True)
        with torch.inference_mode():
            scale = torch.rand(3)
        (w * scale).sum().backward()
    """
    after = before.replace("inference_mode", "no_grad")

    def check(self, trace: Trace) -> Iterator[Claim]:
        if trace.mixed_precision or all(event.assumed for event in trace.backwards):  # autocast saves a copy
            return
        switches: dict[object, NodeAt | None] = {}
        for op in trace.ops:
            for saved in op.saved:
                made = saved.tensor.owner.origin
                if not saved.certain or saved.operand is None or made is None or made.recording:
                    continue
                if (
                    made.row is None
                    or saved.tensor.may_alias
                    or not possible(made.guard | op.guard | saved.operand.guard)
                ):
                    continue
                if made.site not in switches:
                    switches[made.site] = cuts.switch_around(place_of(made), _MODE)
                if (switch := switches[made.site]) and cuts.only_no_grad(switch):
                    yield self._claim(switch, place_of(made), place_of(op), observed=False)

    def observed(self, fault: faults.InferenceTensor) -> Iterator[Claim]:
        switch = fault.made and cuts.switch_around(fault.made, _MODE)
        yield self._claim(switch, fault.made, fault.use, observed=True)

    def _claim(self, switch: NodeAt | None, made: NodeAt | None, use: NodeAt, *, observed: bool) -> Claim:
        return self.claim(
            Severity.ERROR,
            (switch or use).span,
            "a tensor that is made in this mode is later saved for backward"
            if switch
            else "this saves an inference tensor",
            related=[(use, "this needs to save it, and raises"), (made, "it is made here")],
            fixes=[cuts.only_no_grad(switch)] if switch else [],
            advice="Make it under `no_grad`, or clone it outside of `inference_mode`.",
            observed=observed,
        )
