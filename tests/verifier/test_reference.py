"""The reference run accepts right edits, refuses wrong ones, and leaves correct programs as they are."""

import pytest

from tests.verifier.correct_programs import CORRECT, Correct
from tests.verifier.faulty_programs import FAULTY, Faulty
from tests.verifier.harness import Lab, edited, program
from verifier import Cause, Verdict


@pytest.mark.parametrize("case", FAULTY, ids=lambda case: case.name)
def test_a_right_edit_is_accepted_and_a_wrong_one_is_not(lab: Lab, case: Faulty) -> None:
    right = lab.verify(case.source, edited(case.source, *case.right), explore=False)
    is_legal = case.depends_on_release and right.before.ran
    assert right.verdict == ("match" if is_legal else case.verdict), right.reason
    assert {fault.kind for fault in right.faults} == (set() if is_legal else {case.kind})

    wrong = lab.verify(case.source, edited(case.source, *case.wrong), explore=False)
    assert wrong.verdict is Verdict.MISMATCH, wrong.reason


@pytest.mark.parametrize("case", CORRECT, ids=lambda case: case.name)
def test_a_correct_program_has_no_fault_and_cannot_be_corrected(lab: Lab, case: Correct) -> None:
    inspection = lab.inspect(case.source)
    assert inspection.outcome.ran, inspection.outcome.output
    assert inspection.faults == ()

    wrong = lab.verify(case.source, edited(case.source, *case.wrong), explore=False)
    assert wrong.verdict is Verdict.MISMATCH, wrong.reason


@pytest.mark.parametrize(
    ("stepped", "waiting", "first_loss"),
    [("head", "stem", "head(features)"), ("stem", "head", "features")],
    ids=["both losses add up in the stem", "a second head"],
)
def test_an_early_step_between_losses_that_may_cooperate_has_no_reference(lab: Lab, stepped, waiting, first_loss):
    text = program(f"""
        stem, head = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), nn.Linear(2, 1)
        early, late = optim.SGD({stepped}.parameters(), 0.3), optim.SGD({waiting}.parameters(), 0.3)
        features = stem(torch.randn(4, 2))
        first, second = {first_loss}.pow(2).mean(), head(features).abs().mean()
        first.backward(retain_graph=True); early.step()
        second.backward(); late.step()
    """)
    limited = edited(
        text, "; early.step()", "", "backward();", f"backward(inputs=[*{waiting}.parameters()]); early.step();"
    )
    report = lab.verify(text, limited, explore=False)
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.NO_REFERENCE)
