"""What the verifier returns. All of it is plain data."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from verifier.observations import Observation, Place


class Verdict(StrEnum):
    MATCH = "match"  # both versions ran and agree
    REPAIRED = "repaired"  # before raised; after agrees with the reference run
    CORRECTED = "corrected"  # before ran and differs; after agrees with the reference run
    MISMATCH = "mismatch"  # after ran and agrees with neither
    FAILED = "failed"  # after raised
    INCONCLUSIVE = "inconclusive"

    @property
    def verified(self) -> bool:
        return self in (Verdict.MATCH, Verdict.REPAIRED, Verdict.CORRECTED)


class Cause(StrEnum):
    """Why a verdict is inconclusive."""

    NOT_FOUND = "command-not-found"
    NO_PROBE = "probe-not-loaded"
    NO_TORCH = "no-torch"
    OLD_TORCH = "torch-too-old"
    NO_GRADIENT = "no-gradient"
    TIMED_OUT = "timed-out"
    KILLED = "killed"
    ESCAPED = "ran-original-code"
    NOT_REPEATABLE = "not-repeatable"
    NOT_FINITE = "not-finite"
    LINES_NOT_RUN = "changed-lines-not-run"
    NO_REFERENCE = "no-reference"
    OTHER_READING = "other-reading"
    OTHER_RESULTS = "other-results"
    OTHER_START = "other-initial-values"
    OTHER_DRAWS = "other-random-draws"
    OTHER_PARAMETERS = "other-parameters"
    ROUNDING = "within-rounding"
    NEVER_STEPPED = "optimizer-never-stepped"
    PROBE_FAILED = "probe-failed"
    STAND_IN = "stand-in"
    FILES_CHANGED = "files-changed"


@dataclass(frozen=True)
class Problem:
    cause: Cause
    reason: str
    advice: str


class Ending(StrEnum):
    FINISHED = "finished"
    STOPPED = "stopped"  # by the verifier, after the steps asked for
    RAISED = "raised"
    TIMED_OUT = "timed-out"
    KILLED = "killed"
    NOT_STARTED = "not-started"


@dataclass(frozen=True)
class Outcome:
    """How one run ended."""

    ending: Ending
    status: int | None = None  # the exit status; minus the signal's number if one ended it
    error: str | None = None  # the uncaught exception, if Python reported one
    error_place: Place | None = None
    steps: int = 0  # of the optimizer that took the most
    passes: int = 0  # calls of backward and autograd.grad
    output: str = ""  # the end of what it printed
    autograd_error: bool = False  # it was autograd that raised

    @property
    def ran(self) -> bool:
        return self.ending in (Ending.FINISHED, Ending.STOPPED)


@dataclass(frozen=True)
class TensorResult:
    """One tensor over all the steps compared. For one of over 4,096 elements, the figures are of a sketch of it."""

    name: str
    # "loss", "gradient", "value", "returned gradient", "buffer", "optimizer", "scheduler", "variable" or "result"
    quantity: str
    agrees: bool
    max_absolute: float  # up to and including the first step that differs
    max_relative: float  # as a share of the tensor's largest element
    first_difference: str | None = None  # such as "step 2"
    change: str | None = None  # "appeared", "vanished", "shape", "dtype" or "nan"
    finite: bool = True


@dataclass(frozen=True)
class ChangedLines:
    """A changed statement of the new version, or the one that stands where some were removed."""

    path: str
    first: int
    last: int
    ran: bool
    before_gradient: bool  # it ran before some gradient that was compared


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    reason: str
    advice: str | None = None
    cause: Cause | None = None
    # What the numbers showed as far as they go, also where a later crash or a line that never ran decides the verdict.
    agreement: Verdict | None = None
    crash_unrelated: bool = False  # after raised, and so does the original at the same point, with its faults excused
    compared_with: str | None = None  # "before" or "reference"
    first_difference: str | None = None
    tensors: tuple[TensorResult, ...] = ()
    changed_lines: tuple[ChangedLines, ...] = ()
    faults: tuple[Observation, ...] = ()  # of the original
    remaining: tuple[Observation, ...] = ()  # faults that the new version still has
    notes: tuple[str, ...] = ()
    touched: tuple[str, ...] = ()  # real files that changed while the program ran
    before: Outcome | None = None
    after: Outcome | None = None
    reference: Outcome | None = None

    @property
    def verified(self) -> bool:
        return self.verdict.verified


@dataclass(frozen=True)
class Inspection:
    """The faults and facts of one version."""

    observations: tuple[Observation, ...]
    outcome: Outcome  # of the reference run
    problem: Problem | None = None  # why the run says little or nothing
    notes: tuple[str, ...] = ()

    @property
    def faults(self) -> tuple[Observation, ...]:
        return tuple(observation for observation in self.observations if not observation.harmless)
