"""Chooses the reading of each ambiguous fault: the one assumed for it, or else the one that the evidence favours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from verifier.diffs.changed_code import code_of, corresponding_lines
from verifier.observations import HEALTH, Observation, Place
from verifier.options import Assumption, Lines
from verifier.records.run import Run
from verifier.versions import Version

ALWAYS = ""  # the choice of a fault that has one reading
AS_WRITTEN = "as-written"
_CUTS = ("variable-cut", "rewrapped", "missing-create-graph")
_SYNONYMS = {"cut": "constant", "constant": "cut"}  # a rule and a run may class one reused value differently


@dataclass(frozen=True)
class Fault:
    observation: Observation
    choices: Mapping[str, Sequence[Mapping[str, str]]]  # for each reading, the ways to take it, as entries of a plan

    @property
    def identity(self) -> object:
        return self.observation.kind, tuple(self.observation.places.items()), tuple(self.observation.library.items())

    def entries(self, reading: str | None, way: int) -> Mapping[str, str]:
        ways = self.choices.get(reading or ALWAYS) or [{}]
        return ways[min(way, len(ways) - 1)]

    def taken(self, reading: str | None) -> Observation:
        observation = self.observation
        details = {**observation.details, "reading": reading} if reading else observation.details
        return replace(observation, details=details, harmless=reading == AS_WRITTEN or self._changes_nothing())

    def _changes_nothing(self) -> bool:
        kind, details = self.observation.kind, self.observation.details
        is_byte_mask = (
            kind == "mask-dtype"
            and details["silent"]
            and details["operation"] in ("where", "__getitem__", "__setitem__")
        )
        return bool(is_byte_mask or kind == "variable-no-graph" or (kind == "volatile" and not self.choices))


def faults_of(run: Run) -> list[Fault]:
    found: dict[object, Fault] = {}
    for process in run.processes:
        latest = {event["number"]: event for _, event in process.others if event["event"] == "fault"}
        for fault in map(_read_fault, latest.values()):
            found.setdefault(fault.identity, fault)
    return list(found.values())


def _read_fault(event: dict[str, Any]) -> Fault:
    places = {role: tuple(Place(*place) for place in stack) for role, stack in event["places"].items() if stack}
    choices = event["choices"]
    if event["kind"] in (*_CUTS, *HEALTH) and event["details"].get("silent", True):
        choices = {**choices, AS_WRITTEN: [{}]}
    library = {role: Place(*place) for role, place in event["library"].items()}
    return Fault(Observation(event["kind"], places, event["details"], library=library), choices)


def choose_reading(fault: Fault, others: Sequence[Fault], assumptions: Sequence[Assumption]) -> str | None:
    """None where the fault has only one."""
    if not set(fault.choices) - {ALWAYS}:
        return None
    observation = fault.observation
    main = observation.places.get(observation.main_role, ())
    related = [place for role, stack in observation.places.items() if role != "backward" for place in stack]
    for places in (main[:1], main, related):
        for assumption in reversed(assumptions):
            if any(_covers(assumption, place) for place in places):
                for reading in (assumption.reading, _SYNONYMS.get(assumption.reading)):
                    if reading in fault.choices and not (
                        assumption.tentative and _contradicts(observation, others, reading)
                    ):
                        return reading
    general = [assumption.reading for assumption in reversed(assumptions) if not assumption.where]
    return next((reading for reading in general if reading in fault.choices), None) or _favoured(fault, others)


def moved(assumptions: Sequence[Assumption], old: Version, new: Version) -> list[Assumption]:
    """The same assumptions, about the lines of the new version."""
    result = []
    for assumption in assumptions:
        where = tuple(
            Lines(lines.path, *span)
            for lines in assumption.where
            for span in corresponding_lines(code_of(old, lines.path), code_of(new, lines.path), lines.first, lines.last)
        )
        if where or not assumption.where:
            result.append(replace(assumption, where=where))
    return result


def _contradicts(fault: Observation, others: Sequence[Fault], reading: str | None) -> bool:
    seen = fault.details
    if fault.kind == "stale-forward":
        return reading == "replay" and _is_fixed_target(fault, others)
    if fault.kind not in _CUTS or not seen["silent"] or not seen["reaches_loss"]:
        return False
    if fault.kind == "variable-cut":
        return bool(seen["is_target"] or seen["new_leaf"] or (seen["weighs"] and not seen["starved"]))
    return not _is_accident(fault.kind, seen)


def _covers(assumption: Assumption, place: Place) -> bool:
    return any(lines.path == place.path and lines.first <= place.line <= lines.last for lines in assumption.where)


def _favoured(fault: Fault, others: Sequence[Fault]) -> str:
    kind, seen = fault.observation.kind, fault.observation.details
    if kind in HEALTH:
        return AS_WRITTEN if AS_WRITTEN in fault.choices else next(iter(fault.choices))
    match kind:
        case "stale-forward":
            return "constant" if _is_fixed_target(fault.observation, others) else "replay"
        case "changed-meaning":
            return AS_WRITTEN
        case "carried-state":
            return "cut"
        case "second-backward":
            return "retain"
        case "leaf-write" | "view-write":
            computes = (seen["source_has_graph"], seen["in_forward"], not seen["trained"])
            return "clone" if seen["view_reaches_loss"] or sum(map(bool, computes)) >= 2 else "no-grad"
    return next(iter(fault.choices)) if not seen["silent"] or _is_accident(kind, seen) else AS_WRITTEN


def _is_fixed_target(stale: Observation, others: Sequence[Fault]) -> bool:
    """It is compared with a fresh copy of itself, or goes into one loss with such a value and is trained otherwise."""
    beside = [
        other.observation
        for other in others
        if other.observation.places.get("backward") == stale.places.get("backward")
    ]
    has_snapshot = any(other.details.get("mirrored") for other in beside)
    return bool(stale.details["mirrored"] or (has_snapshot and stale.details["other_path"]))


def _is_accident(kind: str, seen: Mapping[str, Any]) -> bool:
    """Whether a cut that raises nothing still cannot have been meant."""
    if not seen["reaches_loss"] or seen["new_leaf"]:
        return False
    trainable = seen["owned"] or not seen["has_optimizer"]
    if kind == "missing-create-graph":
        return bool(trainable and (seen["only_path"] or (seen["residual"] and not seen["of_parameters"])))
    if seen["is_target"]:
        return False
    if kind == "variable-cut":
        stands_in = seen["written"] and (seen["starved"] or not (seen["weighs"] or seen["residual"]))
        return bool(stands_in or (trainable and seen["only_path"]) or (seen["starved"] and seen["owned"]))
    return bool(seen["only_path"] or (seen["starved"] and (seen["owned"] or not seen["single"])))
