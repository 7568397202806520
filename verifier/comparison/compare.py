"""Compares two runs, process by process."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from verifier.comparison.evidence import Comparison, Difference, Gaps
from verifier.comparison.printed import Unsteady, other_output, unsteady_tokens
from verifier.comparison.results import Blocks, other_exports, other_variables, unsaved
from verifier.comparison.tolerance import HALVES, Level, Tolerance
from verifier.comparison.training import TrainingComparer
from verifier.observations import LIFETIME_FAULTS
from verifier.options import Options
from verifier.records.recording import END, Recording, Variable
from verifier.records.run import Run
from verifier.report import Ending


@dataclass(frozen=True)
class Repeatability:
    """What further runs of the original showed."""

    results: frozenset[object] = frozenset()  # those that differ from run to run
    tokens: Unsteady = field(default_factory=set)
    state: frozenset[tuple[str, str]] = frozenset()  # and such tensors, as a buffer that was never filled
    noise: Gaps = field(default_factory=dict)
    is_noisy: bool = False  # its gradients differ from run to run

    @staticmethod
    def of(first: Run, second: Run, comparison: Comparison) -> Repeatability:
        pairs = zip(first.trainers, second.trainers, strict=False)
        tokens = {token for pair in pairs for token in unsteady_tokens(*pair)}
        results = frozenset(key for key, _, _ in comparison.other_results if key != "output")
        state = frozenset(key for key, result in comparison.results.items() if result.first_difference == END)
        return Repeatability(
            results, tokens, state, is_noisy=any(entry.moment != END for entry in comparison.differences)
        )


def compare(
    expected: Run,
    actual: Run,
    options: Options,
    *,
    plan: Mapping[str, str] | None = None,
    blocks: Blocks = lambda line, _: line,
    known: Repeatability | None = None,
) -> Comparison:
    """A run that raised is compared as far as it got. With a `plan`, `expected` is a reference run."""
    comparison, known = Comparison(), known or Repeatability()
    lenient = plan is not None
    endings = {expected.outcome.ending, actual.outcome.ending}
    whole = expected.outcome.ran and actual.outcome.ran
    if whole and len(endings) > 1:
        comparison.differences.append(Difference(math.inf, "one version ended while the other went on training", "end"))
    if whole and len(expected.trainers) != len(actual.trainers):
        counts = f"{len(actual.trainers)} processes computed gradients instead of {len(expected.trainers)}"
        comparison.differences.append(Difference(math.inf, counts, "end"))
    # Stopping falls between two optimizers' steps, whose order a right fix may change.
    slack = math.inf if not whole else 1 if Ending.STOPPED in endings else 0
    for index, (first, second) in enumerate(zip(expected.trainers, actual.trainers, strict=False)):
        prefix = f"process {index}: " if len(actual.trainers) > 1 else ""
        half = max((HALVES.get(dtype, 0.0) for dtype in first.precisions | second.precisions), default=0.0)
        tolerance = Tolerance(options, half, known.is_noisy)
        training = TrainingComparer(
            first, second, comparison, tolerance, prefix, slack, lenient, known.noise, known.state
        )
        training.same_forwards = plan is None or not _reuses_graphs(expected, plan)
        training.compare()
        horizon = min(first.progress, second.progress) if slack else math.inf
        found = [*other_exports(first, second, tolerance, blocks), *unsaved(first, second, tolerance, blocks, horizon)]
        if (training.ended_alike and len(first.losses) == len(second.losses)) or not slack:
            found += other_variables(first, second, tolerance, _wanted(second, comparison, lenient, not slack))
        is_exact = comparison.level is Level.SAME
        found += other_output(first, second, tolerance, known.tokens, is_exact=is_exact, horizon=horizon)
        comparison.other_results += [(key, prefix + text, row) for key, text, row in found if key not in known.results]
    return comparison


def _reuses_graphs(reference: Run, plan: Mapping[str, str]) -> bool:
    """Then a right program may make other forward passes than the reference run does."""
    kinds = {fault["kind"] for fault in reference.events("fault")}
    return not kinds.isdisjoint(LIFETIME_FAULTS) or any(key.startswith(("edge:", "constant:")) for key in plan)


def _wanted(actual: Recording, comparison: Comparison, lenient: bool, finished: bool) -> Callable[[Variable], bool]:
    """A right edit may well change a value that is only a step on the way to a loss."""
    last = comparison.last_gradient.get(id(actual), -1)
    is_late = any(event["event"] == "ran" and order > last for order, event in actual.others)
    return lambda variable: not variable.is_temporary or is_late or (variable.is_global and finished and not lenient)
