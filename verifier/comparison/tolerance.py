"""Whether two recorded tensors are the same, to within rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass

from verifier.options import Options
from verifier.records.recording import Numbers, Sample

OWN_SCALE = 0.1  # an element near zero may be off by this share of rtol times its tensor's largest
NOISE = 1e-6  # of the largest gradient of a step. A bias before batch norm has a gradient of nothing but this.


@dataclass(frozen=True)
class Distance:
    agrees: bool
    absolute: float = 0.0
    relative: float = 0.0
    change: str | None = None


def distance(expected: Sample | None, actual: Sample | None, options: Options, *, any_dtype: bool = False) -> Distance:
    first, second = expected.numbers if expected else None, actual.numbers if actual else None
    if expected is None or actual is None or first is None or second is None:
        if first is None and second is None:
            return Distance(True)
        return Distance(False, change="appeared" if first is None else "vanished")
    if first.shape != second.shape and not math.prod(first.shape) == math.prod(second.shape) == 1:
        return Distance(False, change="shape")
    if first.dtype != second.dtype and not any_dtype:
        return Distance(False, change="dtype")
    if first.count != second.count:
        return Distance(False, change="shape")
    if first.code == second.code and first.raw() == second.raw():
        return Distance(True)
    return _measure(first, second, options, NOISE * min(expected.scale, actual.scale))


def is_noise(sample: Sample) -> bool:
    return sample.numbers is not None and 0 < sample.numbers.largest <= NOISE * sample.scale


def _measure(first: Numbers, second: Numbers, options: Options, noise: float) -> Distance:
    largest = max(first.largest, second.largest)
    rtol = options.rtol
    # The floor is for tensors of nothing but noise; it would hide a real difference in one that is merely small.
    floor = options.atol + OWN_SCALE * rtol * largest + (2 * noise if largest <= noise else 0.1 * noise)
    worst, agrees = 0.0, True
    for a, b in zip(first.values(), second.values(), strict=True):
        if a == b or (a != a and b != b):
            continue
        gap = abs(a - b)
        if not math.isfinite(gap):
            return Distance(False, change="nan")
        worst = max(worst, gap)
        agrees = agrees and gap <= floor + rtol * abs(a)
    return Distance(agrees, worst, worst / largest if largest else 0.0)
