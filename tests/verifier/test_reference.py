"""The reference run accepts right edits, refuses wrong ones, and leaves correct programs as they are."""

import pytest

from tests.verifier.correct_programs import CORRECT, Correct
from tests.verifier.faulty_programs import FAULTY, Faulty
from tests.verifier.harness import Lab, edited
from verifier import Verdict


@pytest.mark.parametrize("case", FAULTY, ids=lambda case: case.name)
def test_a_right_edit_is_accepted_and_a_wrong_one_is_not(lab: Lab, case: Faulty) -> None:
    right = lab.verify(case.source, edited(case.source, *case.right), explore=False)
    assert right.verdict == case.verdict, right.reason
    assert {fault.kind for fault in right.faults} == {case.kind}

    wrong = lab.verify(case.source, edited(case.source, *case.wrong), explore=False)
    assert wrong.verdict is Verdict.MISMATCH, wrong.reason


@pytest.mark.parametrize("case", CORRECT, ids=lambda case: case.name)
def test_a_correct_program_has_no_fault_and_cannot_be_corrected(lab: Lab, case: Correct) -> None:
    inspection = lab.inspect(case.source)
    assert inspection.outcome.ran, inspection.outcome.output
    assert inspection.faults == ()

    wrong = lab.verify(case.source, edited(case.source, *case.wrong), explore=False)
    assert wrong.verdict is Verdict.MISMATCH, wrong.reason
