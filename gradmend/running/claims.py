"""Which of the faults that a run showed a finding speaks of, so that its fix can be held to them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from verifier import Lines, Observation


@dataclass(frozen=True)
class Claim:
    faults: tuple[Observation, ...] = ()
    spans: int = 1  # how many of the finding's places, its own first, it took to find them
    depth: int | None = 1  # and how many frames of each stack
    is_sure: bool = True  # otherwise they may be another's, and the fix is not refused for leaving them

    def shares_a_fault(self, other: Claim) -> bool:
        return any(fault in other.faults for fault in self.faults)

    def is_mended(self, lines: Sequence[Lines], observations: Iterable[Observation]) -> bool:
        """`lines` are the finding's places in the version with its fix, of which these are the observations."""
        left = [seen for seen in observations if touches(lines[: self.spans], seen, self.depth)]
        return bool(_counted(self.faults) - _counted(left))


def find_claim(lines: Sequence[Lines], observations: Sequence[Observation], *, was_observed: bool) -> Claim:
    """The nearest faults. One deep below a call is surely the finding's only if the run gave rise to it."""
    for spans, depth in ((1, 1), (1, None), (len(lines), 1), (len(lines), None)):
        faults = tuple(seen for seen in observations if touches(lines[:spans], seen, depth))
        if faults:
            return Claim(faults, spans, depth, was_observed or (spans, depth) == (1, 1))
    return Claim()


def touches(lines: Iterable[Lines], observation: Observation, depth: int | None = None) -> bool:
    """Whether one of the fault's own places, and not just the backward that found it, lies on these lines."""
    places = [place for role, stack in observation.places.items() if role != "backward" for place in stack[:depth]]
    return any(
        span.path == place.path and span.first <= (place.end_line or place.line) and place.line <= span.last
        for span in lines
        for place in places
    )


def _counted(observations: Iterable[Observation]) -> Counter[tuple[str, bool]]:
    """A fault that has become harmless is mended, as a `volatile` is whose uses now record no graph."""
    return Counter((seen.kind, seen.harmless) for seen in observations)
