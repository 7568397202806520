"""What keeps a run from being evidence, and what to try."""

from __future__ import annotations

import signal
from collections.abc import Sequence

from verifier.options import Options
from verifier.probe.config import NEWEST_TORCH, OLDEST_TORCH
from verifier.records.run import Run
from verifier.report import Cause, Ending, Outcome, Problem

_TORCH_RANGE = "{}.{} to {}.{}".format(*OLDEST_TORCH, *NEWEST_TORCH)
_REPORT_IT = "report it as a bug of gradmend"


def find_problem(run: Run, who: str, options: Options) -> Problem | None:
    """`who` names the run in a sentence. A run that raised, or that computed no gradient, has no problem here."""
    outcome = run.outcome
    if outcome.ending is Ending.NOT_STARTED or (outcome.status in (126, 127) and not run.processes):
        detail = outcome.error or outcome.output.rpartition("\n")[2]
        advice = "the command runs from the project's folder; check its spelling and that its environment is active"
        return Problem(Cause.NOT_FOUND, f"the command could not be started ({detail})", advice)
    for event in run.events("probe-error"):
        reason = f"gradmend's own probe raised {event['type']}: {event['message']}. That is no fault of your program"
        return Problem(Cause.PROBE_FAILED, reason, f"{_REPORT_IT}, with this traceback:\n{event['trace'].rstrip()}")
    if outcome.ending is Ending.TIMED_OUT:
        reason = f"{who} was still running after {options.timeout:g} seconds and {outcome.passes} backward passes"
        return Problem(
            Cause.TIMED_OUT, reason, "raise --timeout, lower --steps, or give it a smaller model or data set"
        )
    if outcome.ending is Ending.KILLED:
        reason = f"{who} was killed by {_signal_name(-(outcome.status or 0))}"
        return Problem(Cause.KILLED, reason, "if it ran out of memory, try a smaller batch or model")
    if not run.processes:
        advice = (
            "it needs Python 3.9 or newer, without -I, -E or -S; a script that sets PYTHONPATH must keep its entries"
        )
        return Problem(Cause.NO_PROBE, "the probe was not loaded by any process of the command", advice)
    for event in run.events("torch"):
        if event["too_old"]:
            reason = f"the command has torch {event['version']}, and the verifier supports {_TORCH_RANGE}"
            return Problem(Cause.OLD_TORCH, reason, "run it in an environment with a newer torch")
    if any(error["missing"] == "torch" for error in run.events("error")):
        advice = "name the Python of your project's environment in the command, as in `.venv/bin/python train.py`"
        return Problem(Cause.NO_TORCH, "the command's Python has no torch", advice)
    for event in run.events("escaped"):
        reason = f"{who} ran {event['path']} from the real tree, not from its own version"
        return Problem(Cause.ESCAPED, reason, "load that file by import or by a relative path")
    return None


def no_gradient(run: Run) -> Problem:
    advice = "give a command that trains for at least one step"
    if not run.events("torch"):
        return Problem(Cause.NO_TORCH, "the command never imported torch", advice)
    if not run.outcome.passes:
        return Problem(Cause.NO_GRADIENT, "the command never called backward or autograd.grad", advice)
    return Problem(Cause.NO_GRADIENT, "backward ran, but no gradient reached anything that consumes one", advice)


def spoiled_by_probe(run: Run, plain: Run) -> Problem | None:
    """Leniencies only ever let a program get further. A crash that a less observed run lacks is the probe's."""
    lenient, own = run.outcome, plain.outcome
    if lenient.ending is not Ending.RAISED or run.events("unreliable") or not (own.ran or own.passes > lenient.passes):
        return None
    reason = f"under gradmend's probe the program {describe_failure(lenient)}, which it does not do by itself"
    return Problem(Cause.PROBE_FAILED, reason, _REPORT_IT)


def probe_notes(*runs: Run) -> list[str]:
    newer = [
        f"torch {event['version']} is newer than the releases that the verifier supports ({_TORCH_RANGE})"
        for run in runs
        for event in run.events("torch")
        if event["untried"]
    ]
    off = [
        f"turned off, since it does not work in this environment: {event['feature']} ({event['reason']})"
        for run in runs
        for event in run.events("feature-off")
    ]
    return list(dict.fromkeys([*newer, *off]))


def describe_failure(outcome: Outcome) -> str:
    if outcome.error is None:
        return f"exited with status {outcome.status}"
    return f"raised {outcome.error}" + (f" (at {outcome.error_place})" if outcome.error_place else "")


def some(items: Sequence[str], most: int = 3, joint: str = ", ") -> str:
    distinct = list(dict.fromkeys(items))
    return joint.join(distinct[:most]) + (f" and {len(distinct) - most} more" if len(distinct) > most else "")


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
