"""Why a comparison, whether it agrees or not, may decide nothing."""

from __future__ import annotations

from verifier.comparison.evidence import Comparison
from verifier.comparison.tolerance import Level
from verifier.records.run import Run
from verifier.report import Cause, Ending, Problem
from verifier.verdict.problems import some
from verifier.witnesses.alignment import Settled


def against_accepting(comparison: Comparison) -> Problem | None:
    names = [result.name for result in comparison.tensors if not result.finite and result.quantity.endswith("gradient")]
    if names:
        reason = (
            f"both runs have NaN or infinity in the gradients of {some(names)}, and agreeing on that proves nothing"
        )
        return Problem(Cause.NOT_FINITE, reason, "`gradmend check --run` names the operation that it comes from")
    if comparison.other_results:
        gradients = "the gradients agree" if comparison.gradients else "there is no gradient to compare"
        reason = f"{gradients}, but {some([clause for _, clause, _ in comparison.other_results], joint='; ')}"
        return Problem(Cause.OTHER_RESULTS, reason, "check that nothing relies on the old values")
    return None


def never_stepped(run: Run) -> Problem | None:
    idle = [name for process in run.trainers for name in process.idle]
    if not idle:
        return None
    reason = f"{some(idle)} never stepped, so nothing that it does was compared"
    return Problem(Cause.NEVER_STEPPED, reason, "raise --steps, or give a command in which it steps")


def unused_settings(run: Run) -> Problem | None:
    """A setting has no line that could be seen to run."""
    paths = sorted({event["path"] for event in run.events("read settings")})
    if not paths or run.outcome.ending is not Ending.STOPPED:
        return None
    reason = f"{some(paths)} changed, and the run was stopped, perhaps before the new settings were used"
    return Problem(Cause.LINES_NOT_RUN, reason, "raise --steps until the program ends by itself")


def not_repeatable(settled: Settled) -> Problem | None:
    if settled.unrepeatable is None:
        return None
    reason = f"the original does not repeat even when seeded: two runs differ at {settled.unrepeatable}"
    advice = "look for the clock, threads, unseeded generators or nondeterministic kernels; or raise --rtol"
    return Problem(Cause.NOT_REPEATABLE, reason, advice)


def misaligned(comparison: Comparison, *, is_repair: bool) -> Problem | None:
    """The numbers differ, and so they would after a sound refactoring."""
    if is_repair and not (comparison.draws_differ or (comparison.lost and comparison.gained)):
        return None  # a parameter that a repair loses, or writes to, is no matter of layout
    if comparison.lost or comparison.gained:
        sides = (("lost", comparison.lost), ("gained", comparison.gained))
        told = " and ".join(f"{verb} {some([t.label for t in tensors])}" for verb, tensors in sides if tensors)
        reason = f"parameters were fused, split, added or removed, and could not be lined up: the new version {told}"
        return Problem(
            Cause.OTHER_PARAMETERS, reason, "make the new parameters from the old ones' values, for this run"
        )
    if comparison.other_starts:
        reason = f"the initial values of {some(comparison.other_starts)} differ, so the gradients cannot be compared"
        return Problem(Cause.OTHER_START, reason, "if that is meant, have both versions load one checkpoint")
    if comparison.draws_differ:
        reason = "the two versions draw other random numbers, so their gradients cannot be compared"
        return Problem(
            Cause.OTHER_DRAWS, reason, "if that is meant, turn dropout and sampling off in both, for this run"
        )
    return None


def within_rounding(comparison: Comparison) -> Problem | None:
    if comparison.level is not Level.DOUBTFUL:
        return None
    worst = max((result for result in comparison.tensors if not result.agrees), key=lambda result: result.max_relative)
    reason = (
        f"the {worst.quantity} of {worst.name} is off by {worst.max_relative:.1g} of its size, which rounding may or "
        "may not explain"
    )
    return Problem(Cause.ROUNDING, reason, "run both versions at a higher precision, or raise --rtol to accept this")


def same_weights(settled: Settled, first: Comparison) -> Problem | None:
    """A term may move between the loss and the optimizer, and a constant may leave the loss."""
    differing = settled.comparison.quantities_above(Level.DOUBTFUL)
    if differing == {"loss"}:
        reason = "the gradients agree, but the losses differ"
    elif "gradient" in differing and settled.actual.outcome.steps > 1 and _weights_agree(first):
        reason = "the weights agree after every step, but the gradients differ"
    else:
        return None
    return Problem(Cause.OTHER_RESULTS, reason, "check that nothing else reads them, such as clipping or a schedule")


def _weights_agree(comparison: Comparison) -> bool:
    values = [result for result in comparison.results.values() if result.quantity == "value"]
    return bool(values) and not comparison.quantities_above(Level.ROUNDING) & {"value", "buffer", "end"}
