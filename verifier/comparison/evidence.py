"""What a comparison of two runs found."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from verifier.comparison.tolerance import Level
from verifier.records.recording import Identity, Numbers
from verifier.report import TensorResult

Gaps = dict[Numbers, float]  # by the numbers of the expected run
OtherResult = tuple[object, str, TensorResult | None]  # what finds it in another comparison, a clause, and its figures


@dataclass(frozen=True)
class Difference:
    order: float  # of its event in the process
    moment: str
    quantity: str
    level: Level = Level.DIFFERENT
    is_blatant: bool = True


@dataclass
class Comparison:
    results: dict[tuple[str, str], TensorResult] = field(default_factory=dict)  # by name and quantity
    differences: list[Difference] = field(default_factory=list)  # down to the last bit
    other_results: list[OtherResult] = field(default_factory=list)  # what differs besides the training
    notes: list[str] = field(default_factory=list)
    gaps: Gaps = field(default_factory=dict)
    gradients: int = 0  # compared, and present on both sides
    last_gradient: dict[int, int] = field(default_factory=dict)  # by id of the actual process: the last one's order
    twins: dict[int, int] = field(default_factory=dict)  # a tensor's number in the actual run, and in the expected
    has_drawn: bool = False  # from a global generator
    draws_differ: bool = False
    other_starts: list[str] = field(default_factory=list)  # the weights whose initial values differ
    lost: list[Identity] = field(default_factory=list)  # trained parameters that only the expected run has
    gained: list[Identity] = field(default_factory=list)

    @property
    def level(self) -> Level:
        return max((difference.level for difference in self.differences), default=Level.SAME)

    @property
    def agrees(self) -> bool:
        """As to the training."""
        return self.level <= Level.ROUNDING

    @property
    def is_blatant(self) -> bool:
        """It shows before any rounding could have grown."""
        inexact = (entry.order for entry in self.differences if entry.quantity.endswith("gradient"))
        drift = min(inexact, default=math.inf)
        return any(entry.is_blatant and entry.order <= drift for entry in self.differences)

    @property
    def is_misaligned(self) -> bool:
        return bool(self.draws_differ or self.other_starts or self.lost or self.gained)

    @property
    def first_difference(self) -> str | None:
        worst = [entry for entry in self.differences if entry.level is self.level and not self.agrees]
        return min(worst, key=lambda entry: entry.order).moment if worst else None

    @property
    def tensors(self) -> tuple[TensorResult, ...]:
        return (*self.results.values(), *(result for _, _, result in self.other_results if result))

    def quantities_above(self, level: Level) -> set[str]:
        return {entry.quantity for entry in self.differences if entry.level > level}
