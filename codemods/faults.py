"""The faults that a run can observe, as typed records. `verifier.Observation` says what each field means.

A field of type `NodeAt` is a place. An observation that lacks a place with no default is passed over.
"""

from __future__ import annotations

from dataclasses import replace
from typing import get_type_hints

from codemods.observations import Observation
from codemods.project import Project
from codemods.syntax.places import NodeAt, locate

KINDS: dict[str, type[ObservedFault]] = {}


class ObservedFault:
    def __init_subclass__(cls, kind: str = "") -> None:
        KINDS.update({kind: cls} if kind else {})


class Write(ObservedFault):
    write: NodeAt
    view: NodeAt | None = None


class ExpandedWrite(Write, kind="expanded-write"): ...


class GradOutputWrite(Write, kind="grad-output-write"): ...


class OverlappingWrite(Write, kind="overlapping-write"): ...


class SavedWrite(Write, kind="saved-write"):
    saved: NodeAt | None = None
    module: NodeAt | None = None
    saved_as: str = "input"
    operation: str = "this"
    silent: bool = False


class WriteToLeaf(Write):
    born: NodeAt | None = None
    trained = parameter = owned = source_has_graph = in_forward = view_reaches_loss = False


class LeafWrite(WriteToLeaf, kind="leaf-write"): ...


class ViewWrite(WriteToLeaf, kind="view-write"):
    of: str = ""


class OldValue(ObservedFault):
    made: NodeAt
    use: NodeAt | None = None
    backward: NodeAt | None = None


class StaleForward(OldValue, kind="stale-forward"):
    reading: str = ""
    owned = stepped = silent = mirrored = False


class CarriedState(OldValue, kind="carried-state"): ...


class LostLeaf(OldValue, kind="lost-leaf"): ...


class SecondBackward(ObservedFault, kind="second-backward"):
    first: NodeAt
    second: NodeAt | None = None


class EarlyStep(ObservedFault, kind="early-step"):
    step: NodeAt
    backward: NodeAt | None = None
    saved: NodeAt | None = None


class UnusedInput(ObservedFault, kind="unused-input"):
    grad: NodeAt


class WrongBackward(ObservedFault, kind="wrong-backward"):
    method: NodeAt
    by_design: bool = False


class Misuse(ObservedFault):
    use: NodeAt
    dtype: str = ""
    silent: bool = False


class IndexDtype(Misuse, kind="index-dtype"):
    division: NodeAt | None = None
    overflow: NodeAt | None = None
    operation: str = "this"
    argument: str | int | None = None
    whole: bool = True


class MaskDtype(Misuse, kind="mask-dtype"): ...


class ViewStride(Misuse, kind="view-stride"): ...


class RemovedSpelling(Misuse, kind="removed-spelling"):
    spelling: str = ""


class Cut(ObservedFault):
    reading: str = ""
    silent: bool = True

    @property
    def is_accident(self) -> bool:
        """The run showed that the program cannot have meant it."""
        return self.reading != "as-written"


class MissingCreateGraph(Cut, kind="missing-create-graph"):
    grad: NodeAt
    backward: NodeAt | None = None
    silent = False


class VariableCut(Cut, kind="variable-cut"):
    call: NodeAt
    written = reaches_loss = False


class Rewrapped(Cut, kind="rewrapped"):
    call: NodeAt
    single: bool = False


class VariableNoGraph(ObservedFault, kind="variable-no-graph"):
    call: NodeAt


class GraphCut(ObservedFault, kind="graph-cut"):
    cut: NodeAt
    backward: NodeAt | None = None
    how: str = ""
    silent = True
    term = direct = False


class UnregisteredLayers(ObservedFault, kind="unregistered-layers"):
    assignment: NodeAt
    container: str = ""


class StaleOptimizer(ObservedFault, kind="stale-optimizer"):
    replacement: NodeAt
    optimizer: NodeAt | None = None
    stepped: bool = False


class OutOfOrder(ObservedFault):
    step: NodeAt


class UnclearedGradient(OutOfOrder, kind="uncleared-gradient"):
    backward: NodeAt


class WipedGradient(OutOfOrder, kind="wiped-gradient"):
    clearing: NodeAt
    backward: NodeAt


class IdleClip(OutOfOrder, kind="idle-clip"):
    clip: NodeAt


class ScaledClip(OutOfOrder, kind="scaled-clip"):
    clip: NodeAt


class FalseFreeze(ObservedFault, kind="false-freeze"):
    assignment: NodeAt
    of_module: bool = True


class ReentrantCheckpoint(ObservedFault, kind="reentrant-checkpoint"):
    call: NodeAt


class InferenceTensor(ObservedFault, kind="inference-tensor"):
    use: NodeAt
    made: NodeAt | None = None


class NanGradient(ObservedFault, kind="nan-gradient"):
    operation: NodeAt
    source: NodeAt | None = None
    backward: NodeAt | None = None
    stage: str = "backward"
    node: str = ""
    number: int = 1
    nan: bool = True


class KeptGraph(ObservedFault, kind="kept-graph"):
    total: NodeAt


class IdleParameters(ObservedFault, kind="idle-parameters"):
    made: NodeAt
    cut: NodeAt | None = None
    name = lacks = ""
    whole_optimizer: bool = False


def record_of(project: Project, observation: Observation) -> ObservedFault | None:
    if (kind := KINDS.get(observation.kind)) is None:
        return None
    fault = kind()
    vars(fault).update({name: value for name, value in observation.details.items() if name in dir(kind)})
    for role, stack in observation.places.items():
        sources = ((project.source(place.path), place) for place in stack)
        if found := [at for source, place in sources if source and (at := locate(source, place))]:
            setattr(fault, role, replace(found[0], callers=tuple(found[1:])))
    return fault if all(hasattr(fault, name) for name in get_type_hints(kind)) else None
