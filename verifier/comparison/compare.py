"""Compares two runs: losses, parameters, and gradients where they are consumed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from verifier.comparison.pairing import pair_tensors
from verifier.comparison.tolerance import distance, is_noise
from verifier.options import Options
from verifier.records.recording import Identity, Passed, Recording, Sample, Series
from verifier.records.run import Run
from verifier.report import Ending, TensorResult

Pairs = Iterable[tuple[Sample | None, Sample | None]]


@dataclass
class Comparison:
    results: dict[tuple[str, str], TensorResult] = field(default_factory=dict)  # by name and quantity
    differences: list[tuple[float, str]] = field(default_factory=list)  # each with its place in the order of events
    notes: list[str] = field(default_factory=list)
    other_variables: list[TensorResult] = field(default_factory=list)  # the script's own, where they end differently
    gradients: int = 0  # compared, and present on both sides
    last_gradient: dict[int, int] = field(default_factory=dict)  # by id of the actual process: the last one's order

    @property
    def agrees(self) -> bool:
        return not self.differences

    @property
    def first_difference(self) -> str | None:
        return min(self.differences, key=lambda difference: difference[0])[1] if self.differences else None

    @property
    def tensors(self) -> tuple[TensorResult, ...]:
        return tuple(self.results.values())


def compare(expected: Run, actual: Run, options: Options, *, lenient: bool = False) -> Comparison:
    """A run that raised is compared as far as it got. `lenient` says that `expected` is a reference run."""
    comparison = Comparison()
    endings = {expected.outcome.ending, actual.outcome.ending}
    whole = expected.outcome.ran and actual.outcome.ran
    if whole and len(endings) > 1:
        comparison.differences.append((math.inf, "one version ended while the other went on training"))
    if whole and len(expected.trainers) != len(actual.trainers):
        counts = f"{len(actual.trainers)} processes computed gradients instead of {len(expected.trainers)}"
        comparison.differences.append((math.inf, counts))
    # Stopping falls between two optimizers' steps, whose order a right fix may change.
    slack = math.inf if not whole else 1 if Ending.STOPPED in endings else 0
    for index, (first, second) in enumerate(zip(expected.trainers, actual.trainers, strict=False)):
        prefix = f"process {index}: " if len(actual.trainers) > 1 else ""
        _ProcessComparer(first, second, comparison, options, prefix, slack, lenient).compare()
    return comparison


@dataclass
class _ProcessComparer:
    expected: Recording
    actual: Recording
    comparison: Comparison
    options: Options
    prefix: str
    slack: float  # by how many samples two series may differ in length
    lenient: bool

    def compare(self) -> None:
        expected, actual = self.expected, self.actual
        self._losses()
        self._passes(expected.returned, actual.returned, "returned gradient")
        names: set[str] = set()
        for first, second in pair_tensors(expected.tensors.values(), actual.tensors.values()):
            label = (second or first or _NOBODY).label
            name = next(name for name in _numbered(label) if name not in names)
            names.add(name)
            self._tensor(name, first, second)
        if self._ended_alike:
            self._buffers_and_variables()

    @property
    def _aligned(self) -> bool:
        return self.slack > 0 or len(self.expected.losses) == len(self.actual.losses)

    @property
    def _ended_alike(self) -> bool:
        counts = [(run.step_count, len(run.losses)) for run in (self.expected, self.actual)]
        return self.slack == 0 or (self.slack == 1 and counts[0] == counts[1])

    def _losses(self) -> None:
        expected, actual = self.expected.losses, self.actual.losses
        pairs = [(a, b) for a, b in zip(expected, actual, strict=False) if a.comparable and b.comparable]
        if len(pairs) < min(len(expected), len(actual)):
            self._note("losses that hold a running total were not compared")
        if self._aligned and all(self._same_samples(a.samples, b.samples) for a, b in pairs):
            self._passes([a for a, _ in pairs], [b for _, b in pairs], "loss")
        elif self._same_totals():
            self._note("the backward passes are grouped or ordered differently; their losses were compared in sum")
        elif not self._aligned and not all(passed.comparable for passed in expected):
            self._note("the losses could not be lined up")
        else:
            self._passes([a for a, _ in pairs], [b for _, b in pairs], "loss")
            if not self._aligned:
                self._differ(math.inf, f"{len(actual)} backward passes ran instead of {len(expected)}")

    def _same_samples(self, first: list[Sample], second: list[Sample]) -> bool:
        return all(distance(a, b, self.options).agrees for a, b in itertools.zip_longest(first, second))

    def _same_totals(self) -> bool:
        """Up to the last step that both took, where the runs were stopped."""
        totals, sizes = [], []
        for run, other in ((self.expected, self.actual), (self.actual, self.expected)):
            steps = sorted({s.order for samples in run.updated.values() for s in samples})[: other.step_count]
            end = steps[-1] if steps and self.slack else math.inf
            samples = [sample for passed in run.losses for sample in passed.samples if sample.order < end]
            values = [value for sample in samples if sample.numbers for value in sample.numbers.values()]
            totals.append(sum(values))
            sizes.append(sum(map(abs, values)))
        return bool(abs(totals[0] - totals[1]) <= self.options.atol + self.options.rtol * 0.1 * max(sizes))

    def _passes(self, expected: Sequence[Passed], actual: Sequence[Passed], quantity: str) -> None:
        for first, second in zip(expected, actual, strict=False):
            for index, pair in enumerate(itertools.zip_longest(first.samples, second.samples)):
                suffix = f"[{index}]" if len(second.samples) > 1 else ""
                self._series(f"{second.place or 'a library call'}{suffix}", quantity, [pair])
        if not self.slack and len(expected) != len(actual):
            self._differ(math.inf, f"autograd.grad was called {len(actual)} times instead of {len(expected)}")

    def _tensor(self, name: str, first: Identity | None, second: Identity | None) -> None:
        def both(expected: Series, actual: Series) -> tuple[list[Sample], list[Sample]]:
            return expected.get(first.number, []) if first else [], actual.get(second.number, []) if second else []

        expected, actual = self.expected, self.actual
        consumed = both(expected.consumed, actual.consumed)
        self._series(name, "gradient", self._in_step(*consumed))
        # An adaptive optimizer blows a gradient of rounding noise up to whole steps.
        only_noise = all(samples and all(map(is_noise, samples)) for samples in consumed)
        if not only_noise:
            self._series(name, "value", self._in_step(*both(expected.updated, actual.updated)))
        reads = both(expected.read, actual.read)
        self._series(name, "gradient", _by_pass(*reads, common=True) if self._aligned else zip(*reads, strict=False))
        if expected.step_count or actual.step_count:
            self._note_unconsumed(name, first, second, consumed)
        elif (first and second) or any(t and (t.name or t.parameter) for t in (first, second)):
            if self._aligned:
                last = min(len(expected.losses), len(actual.losses))
                self._series(name, "gradient", _by_pass(*both(expected.accumulated, actual.accumulated), last=last))
                self._series(name, "value", _by_pass(*both(expected.held, actual.held), common=True))
            else:
                gradients = both(expected.accumulated, actual.accumulated)
                self._series(name, "gradient", itertools.zip_longest(gradients[0][-1:], gradients[1][-1:]))
            if self._ended_alike:
                self._series(
                    name, "gradient", zip(*both(expected.final_gradients, actual.final_gradients), strict=False)
                )
        if self._ended_alike and not only_noise:
            self._series(name, "value", zip(*both(expected.final_values, actual.final_values), strict=False))

    def _in_step(self, expected: list[Sample], actual: list[Sample]) -> Pairs:
        close = abs(len(expected) - len(actual)) <= self.slack and (self.slack > 1 or (expected and actual))
        return zip(expected, actual, strict=False) if close else itertools.zip_longest(expected, actual)

    def _note_unconsumed(
        self, name: str, first: Identity | None, second: Identity | None, consumed: tuple[list[Sample], list[Sample]]
    ) -> None:
        had = first is not None and first.number in self.expected.reached
        has = second is not None and second.number in self.actual.reached
        known = any(tensor and (tensor.name or tensor.parameter) for tensor in (first, second))
        if had != has and known and not any(consumed) and self.slack <= 1:
            self._note(f"the gradient of {name} {'appeared' if has else 'vanished'}, but no optimizer consumes it")

    def _buffers_and_variables(self) -> None:
        expected, actual = self.expected, self.actual
        for name in expected.buffers.keys() & actual.buffers.keys():
            # A reference run makes other forward passes than a right program, which running statistics count.
            if not (self.lenient and name in expected.statistics):
                self._series(name, "buffer", [(expected.buffers[name], actual.buffers[name])])
        for name in sorted(expected.variables.keys() & actual.variables.keys()):
            gap = distance(expected.variables[name], actual.variables[name], self.options, any_dtype=True)
            if not gap.agrees:
                result = TensorResult(
                    self.prefix + name, "variable", False, gap.absolute, gap.relative, "the end", gap.change
                )
                self.comparison.other_variables.append(result)

    def _series(self, name: str, quantity: str, pairs: Pairs) -> None:
        comparison, name = self.comparison, self.prefix + name
        for expected, actual in pairs:
            result = comparison.results.get((name, quantity)) or TensorResult(name, quantity, True, 0.0, 0.0)
            sample = actual or expected
            if not result.agrees or sample is None:
                return
            gap = distance(expected, actual, self.options, any_dtype=quantity == "buffer")  # an index may be widened
            if quantity.endswith("gradient") and actual and expected and actual.numbers and expected.numbers:
                comparison.gradients += 1
                process = id(self.actual)
                comparison.last_gradient[process] = max(comparison.last_gradient.get(process, -1), actual.order)
            comparison.results[name, quantity] = replace(
                result,
                agrees=gap.agrees,
                max_absolute=max(result.max_absolute, gap.absolute),
                max_relative=max(result.max_relative, gap.relative),
                first_difference=None if gap.agrees else sample.moment,
                change=gap.change,
                finite=result.finite and (actual is None or actual.numbers is None or actual.numbers.finite),
            )
            if not gap.agrees:
                self._differ(sample.order, sample.moment)

    def _differ(self, order: float, text: str) -> None:
        self.comparison.differences.append((order, text))

    def _note(self, text: str) -> None:
        self.comparison.notes.append(self.prefix + text)


_NOBODY = Identity(0, None, (), 0, False)


def _numbered(label: str) -> Iterable[str]:
    return itertools.chain([label], (f"{label} ({count})" for count in itertools.count(2)))


def _by_pass(expected: list[Sample], actual: list[Sample], *, common: bool = False, last: float = math.inf) -> Pairs:
    first, second = ({sample.passes: sample for sample in samples} for samples in (expected, actual))
    numbers = first.keys() & second.keys() if common else first.keys() | second.keys()
    return [(first.get(number), second.get(number)) for number in sorted(numbers) if number <= last]
