"""How a program is run and compared."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from verifier.errors import VerifierError

# What each reading of an ambiguous fault means, in the words of the report.
READINGS = {
    "replay": "the reused value is computed again at the current weights",
    "constant": "the reused value is a constant",
    "cut": "the graph is cut here, and no gradient flows back past this point",
    "retain": "both backward passes flow through the shared graph",
    "clone": "the write goes to a copy, and is differentiated",
    "no-grad": "the write changes the leaf itself, unrecorded",
    "attached": "Variable() was not meant to cut the graph",
    "create-graph": "this gradient is meant to be differentiated",
    "stack": "torch.tensor() was not meant to cut the graphs of its parts",
    "keep-graph": "this value is meant to keep its graph",
    "trained": "these layers are meant to be in the optimizer",
    "cleared": "the gradients are meant to be cleared after each step",
    "accumulated": "the gradients are meant to last until the step",
    "clipped": "the step is meant to take clipped gradients",
    "unscaled": "the limit is meant for the unscaled gradients",
    "frozen": "these parameters are meant to be frozen",
    "finite": "where this derivative is not finite, it is zero",
    "old-torch": "the spelling means what it meant before torch changed it",
    "trusted": "the file may be unpickled, which executes it",
    "as-written": "the program means what it says",
}


@dataclass(frozen=True)
class Lines:
    path: str  # within the project, with forward slashes
    first: int
    last: int


@dataclass(frozen=True)
class Assumption:
    """A reading to take: for the faults on these lines of the original, or for all that have it."""

    reading: str
    where: tuple[Lines, ...] = ()
    tentative: bool = False  # it gives way where the run shows that the program means what it says

    def __post_init__(self) -> None:
        if self.reading not in READINGS:
            raise VerifierError(f"unknown reading {self.reading!r}; the readings are {', '.join(READINGS)}")

    @staticmethod
    def parse(text: str) -> Assumption:
        """`READING`, or `READING@PATH:LINE`."""
        reading, at, place = text.partition("@")
        if not at:
            return Assumption(reading)
        found = re.fullmatch(r"(.+):(\d+)", place)
        if found is None:
            raise VerifierError(f"cannot read the assumption {text!r}; write READING or READING@PATH:LINE")
        return Assumption(reading, (Lines(found[1], int(found[2]), int(found[2])),))

    def __str__(self) -> str:
        return f"{self.reading}@{self.where[0].path}:{self.where[0].first}" if self.where else self.reading


@dataclass(frozen=True)
class Options:
    steps: int = 10  # of each optimizer; of each backward call, in a program without one
    timeout: float = 600.0  # seconds, for each run
    seed: int = 0
    rtol: float = 1e-4
    atol: float = 0.0  # on top of a floor that scales with the gradients
    assume: tuple[Assumption, ...] = ()
    cpu: bool = False  # run code that hard-codes CUDA where there is none

    def __post_init__(self) -> None:
        if self.steps < 1:
            raise VerifierError(f"steps must be at least 1, not {self.steps}")
        if not self.timeout > 0:
            raise VerifierError(f"the timeout must be above 0 seconds, not {self.timeout}")
        if not 0 <= self.seed < 2**32:
            raise VerifierError(f"the seed must be between 0 and {2**32 - 1}, not {self.seed}")
        if not 0 <= self.rtol < 1:
            raise VerifierError(f"rtol must be at least 0 and below 1, not {self.rtol}")
        if not 0 <= self.atol < math.inf:
            raise VerifierError(f"atol must be finite and at least 0, not {self.atol}")
