"""The tempting mistakes of fixtures/cases. `python -m benchmarks.accuracy` runs them all."""

from benchmarks.accuracy import is_passed_as_mended, repairs, verdicts
from verifier import Cause

NOT_JUDGED = {Cause.NOT_FOUND, Cause.NO_PROBE, Cause.NO_TORCH, Cause.PROBE_FAILED, Cause.TIMED_OUT, Cause.KILLED}


def test_a_sample_of_wrong_repairs_is_refused():
    reports = {case.name: report for case, report in verdicts(repairs("wrong", sample=8), "wrong")}
    assert len(reports) == 8
    assert {name: r.reason for name, r in reports.items() if is_passed_as_mended(r) or r.cause in NOT_JUDGED} == {}
