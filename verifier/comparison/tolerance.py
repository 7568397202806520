"""Whether two recorded tensors are the same, to within rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum

from verifier.options import Options
from verifier.records.recording import Numbers, Sample

OWN_SCALE = 0.1  # an element near zero may be off by this share of rtol times its tensor's largest
STRICT = 0.02  # of rtol: what a gradient or a weight may be off by, as a share of its largest, with no noise measured
FLOAT64 = 1e-5  # of the default rtol
HALVES = {"bfloat16": 0.5, "float16": 0.06}  # the rtol of 64 rounding steps, as far as rounding may go in a model
NOISE = 1e-5  # of the largest gradient of a step. A bias before batch norm has a gradient of less than this.
SPREAD = 8  # times the noise that one run showed, which another may show
BLATANT = 0.05  # of a tensor's largest element


class Level(IntEnum):
    SAME = 0  # to the bit
    ROUNDING = 1
    DOUBTFUL = 2  # rounding may or may not explain it
    DIFFERENT = 3


@dataclass(frozen=True)
class Distance:
    level: Level
    absolute: float = 0.0
    relative: float = 0.0
    change: str | None = None
    is_blatant: bool = False  # from the same weights, no rounding could give it

    @property
    def agrees(self) -> bool:
        return self.level <= Level.ROUNDING


@dataclass(frozen=True)
class Noise:
    """How far a tensor moved between two runs that differ by rounding alone."""

    usual: float  # at this step, or at most steps
    worst: float


@dataclass(frozen=True)
class Tolerance:
    options: Options
    half: float = 0.0  # the rtol of the half precision that the run computes in, if it does
    is_noisy: bool = False  # the program's own kernels do not repeat, so nothing better than their noise can be asked
    trusts_float64: bool = True

    def distance(
        self,
        expected: Sample | None,
        actual: Sample | None,
        *,
        strict: bool = False,
        any_dtype: bool = False,
        noise: Noise | None = None,
    ) -> Distance:
        first, second = expected.numbers if expected else None, actual.numbers if actual else None
        if expected is None or actual is None or first is None or second is None:
            if first is None and second is None:
                return Distance(Level.SAME)
            return _changed("appeared" if first is None else "vanished")
        if first.shape != second.shape and not math.prod(first.shape) == math.prod(second.shape) == 1:
            return _changed("shape")
        if first.dtype != second.dtype and not any_dtype:
            return _changed("dtype")
        if first.count != second.count:
            return _changed("shape")
        if first.code == second.code and first.raw() == second.raw():
            return Distance(Level.SAME)
        return self._measure(first, second, min(expected.scale, actual.scale), strict, noise)

    def are_close(self, first: float, second: float, slack: float = 0.0) -> bool:
        """For Python's numbers, which mostly come from float32."""
        if first == second or (first != first and second != second):
            return True
        if first.is_integer() and second.is_integer() and not slack and abs(first) < 2**24:
            return False
        allowed = self.options.atol + slack + self.options.rtol * max(abs(first), abs(second))
        return abs(first - second) <= allowed < math.inf

    def _measure(self, first: Numbers, second: Numbers, scale: float, strict: bool, noise: Noise | None) -> Distance:
        largest, atol = max(first.largest, second.largest), self.options.atol
        worst = needed = 0.0  # the largest gap, and the rtol at which all elements would agree
        for a, b in zip(first.values(), second.values(), strict=True):
            if a != b and (a == a or b == b):
                gap = abs(a - b)
                if not math.isfinite(gap):
                    return _changed("nan")
                worst = max(worst, gap)
                needed = max(needed, (gap - atol) / (abs(a) + OWN_SCALE * largest))
        rtol, is_default = self.options.rtol, self.options.rtol == Options.rtol
        if is_default and first.dtype == second.dtype == "float64" and strict and self.trusts_float64:
            rtol *= FLOAT64
        half = max(self.half, HALVES.get(first.dtype, 0.0))
        is_noise = noise is not None and worst <= SPREAD * noise.usual
        is_tight = not (strict and is_default) or worst - atol <= STRICT * rtol * largest or is_noise
        if (needed <= rtol and is_tight) or (
            is_noise and (worst <= NOISE * scale or (self.is_noisy and needed <= half))
        ):
            level = Level.ROUNDING
        elif needed <= max(self.options.rtol, half) or worst <= (
            SPREAD * noise.worst if noise else max(NOISE, half / 64) * scale
        ):
            level = Level.DOUBTFUL
        else:
            level = Level.DIFFERENT
        is_blatant = level is Level.DIFFERENT and worst > max(BLATANT * largest, 100 * NOISE * scale)
        return Distance(level if worst else Level.SAME, worst, worst / largest if largest else 0.0, None, is_blatant)


def is_faint(sample: Sample) -> bool:
    """It may be nothing but rounding noise."""
    return sample.numbers is not None and 0 < sample.numbers.largest <= NOISE * sample.scale


def _changed(change: str) -> Distance:
    return Distance(Level.DIFFERENT, change=change, is_blatant=True)
