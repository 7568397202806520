"""Compares what one process made of its training: the numbers that it took out of torch, and its variables."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator

from verifier.comparison.evidence import OtherResult
from verifier.comparison.tolerance import Distance, Tolerance
from verifier.records.recording import Line, Recording, Result, Sample, Variable
from verifier.report import TensorResult

Blocks = Callable[[Line, bool], object]  # for a line of the expected run or not, what it has in common with its twin


def other_exports(
    expected: Recording, actual: Recording, tolerance: Tolerance, blocks: Blocks
) -> Iterator[OtherResult]:
    """Each with those of the same line. Lines that were rewritten are compared if they give as many numbers."""
    old, new = _by_block(expected, blocks, True), _by_block(actual, blocks, False)
    for block in (block for block in old if block in new):
        is_rewritten = isinstance(block[0], tuple) and not block[0][-1]
        shapes = [
            [result.sample.numbers and result.sample.numbers.shape for result in run[block]] for run in (old, new)
        ]
        if is_rewritten and shapes[0] != shapes[1] and not block[1]:
            continue
        for first, second in zip(old[block], new[block], strict=False):
            gap = tolerance.distance(first.sample, second.sample, any_dtype=True)
            if first.sample.numbers and second.sample.numbers and not gap.agrees:
                name = "{}:{}".format(*second.line) + second.key.removeprefix(" saves")
                yield (first.line, first.key), f"{name} gives other numbers", _row(name, "result", gap, second.sample)
                break


def unsaved(
    expected: Recording, actual: Recording, tolerance: Tolerance, blocks: Blocks, horizon: float
) -> Iterator[OtherResult]:
    """What the original saved must still be saved, though by another line or under another key."""
    known = _by_block(actual, blocks, False)
    saved = [result.sample for result in actual.results if result.key]
    for result in expected.results:
        is_gone = result.key and result.progress < horizon and (blocks(result.line, True), result.key) not in known
        if is_gone and result.sample.numbers and not any(tolerance.distance(result.sample, s).agrees for s in saved):
            clause = "it no longer saves what {}:{} of the original does".format(*result.line)
            yield (result.line, result.key), clause + result.key.removeprefix(" saves").replace("[", " as [", 1), None


def other_variables(
    expected: Recording, actual: Recording, tolerance: Tolerance, wanted: Callable[[Variable], bool]
) -> Iterator[OtherResult]:
    for name in sorted(expected.variables.keys() & actual.variables.keys()):
        old, new = expected.variables[name], actual.variables[name]
        if not (wanted(old) and wanted(new)):
            continue
        clause = f"{name} ends with another value"
        if isinstance(old.value, Sample) and isinstance(new.value, Sample):
            gap = tolerance.distance(old.value, new.value, any_dtype=True)
            if not gap.agrees and (gap.change != "shape" or new.is_global):  # a local name is often used anew
                yield name, clause, _row(name, "variable", gap, new.value)
        elif not expected.is_muted:
            first, second = _as_number(old.value), _as_number(new.value)
            if first is not None and second is not None and not tolerance.are_close(first, second):
                yield name, f"{name} ends as {second:g}, not {first:g}", None


def _by_block(run: Recording, blocks: Blocks, is_expected: bool) -> dict[tuple[object, str], list[Result]]:
    found = collections.defaultdict(list)
    for result in run.results:
        found[blocks(result.line, is_expected), result.key].append(result)
    return found


def _as_number(value: Sample | float) -> float | None:
    if not isinstance(value, Sample):
        return float(value)
    return float(value.numbers.values()[0]) if value.numbers and value.numbers.count == 1 else None


def _row(name: str, quantity: str, gap: Distance, sample: Sample) -> TensorResult:
    return TensorResult(name, quantity, False, gap.absolute, gap.relative, sample.moment, gap.change)
