"""Reads back what the probe recorded in one process."""

from __future__ import annotations

import array
import collections
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

END = "the end"


@dataclass(frozen=True)
class Numbers:
    """A tensor's sketch, which stays on disk until it is compared."""

    file: Path
    shape: tuple[int, ...]
    dtype: str
    code: str
    offset: int
    size: int
    largest: float
    finite: bool

    @property
    def count(self) -> int:
        return self.size // array.array(self.code).itemsize

    @property
    def digest(self) -> int:
        return zlib.crc32(self.raw())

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
    is_initial: bool = True  # it was first seen before any step

    @property
    def label(self) -> str:
        return self.name or f"a {'parameter' if self.parameter else 'leaf'} of shape {list(self.shape)}"


@dataclass(frozen=True)
class Passed:
    """The losses of one backward, or the gradients that one `autograd.grad` returned."""

    samples: list[Sample]
    place: str
    comparable: bool = True


Line = tuple[str, int]


@dataclass(frozen=True)
class Result:
    """A tensor that the program printed, saved, or turned into Python's or NumPy's numbers."""

    line: Line
    key: str  # within what was saved
    sample: Sample
    progress: float


@dataclass(frozen=True)
class Variable:
    value: Sample | float
    is_temporary: bool = False  # gradients passed through it
    is_global: bool = False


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
    variables: dict[str, Variable] = field(default_factory=dict)
    settings: dict[int, dict[str, float]] = field(default_factory=dict)  # of each tensor's optimizer
    moments: dict[int, dict[str, Sample]] = field(default_factory=dict)  # and its state for that tensor
    idle: list[str] = field(default_factory=list)  # the optimizers that never stepped
    schedulers: list[tuple[str, dict[str, float]]] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    printed: list[tuple[Line, str, float]] = field(default_factory=list)  # each with the progress when it was printed
    written: list[tuple[Line, str]] = field(default_factory=list)  # the texts of its files
    is_muted: bool = False  # its later output, and its numbers, may come from values that are known to be stale
    draws: dict[str, list[int]] = field(default_factory=dict)  # the generators' states, at each kind of event
    precisions: set[str] = field(default_factory=set)  # of autocast
    is_test: bool = False
    has_drawn: bool = False
    has_ended: bool = False
    reached: set[int] = field(default_factory=set)
    steps: int = 0
    step_count: int = 0  # of all optimizers together
    others: list[tuple[int, dict[str, Any]]] = field(default_factory=list)  # the events that hold no numbers

    @property
    def trained(self) -> set[int]:
        """The tensors that a gradient reached."""
        series = (*self.consumed.items(), *self.read.items())
        return self.reached | {number for number, samples in series if any(sample.numbers for sample in samples)}

    @property
    def progress(self) -> int:
        """Steps so far; or passes, until there is a step."""
        return self.step_count or self.passes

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
        if "draws" in event:
            recording.draws.setdefault(event["event"], []).append(event["draws"])
        match event["event"]:
            case "rank":
                recording.rank = tuple(event["rank"])
            case "tensor":
                fields = (event["name"], tuple(event["shape"]), event["digest"], event["parameter"])
                recording.tensors[event["number"]] = Identity(event["number"], *fields, not recording.step_count)
            case "backward":
                moment = self._during(f"backward {len(recording.losses) + 1}")
                recording.losses.append(self._passed(event, "losses", moment))
                recording.reached.update(event["reached"])
                self._extend(recording.accumulated, event["gradients"], moment, gradients=True)
                self._extend(recording.held, event["values"], moment)
                recording.is_test = recording.is_test or event["testing"]
            case "grad":
                moment = self._during(f"autograd.grad call {len(recording.returned) + 1}")
                recording.returned.append(self._passed(event, "gradients", moment, gradients=True))
            case "consume":
                self._extend(recording.consumed, event["gradients"], f"step {event['step']}", gradients=True)
            case "step":
                self._extend(recording.updated, event["values"], f"step {event['step']}")
                recording.steps = max(recording.steps, event["step"])
                recording.step_count += 1
            case "read":
                moment = f"the read after backward {len(recording.losses)}"
                self._extend(recording.read, event["gradients"], moment, gradients=True)
            case "result":
                sample = self._sample(event["value"], f"step {recording.steps + 1}")
                recording.results.append(Result(tuple(event["place"]), event["key"], sample, recording.progress))
            case "printed" if not recording.is_muted:
                recording.printed.append((tuple(event["place"]), event["text"], recording.progress))
            case "written" if not recording.is_muted:
                recording.written.append((tuple(event["place"]), event["text"]))
            case "muted":
                recording.is_muted = True
            case "precision":
                recording.precisions.add(event["dtype"])
            case "end":
                self._end(event)
            case _:
                recording.others.append((order, event))

    def _during(self, moment: str) -> str:
        return f"step {self.recording.steps + 1} ({moment})" if self.recording.steps else moment

    def _end(self, event: dict[str, Any]) -> None:
        recording = self.recording
        recording.has_ended, recording.has_drawn = True, event["has_drawn"]
        self._extend(recording.final_values, event["values"], END)
        self._extend(recording.final_gradients, event["gradients"], END, gradients=True)
        recording.buffers = {name: self._sample(buffer["value"], END) for name, buffer in event["buffers"].items()}
        recording.statistics = {name for name, buffer in event["buffers"].items() if buffer["statistic"]}
        for name, held in event["variables"].items():
            value = held["number"] if "number" in held else self._sample(held["value"], END)
            recording.variables[name] = Variable(value, held.get("temporary", False), held.get("global", False))
        recording.settings = {number: settings for numbers, settings in event["settings"] for number in numbers}
        for key, number, sketch in event["moments"]:
            recording.moments.setdefault(number, {})[key] = self._sample(sketch, END)
        recording.idle = [f"the {kind} of {recording.tensors[number].label}" for kind, number in event["idle"]]
        recording.schedulers = [(kind, fields) for kind, fields in event["schedulers"]]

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
        numbers = None if sketch is None else Numbers(self._numbers, **{**sketch, "shape": tuple(sketch["shape"])})
        return Sample(numbers, moment, self._order, len(self.recording.losses), scale)


def _scale(sketches: list[dict[str, Any] | None]) -> float:
    return max((float(sketch["largest"]) for sketch in sketches if sketch), default=0.0)
