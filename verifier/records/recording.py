"""Reads back what the probe recorded in one process."""

from __future__ import annotations

import array
import collections
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Numbers:
    """A tensor's sketch, which stays on disk until it is compared."""

    file: Path
    shape: list[int]
    dtype: str
    code: str
    offset: int
    size: int
    largest: float
    finite: bool

    @property
    def count(self) -> int:
        return self.size // array.array(self.code).itemsize

    def raw(self) -> bytes:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)

    def values(self) -> array.array[Any]:
        return array.array(self.code, self.raw())


@dataclass(frozen=True)
class Sample:
    numbers: Numbers | None  # None is a gradient that is missing
    moment: str  # such as "step 2"
    order: int  # of its event in the process
    passes: int = 0  # backward passes so far
    scale: float = 0.0  # the largest gradient of the same event


@dataclass(frozen=True)
class Identity:
    """What finds a tensor again in another version."""

    number: int
    name: str | None
    shape: tuple[int, ...]
    digest: int  # of its values when it was first seen
    parameter: bool

    @property
    def label(self) -> str:
        return self.name or f"a {'parameter' if self.parameter else 'leaf'} of shape {list(self.shape)}"


@dataclass(frozen=True)
class Passed:
    """The losses of one backward, or the gradients that one `autograd.grad` returned."""

    samples: list[Sample]
    place: str
    comparable: bool = True


Series = dict[int, list[Sample]]  # by tensor


def _series() -> Series:
    return collections.defaultdict(list)


@dataclass
class Recording:
    rank: tuple[int, ...] = ()
    tensors: dict[int, Identity] = field(default_factory=dict)
    losses: list[Passed] = field(default_factory=list)
    returned: list[Passed] = field(default_factory=list)
    consumed: Series = field(default_factory=_series)  # gradients at their optimizer's steps
    updated: Series = field(default_factory=_series)  # values after those steps
    read: Series = field(default_factory=_series)
    accumulated: Series = field(default_factory=_series)  # gradients after each backward, until the first step
    held: Series = field(default_factory=_series)  # and the values then
    final_values: Series = field(default_factory=_series)
    final_gradients: Series = field(default_factory=_series)
    buffers: dict[str, Sample] = field(default_factory=dict)
    statistics: set[str] = field(default_factory=set)  # the buffers that count forward passes
    variables: dict[str, Sample] = field(default_factory=dict)
    reached: set[int] = field(default_factory=set)
    steps: int = 0
    step_count: int = 0  # of all optimizers together
    last_gradient: int = -1  # the order of the last event that consumed one
    others: list[tuple[int, dict[str, Any]]] = field(default_factory=list)  # the events that hold no numbers

    @property
    def passes(self) -> int:
        return len(self.losses) + len(self.returned)


def read_recording(file: Path) -> Recording:
    reader = _Reader(file.with_suffix(".numbers"))
    with file.open("rb") as lines:
        for order, line in enumerate(lines):
            if line.endswith(b"\n"):  # the last may have been cut off by a kill
                reader.take(order, json.loads(line))
    return reader.recording


class _Reader:
    def __init__(self, numbers: Path) -> None:
        self.recording = Recording()
        self._numbers = numbers
        self._order = 0

    def take(self, order: int, event: dict[str, Any]) -> None:
        self._order, recording = order, self.recording
        match event["event"]:
            case "rank":
                recording.rank = tuple(event["rank"])
            case "tensor":
                fields = (event["name"], tuple(event["shape"]), event["digest"], event["parameter"])
                recording.tensors[event["number"]] = Identity(event["number"], *fields)
            case "backward":
                moment = self._during(f"backward {len(recording.losses) + 1}")
                recording.losses.append(self._passed(event, "losses", moment))
                recording.reached.update(event["reached"])
                self._extend(recording.accumulated, event["gradients"], moment, gradients=True)
                self._extend(recording.held, event["values"], moment)
                recording.last_gradient = recording.last_gradient if recording.step_count else order
            case "grad":
                moment = self._during(f"autograd.grad call {len(recording.returned) + 1}")
                recording.returned.append(self._passed(event, "gradients", moment, gradients=True))
                recording.last_gradient = order
            case "consume":
                self._extend(recording.consumed, event["gradients"], f"step {event['step']}", gradients=True)
                recording.last_gradient = order
            case "step":
                self._extend(recording.updated, event["values"], f"step {event['step']}")
                recording.steps = max(recording.steps, event["step"])
                recording.step_count += 1
                recording.last_gradient = order
            case "read":
                moment = f"the read after backward {len(recording.losses)}"
                self._extend(recording.read, event["gradients"], moment, gradients=True)
                recording.last_gradient = order
            case "end":
                self._end(event)
            case _:
                recording.others.append((order, event))

    def _during(self, moment: str) -> str:
        return f"step {self.recording.steps + 1} ({moment})" if self.recording.steps else moment

    def _end(self, event: dict[str, Any]) -> None:
        recording = self.recording
        self._extend(recording.final_values, event["values"], "the end")
        self._extend(recording.final_gradients, event["gradients"], "the end", gradients=True)
        recording.buffers = {
            name: self._sample(buffer["value"], "the end") for name, buffer in event["buffers"].items()
        }
        recording.statistics = {name for name, buffer in event["buffers"].items() if buffer["statistic"]}
        recording.variables = {name: self._sample(value, "the end") for name, value in event["variables"].items()}

    def _passed(self, event: dict[str, Any], key: str, moment: str, *, gradients: bool = False) -> Passed:
        scale = _scale(event[key]) if gradients else 0.0
        place = "".join(f"{path}:{line}" for path, line, *_ in event["place"])
        samples = [self._sample(sketch, moment, scale) for sketch in event[key]]
        return Passed(samples, place, event.get("losses_comparable", True))

    def _extend(self, series: Series, pairs: list[Any] | None, moment: str, *, gradients: bool = False) -> None:
        scale = _scale([sketch for _, sketch in pairs or ()]) if gradients else 0.0
        for number, sketch in pairs or ():
            series[number].append(self._sample(sketch, moment, scale))

    def _sample(self, sketch: dict[str, Any] | None, moment: str, scale: float = 0.0) -> Sample:
        numbers = None if sketch is None else Numbers(self._numbers, **sketch)
        return Sample(numbers, moment, self._order, len(self.recording.losses), scale)


def _scale(sketches: list[dict[str, Any] | None]) -> float:
    return max((float(sketch["largest"]) for sketch in sketches if sketch), default=0.0)
