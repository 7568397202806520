"""The six verdicts, and the evidence that comes with them."""

import pytest

from tests.verifier.harness import CRASHING, MENDED, TRAINING, Lab, edited, line_of, program
from verifier import Cause, Ending, Report, TensorResult, Verdict

STALE = program("""
    w = torch.randn(3, requires_grad=True)
    b = torch.randn(3, requires_grad=True)
    optimizer = optim.SGD([w, b], lr=0.1)
    scale = w.exp()
    for _ in range(3):
        loss = (scale * b).pow(2).sum()
        optimizer.zero_grad(); loss.backward(); optimizer.step()
""")


def row(report: Report, name: str, quantity: str = "gradient") -> TensorResult:
    return next(result for result in report.tensors if (result.name, result.quantity) == (name, quantity))


def test_an_unseeded_program_matches_itself(lab: Lab) -> None:
    text = edited(
        TRAINING, "torch.randn(5, 3)", "torch.randn(5, 3) + np.random.rand() + np.random.default_rng().random()"
    )
    report = lab.verify(text, edited(text, "for step", "import random\nfor step", "lr=0.1", "lr=1 / 10"))
    assert (report.verdict, report.compared_with) == (Verdict.MATCH, "before")
    assert (report.after.steps, report.after.ending) == (3, Ending.FINISHED)
    assert row(report, "model.0.weight").max_absolute == 0


def test_a_match_lists_the_faults_that_remain(lab: Lab) -> None:
    text = edited(CRASHING, "y += 1", "y.data += 1")
    report = lab.verify(text, edited(text, "+= 1", "+= 1.0"))
    assert report.verdict is Verdict.MATCH
    assert [(fault.kind, fault.details["silent"]) for fault in report.remaining] == [("saved-write", True)]


def test_a_repair_names_the_write_and_the_call_that_saved(lab: Lab) -> None:
    report = lab.verify(CRASHING, MENDED)
    assert (report.verdict, report.compared_with, report.remaining) == (Verdict.REPAIRED, "reference", ())
    (fault,) = report.faults
    assert fault.places["write"][0].line == line_of(CRASHING, "y += 1")
    assert fault.places["saved"][0].line == line_of(CRASHING, ".exp()")
    assert [(lines.first, lines.ran) for lines in report.changed_lines] == [(line_of(MENDED, "y = y + 1"), True)]


def test_a_mismatch_shows_the_first_step_and_the_size_of_the_difference(lab: Lab) -> None:
    report = lab.verify(
        TRAINING,
        edited(TRAINING, "    optimizer.step()", "    model[2].bias.grad += 0.25 * (step == 1)\n    optimizer.step()"),
    )
    assert (report.verdict, report.first_difference) == (Verdict.MISMATCH, "step 2")
    assert row(report, "model.2.bias").max_absolute == pytest.approx(0.25)
    assert row(report, "model.2.bias").first_difference == "step 2"
    assert row(report, "model.0.weight").first_difference == "step 3"


def test_a_missing_gradient_differs_from_a_zero_one(lab: Lab) -> None:
    zero = edited(TRAINING, "model(x) -", "model[2](0 * model[:2](x)) -")
    missing = edited(zero, "model[:2](x)", "model[:2](x).detach()")
    assert row(lab.verify(zero, missing), "model.0.weight").change == "vanished"
    assert row(lab.verify(missing, zero), "model.0.weight").change == "appeared"


def test_a_crash_is_failed(lab: Lab) -> None:
    report = lab.verify(TRAINING, CRASHING)
    assert (report.verdict, report.agreement) == (Verdict.FAILED, None)
    assert report.after.error_place.line == line_of(CRASHING, "loss.backward")
    assert "RuntimeError" in report.after.output
    assert "probe" not in report.after.output


def test_a_later_crash_that_both_share_leaves_the_numbers_before_it_compared(lab: Lab) -> None:
    report = lab.verify(CRASHING + "open('absent.csv')\n", "# moved down\n" + MENDED + "open('absent.csv')\n")
    assert (report.verdict, report.agreement, report.crash_unrelated) == (Verdict.FAILED, Verdict.REPAIRED, True)

    new_crash = lab.verify(CRASHING, MENDED + "open('absent.csv')\n")
    assert (new_crash.verdict, new_crash.crash_unrelated) == (Verdict.FAILED, False)


def test_the_other_reading_is_inconclusive_until_it_is_assumed(lab: Lab) -> None:
    constant = edited(STALE, "w.exp()", "w.exp().detach()")
    report = lab.verify(STALE, constant)
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.OTHER_READING)
    assert "--assume constant" in report.advice

    assumed = lab.verify(STALE, constant, ["constant"])
    assert (assumed.verdict, assumed.faults[0].reading) == (Verdict.REPAIRED, "constant")


def test_two_places_can_take_different_readings(lab: Lab) -> None:
    before = edited(STALE, "for _", "shift = b.exp()\nfor _", "scale * b", "scale * b + shift")
    after = edited(before, "w.exp()", "w.exp().detach()", "+ shift", "+ b.exp()")
    place = f"constant@main.py:{line_of(before, 'scale =')}"
    assert place in lab.verify(before, after).advice
    assert lab.verify(before, after, [place]).verdict is Verdict.REPAIRED


def test_a_detach_that_stops_a_leak_is_the_cut_reading(lab: Lab) -> None:
    before = program("""
        maker, judge = nn.Linear(2, 2), nn.Linear(2, 1)
        first, second = optim.SGD(judge.parameters(), 0.1), optim.SGD(maker.parameters(), 0.1)
        for _ in range(2):
            first.zero_grad(); second.zero_grad()
            fake = maker(torch.randn(3, 2)).tanh()
            judge(fake).pow(2).mean().backward(); first.step()
            judge(fake).mean().backward(); second.step()
    """)
    after = edited(before, "judge(fake).pow", "judge(fake.detach()).pow")
    assert "--assume cut" in lab.verify(before, after).advice
    assert lab.verify(before, after, ["cut"]).verdict is Verdict.REPAIRED


@pytest.mark.parametrize(
    "addition",
    [
        "def unused():\n    return 1\n",
        "if step > 5:\n    step = 1\n",
        "if step > 5: step = 1\n",
        "z = step if step else 1 + step\n",
    ],
)
def test_a_change_that_never_ran_is_inconclusive(lab: Lab, addition: str) -> None:
    report = lab.verify(CRASHING + addition, MENDED + addition.replace("1", "2"))
    assert (report.verdict, report.cause, report.agreement) == (
        Verdict.INCONCLUSIVE,
        Cause.LINES_NOT_RUN,
        Verdict.REPAIRED,
    )
    assert [lines.ran for lines in report.changed_lines] == [True, False]


def test_the_arm_that_ran_counts(lab: Lab) -> None:
    before = TRAINING + "z = step + 1 if step else 0\n"
    assert lab.verify(before, edited(before, "step + 1", "1 + step")).verdict is Verdict.MATCH


def test_agreeing_on_nan_proves_nothing(lab: Lab) -> None:
    text = edited(TRAINING, ".pow(2)", ".sub(9).sqrt()")
    report = lab.verify(text, text)
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.NOT_FINITE)
    assert row(lab.verify(TRAINING, text), "model.0.bias").change == "nan"


def test_tiny_gradients_are_still_compared(lab: Lab) -> None:
    text = program("""
        w = torch.randn(3, requires_grad=True)
        w.register_hook(lambda g: g * 1e-12)
        w.sin().sum().backward()
    """)
    assert lab.verify(text, edited(text, "1e-12", "2e-12")).verdict is Verdict.MISMATCH


def test_rounding_noise_before_batch_norm_is_no_difference(lab: Lab) -> None:
    text = edited(TRAINING, "nn.Tanh()", "nn.BatchNorm1d(4, track_running_stats=False)", "SGD", "Adam")
    report = lab.verify(text, edited(text, ".pow(2).mean()", ".mul(3).pow(2).sum() / 45"))
    assert report.verdict is Verdict.MATCH, report.tensors
    assert row(report, "model.0.bias").max_relative > 1e-2


def test_one_element_of_a_large_gradient_is_noticed(lab: Lab) -> None:
    text = program("""
        w = torch.zeros(1001, 1000, requires_grad=True)
        scale = torch.ones(1001, 1000); scale[777, 778] = 1.0
        (w * scale).sum().backward()
    """)
    assert row(lab.verify(text, edited(text, "= 1.0", "= 1.5")), "w").agrees is False


def test_swapped_gradients_of_equal_leaves_are_noticed(lab: Lab) -> None:
    text = program("""
        a, b = torch.zeros(2, requires_grad=True), torch.zeros(2, requires_grad=True)
        (a + 2 * b).sum().backward()
    """)
    assert lab.verify(text, edited(text, "a + 2 * b", "b + 2 * a")).verdict is Verdict.MISMATCH


def test_a_gradient_that_nothing_consumes_is_only_a_note(lab: Lab) -> None:
    text = edited(TRAINING, "model.parameters()", "model[2].parameters()")
    report = lab.verify(text, edited(text, "model(x)", "model[2](model[:2](x).detach())"))
    assert report.verdict is Verdict.MATCH
    assert any("model.0.weight vanished" in note for note in report.notes)


def test_other_results_are_no_match(lab: Lab) -> None:
    before = TRAINING + "RESULT = {'score': loss * 2, 'scratch': torch.tensor(__import__('os').getpid())}\n"
    report = lab.verify(before, edited(before, "loss * 2", "loss * 3"))
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.OTHER_RESULTS)
    assert "score" in report.reason
    assert lab.verify(before, edited(before, "loss * 2", "2 * loss")).verdict is Verdict.MATCH


def test_an_endless_loop_stops_after_the_steps(lab: Lab) -> None:
    before, after = (edited(text, "range(3)", "range(10**9)") for text in (CRASHING, MENDED))
    report = lab.verify(before, after)
    assert (report.verdict, report.after.ending, report.after.steps) == (Verdict.REPAIRED, Ending.STOPPED, 10)

    by_hand = program("w = torch.ones(2, requires_grad=True)\nwhile True:\n    w.sum().backward()\n")
    assert lab.verify(by_hand, by_hand).after.passes == 10


def test_a_version_that_quits_early_is_a_mismatch(lab: Lab) -> None:
    assert lab.verify(CRASHING, MENDED + "    break\n").verdict is Verdict.MISMATCH


def test_swallowing_the_error_is_no_repair(lab: Lab) -> None:
    after = edited(CRASHING, "    loss.backward()", "    try: loss.backward()\n    except RuntimeError: pass")
    assert not lab.verify(CRASHING, after).verified


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("w.gather(0, torch.tensor([0.6, 1.7]))", "w.gather(0, torch.tensor([0.6, 1.7]).long())"),
        ("w * undefined", "w * 2"),
        ("w * grad(w.sum(), torch.ones(3, requires_grad=True))[0]", "w * 0"),
    ],
)
def test_without_a_reference_nothing_is_verified(lab: Lab, before: str, after: str) -> None:
    texts = [
        program(f"w = torch.randn(3, requires_grad=True)\n({text}).sum().backward()\n") for text in (before, after)
    ]
    report = lab.verify(*texts)
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.NO_REFERENCE)


def test_training_in_a_thread_has_no_reference(lab: Lab) -> None:
    before = program("""
        import concurrent.futures
        def train():
            w = torch.randn(3, requires_grad=True)
            squared = w * w
            for _ in range(2):
                squared.sum().backward()
                w.data -= w.grad
        concurrent.futures.ThreadPoolExecutor().submit(train).result()
    """)
    report = lab.verify(before, edited(before, "backward()", "backward(retain_graph=True)"))
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.NO_REFERENCE)


def test_a_forward_pass_in_a_thread_is_no_mismatch(lab: Lab) -> None:
    before = program("""
        import concurrent.futures
        def forward():
            y = w.sigmoid()
            y.data.mul_(2)
            return y
        w = torch.randn(3, requires_grad=True)
        concurrent.futures.ThreadPoolExecutor().submit(forward).result().pow(2).sum().backward()
    """)
    report = lab.verify(before, edited(before, "y.data.mul_(2)", "y = y * 2"))
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.NO_REFERENCE)
    assert "one thread" in report.advice


def test_kernels_are_deterministic_and_backward_stays_in_the_traced_thread(lab: Lab) -> None:
    text = program("""
        torch.backends.cudnn.benchmark = True
        w = torch.empty(3).normal_().requires_grad_()
        w.register_hook(lambda _: print(torch.autograd.is_multithreading_enabled()))
        w.sum().backward()
        print(torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark)
    """)
    assert lab.session.outcome(lab.version(text)).output == "False\nTrue False"


def test_an_autograd_error_that_both_share_is_not_called_unrelated(lab: Lab) -> None:
    report = lab.verify(STALE, edited(STALE, "scale * b", "b * scale"))
    assert (report.verdict, report.after.autograd_error, report.crash_unrelated) == (Verdict.FAILED, True, False)


def test_a_new_guard_that_never_raised_is_a_match(lab: Lab) -> None:
    guarded = edited(TRAINING, "    loss =", "    if x.dim() != 2:\n        raise ValueError('no batch')\n    loss =")
    assert lab.verify(TRAINING, guarded, explore=False).verdict is Verdict.MATCH


def test_a_changed_test_that_never_held_is_inconclusive(lab: Lab) -> None:
    before = TRAINING + "    if step == 20:\n        optimizer.param_groups[0]['lr'] /= 10\n"
    assert lab.verify(before, edited(before, "20", "30"), explore=False).cause is Cause.LINES_NOT_RUN
