"""The tempting mistakes of fixtures/cases. `python -m benchmarks.accuracy` runs them all."""

from benchmarks.accuracy import is_accepted, repairs, verdicts
from verifier import Cause

NOT_JUDGED = {Cause.NOT_FOUND, Cause.NO_PROBE, Cause.NO_TORCH, Cause.PROBE_FAILED, Cause.TIMED_OUT, Cause.KILLED}


def test_a_sample_of_wrong_repairs_is_refused():
    judged = list(verdicts(repairs("wrong", sample=8), "wrong"))
    assert len(judged) == 8
    assert {c.name: r.reason for c, r in judged if is_accepted(c, "wrong", r) or r.cause in NOT_JUDGED} == {}
