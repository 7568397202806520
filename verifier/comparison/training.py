"""Compares the training of one process in two runs: losses, gradients where they are consumed, weights and state."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from verifier.comparison.evidence import Comparison, Difference, Gaps
from verifier.comparison.pairing import pair_tensors
from verifier.comparison.tolerance import Distance, Level, Noise, Tolerance, is_faint
from verifier.records.recording import END, Identity, Passed, Recording, Sample, Series
from verifier.report import TensorResult

Pairs = Iterable[tuple[Sample | None, Sample | None]]

_STRICT = ("gradient", "returned gradient", "value")
_NOBODY = Identity(0, None, (), 0, False)


@dataclass
class TrainingComparer:
    expected: Recording
    actual: Recording
    comparison: Comparison
    tolerance: Tolerance
    prefix: str
    slack: float  # by how many samples two series may differ in length
    lenient: bool
    noise: Gaps
    unsteady: frozenset[tuple[str, str]]  # by name and quantity
    same_forwards: bool = True  # which running statistics count

    def compare(self) -> None:
        expected, actual, comparison = self.expected, self.actual, self.comparison
        pairs = pair_tensors(expected, actual)
        if any(a and b and a.is_initial and b.is_initial and a.digest != b.digest for a, b in pairs):
            self.tolerance = replace(self.tolerance, trusts_float64=False)  # one may have come through float32
        if bool(expected.losses) == bool(actual.losses) or not self._is_laid_out_otherwise("backward"):
            self._losses()
        is_even = abs(len(expected.returned) - len(actual.returned)) <= self.slack and bool(expected.returned) == bool(
            actual.returned
        )
        if is_even or not self._is_laid_out_otherwise("autograd.grad"):
            self._passes(expected.returned, actual.returned, "returned gradient")
        if self._has_one_optimizer:
            comparison.other_results.append(("optimizers", "only one version steps an optimizer", None))
        names: set[str] = set()
        trained = (expected.trained, actual.trained)
        for first, second in pairs:
            label = (second or first or _NOBODY).label
            name = next(name for name in _numbered(label) if name not in names)
            names.add(name)
            is_trained = any(t and t.number in numbers for t, numbers in zip((first, second), trained, strict=True))
            if is_trained:
                self._tensor(name, first, second)
                self._note_alignment(name, first, second)
            elif first and second:
                self._untrained(name, first, second)
            elif (first and first.number in expected.settings) or (second and second.number in actual.settings):
                self._note(f"{name} is in one version only, and got no gradient")
        comparison.twins.update({second.number: first.number for first, second in pairs if first and second})
        common = expected.draws.keys() & actual.draws.keys()
        kind = next((kind for kind in ("consume", "backward", "grad") if kind in common), None)
        if kind and any(a != b for a, b in zip(expected.draws[kind], actual.draws[kind], strict=False)):
            comparison.draws_differ = True
        comparison.has_drawn |= expected.has_drawn
        if self.ended_alike:
            self._buffers()
            self._schedulers()

    @property
    def ended_alike(self) -> bool:
        steps, passes = zip(*((run.step_count, len(run.losses)) for run in (self.expected, self.actual)), strict=True)
        # Two runs that were stopped are at the same place if they are equally far into a step.
        rates = [count / (step + 1) for step, count in zip(steps, passes, strict=True)]
        regrouped = not self.lenient and all(rate.is_integer() for rate in rates)
        return self.slack == 0 or (self.slack == 1 and steps[0] == steps[1] and (passes[0] == passes[1] or regrouped))

    @cached_property
    def _actual_names(self) -> set[tuple[str | None, tuple[int, ...]]]:
        return {(tensor.name, tensor.shape) for tensor in self.actual.tensors.values() if tensor.name}

    @property
    def _aligned(self) -> bool:
        return self.slack > 1 or len(self.expected.losses) == len(self.actual.losses)

    @property
    def _has_one_optimizer(self) -> bool:
        """The other version may update by hand, so the two are compared by their backward passes."""
        return self.slack <= 1 and bool(self.expected.step_count) != bool(self.actual.step_count)

    def _is_laid_out_otherwise(self, function: str) -> bool:
        """Where optimizers consume the gradients, it does not matter by which calls they came."""
        if self.lenient or self.slack > 1 or not (self.expected.step_count and self.actual.step_count):
            return False
        self._note(f"the versions call {function} differently, so gradients were compared where optimizers take them")
        return True

    def _losses(self) -> None:
        expected, actual = self.expected.losses, self.actual.losses
        pairs = [(a, b) for a, b in zip(expected, actual, strict=False) if a.comparable and b.comparable]
        if len(pairs) < min(len(expected), len(actual)):
            self._note("losses that hold a running total were not compared")
        aligned = self._aligned or self.slack > 0
        if aligned and all(self._same_samples(a.samples, b.samples) for a, b in pairs):
            self._passes([a for a, _ in pairs], [b for _, b in pairs], "loss")
        elif self._same_totals():
            self._note("the backward passes are grouped or ordered differently; their losses were compared in sum")
        elif not aligned and not all(passed.comparable for passed in expected):
            self._note("the losses could not be lined up")
        else:
            self._passes([a for a, _ in pairs], [b for _, b in pairs], "loss")
            if not aligned:
                self._differ("loss", f"{len(actual)} backward passes ran instead of {len(expected)}")

    def _same_samples(self, first: list[Sample], second: list[Sample]) -> bool:
        return all(self.tolerance.distance(a, b).agrees for a, b in itertools.zip_longest(first, second))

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
        options = self.tolerance.options
        return bool(abs(totals[0] - totals[1]) <= options.atol + options.rtol * 0.1 * max(sizes))

    def _passes(self, expected: Sequence[Passed], actual: Sequence[Passed], quantity: str) -> None:
        series: dict[str, list[tuple[Sample | None, Sample | None]]] = {}
        for first, second in zip(expected, actual, strict=False):
            for index, pair in enumerate(itertools.zip_longest(first.samples, second.samples)):
                suffix = f"[{index}]" if len(second.samples) > 1 else ""
                series.setdefault(f"{second.place or 'a library call'}{suffix}", []).append(pair)
        for name, pairs in series.items():
            self._series(name, quantity, pairs)
        if not self.slack and len(expected) != len(actual):
            self._differ(quantity, f"autograd.grad was called {len(actual)} times instead of {len(expected)}")

    def _tensor(self, name: str, first: Identity | None, second: Identity | None) -> None:
        def both(expected: Series, actual: Series) -> tuple[list[Sample], list[Sample]]:
            return expected.get(first.number, []) if first else [], actual.get(second.number, []) if second else []

        expected, actual = self.expected, self.actual
        consumed, updated = both(expected.consumed, actual.consumed), both(expected.updated, actual.updated)
        if self._has_one_optimizer:
            self._series(name, "gradient", _by_pass(*both(expected.accumulated, actual.accumulated), common=True))
            consumed = updated = ([], [])
        self._series(name, "gradient", self._in_step(*consumed))
        # An adaptive optimizer blows a gradient of rounding noise up to whole steps.
        is_noise = all(samples and all(map(is_faint, samples)) for samples in consumed)
        at_most = Level.DOUBTFUL if is_noise else Level.DIFFERENT
        self._series(name, "value", self._in_step(*updated), at_most)
        reads = both(expected.read, actual.read)
        self._series(name, "gradient", _by_pass(*reads, common=True) if self._aligned else zip(*reads, strict=False))
        if (expected.step_count or actual.step_count) and (any(consumed) or not actual.is_test):
            self._note_unconsumed(name, first, second, consumed)
        elif (first and second) or any(t and (t.name or t.parameter) for t in (first, second)):
            if self._aligned or self.slack:
                last = min(len(expected.losses), len(actual.losses))
                self._series(name, "gradient", _by_pass(*both(expected.accumulated, actual.accumulated), last=last))
                self._series(name, "value", _by_pass(*both(expected.held, actual.held), common=True))
            else:
                gradients = both(expected.accumulated, actual.accumulated)
                self._series(name, "gradient", itertools.zip_longest(gradients[0][-1:], gradients[1][-1:]))
            if self.ended_alike:
                final = both(expected.final_gradients, actual.final_gradients)
                # No step is left that could tell a cleared gradient from a zeroed one.
                pairs = zip(*final, strict=False)
                self._series(name, "gradient", (pair for pair in pairs if not all(map(_is_cleared, pair))))
        if self.ended_alike and first and second:
            self._series(name, "value", zip(*both(expected.final_values, actual.final_values), strict=False), at_most)
            self._numbers(
                name, "optimizer", *(run.settings.get(t.number, {}) for run, t in ((expected, first), (actual, second)))
            )
            moments = expected.moments.get(first.number, {}), actual.moments.get(second.number, {})
            for key in sorted(moments[0].keys() & moments[1].keys()):
                self._series(f"{key} of {name}", "optimizer", [(moments[0][key], moments[1][key])], at_most)

    def _untrained(self, name: str, first: Identity, second: Identity) -> None:
        """A frozen layer or an average. One that starts otherwise and never changes counts only by what it does."""
        values = self.expected.final_values.get(first.number, []), self.actual.final_values.get(second.number, [])
        is_constant = all(
            run[0].numbers and run[0].numbers.digest == t.digest
            for run, t in zip(values, (first, second), strict=True)
            if run
        )
        if self.ended_alike and not is_constant:
            self._series(name, "value", zip(*values, strict=False))
        self._note_alignment(name, first, second)

    def _note_alignment(self, name: str, first: Identity | None, second: Identity | None) -> None:
        if first and second:
            is_weight = second.parameter or second.number in self.actual.consumed
            # Two layers of one shape that change places also exchange their initial values.
            is_crossed = first.name != second.name and (first.name, first.shape) in self._actual_names
            if (first.digest != second.digest or is_crossed) and first.is_initial and second.is_initial and is_weight:
                self.comparison.other_starts.append(self.prefix + name)
        elif (tensor := first or second) and tensor.parameter:
            (self.comparison.lost if first else self.comparison.gained).append(tensor)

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

    def _buffers(self) -> None:
        expected, actual = self.expected, self.actual
        pairs = [(name, name) for name in expected.buffers if name in actual.buffers]
        lost, gained = (
            [name for name in a.buffers if name not in b.buffers] for a, b in ((expected, actual), (actual, expected))
        )
        if [_form(expected.buffers[name]) for name in lost] == [_form(actual.buffers[name]) for name in gained]:
            pairs += zip(lost, gained, strict=True)  # they were renamed
        for old, new in pairs:
            if self.same_forwards or old not in expected.statistics:
                self._series(new, "buffer", [(expected.buffers[old], actual.buffers[new])])

    def _schedulers(self) -> None:
        kinds = [sorted(kind for kind, _ in run.schedulers) for run in (self.expected, self.actual)]
        if kinds[0] != kinds[1]:
            told = " instead of ".join(", ".join(found) or "none" for found in reversed(kinds))
            self.comparison.other_results.append((("schedulers",), f"the schedulers are {told}", None))
            return
        ordered = (sorted(run.schedulers, key=lambda entry: entry[0]) for run in (self.expected, self.actual))
        for (kind, expected), (_, actual) in zip(*ordered, strict=True):
            self._numbers(kind, "scheduler", expected, actual)

    def _numbers(self, owner: str, quantity: str, expected: Mapping[str, float], actual: Mapping[str, float]) -> None:
        """Settings are no results of arithmetic, except for a few that follow a loss."""
        for key in (key for key in expected if key in actual):
            a, b = expected[key], actual[key]
            if not self.tolerance.are_close(a, b):
                gap = abs(a - b) if math.isfinite(a - b) else 0.0
                distance = Distance(Level.DIFFERENT, gap, gap and gap / max(abs(a), abs(b)), None, key != "best")
                self._record(f"{self.prefix}{key} of {owner}", quantity, distance, Sample(None, END, 2**62))
                return

    def _series(self, name: str, quantity: str, pairs: Pairs, at_most: Level = Level.DIFFERENT) -> None:
        comparison, name, pairs = self.comparison, self.prefix + name, list(pairs)
        noises = [self.noise[e.numbers] for e, _ in pairs if e and e.numbers in self.noise]
        usual, worst = (statistics.median(noises), max(noises)) if noises else (0.0, 0.0)
        for expected, actual in pairs:
            if (sample := actual or expected) is None or (sample.moment == END and (name, quantity) in self.unsteady):
                return
            own = self.noise.get(expected.numbers, 0.0) if expected and expected.numbers else 0.0
            gap = self.tolerance.distance(
                expected,
                actual,
                strict=quantity in _STRICT,
                any_dtype=quantity == "buffer",  # an index may be widened
                noise=Noise(max(own, usual), worst) if worst else None,
            )
            if expected and expected.numbers and gap.change is None:
                comparison.gaps[expected.numbers] = gap.absolute
            if quantity.endswith("gradient") and actual and expected and actual.numbers and expected.numbers:
                comparison.gradients += 1
                process = id(self.actual)
                comparison.last_gradient[process] = max(comparison.last_gradient.get(process, -1), actual.order)
            if gap.level > at_most and gap.change is None:
                gap = replace(gap, level=at_most, is_blatant=False)
            self._record(name, quantity, gap, sample)
            if gap.is_blatant:
                return

    def _record(self, name: str, quantity: str, gap: Distance, sample: Sample) -> None:
        comparison = self.comparison
        result = comparison.results.get((name, quantity)) or TensorResult(name, quantity, True, 0.0, 0.0)
        if result.agrees:
            comparison.results[name, quantity] = replace(
                result,
                agrees=gap.agrees,
                max_absolute=max(result.max_absolute, gap.absolute),
                max_relative=max(result.max_relative, gap.relative),
                first_difference=None if gap.agrees else sample.moment,
                change=gap.change,
                finite=result.finite and (sample.numbers is None or sample.numbers.finite),
            )
        if gap.level is not Level.SAME:
            comparison.differences.append(Difference(sample.order, sample.moment, quantity, gap.level, gap.is_blatant))

    def _differ(self, quantity: str, text: str) -> None:
        self.comparison.differences.append(Difference(math.inf, text, quantity))

    def _note(self, text: str) -> None:
        self.comparison.notes.append(self.prefix + text)


def _form(sample: Sample) -> object:
    return sample.numbers and (sample.numbers.shape, sample.numbers.dtype)


def _numbered(label: str) -> Iterable[str]:
    return itertools.chain([label], (f"{label} ({count})" for count in itertools.count(2)))


def _by_pass(expected: list[Sample], actual: list[Sample], *, common: bool = False, last: float = math.inf) -> Pairs:
    first, second = ({sample.passes: sample for sample in samples} for samples in (expected, actual))
    numbers = first.keys() & second.keys() if common else first.keys() | second.keys()
    return [(first.get(number), second.get(number)) for number in sorted(numbers) if number <= last]


def _is_cleared(gradient: Sample) -> bool:
    return gradient.numbers is None or (gradient.numbers.finite and not gradient.numbers.largest)
