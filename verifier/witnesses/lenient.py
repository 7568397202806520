"""Repeats the reference run until its plan holds every leniency that the program needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from verifier.observations import LIFETIME_FAULTS, Observation
from verifier.options import Assumption
from verifier.records.run import Run
from verifier.witnesses.readings import ALWAYS, Fault, choose_reading, faults_of

MOST_RUNS = 8


@dataclass(frozen=True)
class Reference:
    run: Run
    plan: Mapping[str, str]
    taken: Sequence[tuple[Fault, str | None]]  # each fault with its reading
    doubt: str | None  # why its numbers are no reference

    @property
    def observations(self) -> tuple[Observation, ...]:
        found = [fault.taken(reading) for fault, reading in self.taken]
        cutting = {seen.place for seen in found if seen.kind in ("variable-cut", "volatile")}
        return tuple(seen for seen in found if seen.kind != "variable-no-graph" or seen.place not in cutting)

    @property
    def faults(self) -> tuple[Observation, ...]:
        return tuple(observation for observation in self.observations if not observation.harmless)

    @property
    def ways(self) -> int:
        return max((len(fault.choices[reading]) for fault, reading in self.taken if reading), default=1)


def find_reference(
    run_with: Callable[[Mapping[str, str]], Run], assume: Sequence[Assumption], way: int = 0
) -> Reference:
    plan: dict[str, str] = {}
    planned: dict[object, tuple[Fault, str | None]] = {}  # a leniency hides its fault from the runs after it
    last_failure = None
    for _ in range(MOST_RUNS):
        run = run_with(plan)
        faults = faults_of(run)
        chosen = [(fault, choose_reading(fault, faults, assume)) for fault in faults]
        wanting = [(fault, reading) for fault, reading in chosen if fault.entries(reading, way).keys() - plan.keys()]
        failure = None if run.outcome.ran or run.outcome.passes else (run.outcome.error, run.outcome.error_place)
        if not wanting or (failure and failure == last_failure):  # no leniency gets it to a gradient
            break
        last_failure = failure
        # One fault can make a run show others that are not there, so the most basic are settled first.
        first = min(_urgency(fault) for fault, _ in wanting)
        for fault, reading in wanting:
            if _urgency(fault) == first:
                planned[fault.identity] = (fault, reading)
                plan = {**fault.entries(reading, way), **plan}
    taken = {fault.identity: (fault, _in_effect(fault, reading, plan)) for fault, reading in chosen} | planned
    return Reference(run, plan, list(taken.values()), "its faults did not settle" if wanting else _doubt(run))


def _urgency(fault: Fault) -> int:
    return 0 if ALWAYS in fault.choices else 2 if fault.observation.kind in LIFETIME_FAULTS else 1


def _in_effect(fault: Fault, reading: str | None, plan: Mapping[str, str]) -> str | None:
    """The writes of one statement share their entry in the plan, and so their reading."""
    is_cloned = "clone" in fault.choices and fault.entries("clone", 0).keys() <= plan.keys()
    return "clone" if is_cloned else reading


def _doubt(run: Run) -> str | None:
    for event in run.events("unreliable"):
        return str(event["reason"]) + "".join(f" ({path}:{line})" for path, line, *_ in event["place"])
    return None
