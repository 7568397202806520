"""A verdict covers what a changed line can reach, besides the gradients."""

import pytest

from tests.verifier.harness import CRASHING, MENDED, TRAINING, Lab, edited, program
from verifier import Cause, Verdict, Version

LONG = program("""
    import copy, logging, time
    class Callback:
        def __init__(self, model): self.deep = [[[[copy.deepcopy(model)]]]]
    def evaluate(model, x):
        with torch.no_grad():
            return model(x).abs().mean().item()
    def main():
        model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        temperature = nn.Parameter(torch.ones(()))
        callback = Callback(model)
        optimizer = optim.AdamW([*model.parameters(), temperature], lr=1e-4, weight_decay=0.01)
        decay = optim.lr_scheduler.StepLR(optimizer, 15, gamma=0.1)
        tail = optim.lr_scheduler.LambdaLR(optim.SGD([temperature], 1.0), lambda step: max(0.5, 1 - step / 100))
        seen = torch.zeros(())
        for step in range(40):
            started = time.time()
            x = torch.randn(5, 3)
            loss = 1e4 * model(x).pow(2).mean() + 1e-4 * temperature**2
            optimizer.zero_grad(); loss.backward(); optimizer.step(); decay.step()
            with torch.no_grad():
                for average, weight in zip(callback.deep[0][0][0][0].parameters(), model.parameters()):
                    average.lerp_(weight, 0.01)
                seen += x.sum()
            print(f"step {step + 1}: {evaluate(model, x):.4f} in {time.time() - started:.1f} s")
            logging.warning("batch of %d", len(x))
    main()
""")


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("+ 1e-4 * temperature", "- 1e-4 * temperature", "temperature"),
        ("weight_decay=0.01", "weight_decay=0.0", "weight_decay of model.0.bias"),
        ("gamma=0.1", "gamma=0.5", "gamma of StepLR"),
        ("max(0.5,", "max(0.4,", "lr_lambdas[0](58) of LambdaLR"),
        ("lerp_(weight, 0.01)", "lerp_(weight, 0.99)", "a parameter of shape [4, 3]"),
    ],
    ids=["a small gradient", "an optimizer", "a scheduler", "a schedule's far end", "an average"],
)
def test_other_training_is_a_mismatch(lab: Lab, old: str, new: str, name: str) -> None:
    report = lab.verify(LONG, edited(LONG, old, new), explore=False)
    assert report.verdict is Verdict.MISMATCH, report.reason
    assert name in [result.name for result in report.tensors if not result.agrees]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (".abs().mean()", ".abs().sum()", "gives other numbers"),
        ("seen += x.sum()", "seen -= x.sum()", "seen in main()"),
        ("{step + 1}", "{step + 2}", "does not print or write `step 1:"),
        ("len(x))", "len(x[0]))", "does not print or write `batch of 5`"),
    ],
    ids=["under no_grad", "a total that is not yet shown", "printed", "logged"],
)
def test_other_results_are_inconclusive(lab: Lab, old: str, new: str, words: str) -> None:
    report = lab.verify(LONG, edited(LONG, old, new), explore=False)
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.OTHER_RESULTS)
    assert words in report.reason


def test_timings_and_further_output_are_no_other_results(lab: Lab) -> None:
    after = edited(
        LONG, "        x = torch", "        time.sleep(0.11 * (step == 0)); print('more')\n        x = torch"
    )
    assert lab.verify(LONG, after, explore=False).verdict is Verdict.MATCH


def test_a_clone_that_loses_a_write_after_the_last_backward_is_not_verified(lab: Lab) -> None:
    late = program("""
        def report():
            canvas = model(x).detach()
            row = canvas[0]
            row += 1
            torch.save({"canvas": canvas}, "canvas.pt")
        report()
    """)
    assert lab.verify(CRASHING + late, MENDED + late, explore=False).verdict is Verdict.REPAIRED
    report = lab.verify(CRASHING + late, MENDED + edited(late, "canvas[0]", "canvas[0].clone()"), explore=False)
    assert (report.verdict, report.cause, report.agreement) == (Verdict.INCONCLUSIVE, Cause.OTHER_RESULTS, None)
    assert "['canvas']" in report.reason


def test_a_stale_value_that_is_printed_does_not_speak_against_computing_it_anew(lab: Lab) -> None:
    before = program("""
        w = torch.randn(3, requires_grad=True)
        optimizer = optim.SGD([w], lr=0.1)
        scale = w.exp()
        for _ in range(3):
            loss = scale.pow(2).sum()
            optimizer.zero_grad(); loss.backward(); optimizer.step()
            shown = scale.detach().mean()
            print(shown.item())
    """)
    after = edited(before, "scale = w.exp()\nfor _ in range(3):", "for _ in range(3):\n    scale = w.exp()")
    assert lab.verify(before, after, explore=False).verdict is Verdict.REPAIRED


def test_an_optimizer_that_never_stepped_is_inconclusive(lab: Lab) -> None:
    text = edited(MENDED, "for step", "critic = nn.Linear(1, 1)\nrare = optim.Adam(critic.parameters())\nfor step")
    report = lab.verify(text, text, explore=False)
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.NEVER_STEPPED)
    assert "the Adam of critic.weight" in report.reason


def test_unittest_is_not_cut_short(lab: Lab) -> None:
    text = program("""
        import unittest
        class Scales(unittest.TestCase):
            def test_each(self):
                for scale in range(16):
                    (torch.ones(2, requires_grad=True) * min(scale, 14)).sum().backward()
        unittest.main()
    """)
    report = lab.verify(text, edited(text, "14", "13"), explore=False)
    assert (report.verdict, report.after.passes) == (Verdict.MISMATCH, 16)


STOPPED = edited(TRAINING, "range(3)", "range(30)", "for step", "import copy, json, sys\n#SETUP\nfor step")
KEEPS_AN_AVERAGE = "class Teacher(nn.Linear): pass\nteacher = Teacher(1, 1); teacher._centres = {'x': torch.zeros(3)}"


@pytest.mark.parametrize(
    ("setup", "line", "old", "new"),
    [
        ("total = 0", "total = total + loss", "total + loss", "total - loss"),
        (KEEPS_AN_AVERAGE, "teacher._centres['x'].lerp_(x[0], 0.125)", "0.125", "0.875"),
        ("own = copy.deepcopy(model[0].bias)", "own.data.lerp_(model[0].bias.data, 0.125)", "0.125", "0.875"),
        ("", "best = copy.deepcopy(model)", "copy.deepcopy(model)", "model"),
        ("", "torch.save({'model': model.state_dict(), 'step': step}, 'last.pt')", "'model': model.state_dict(), ", ""),
        ("", "torch.save({'step': step}, 'last.pt')", ": step}", ": step + 1}"),
        ("log = open('log.csv', 'w')", "log.write(f'{step},{2 * loss.item()}\\n')", "2 * loss", "3 * loss"),
        ("", "np.save('x.npy', x.numpy() * 2)", "* 2", "* 3"),
        ("", "print(2 * step, file=sys.stderr)", "2 * step", "3 * step"),
        ("", "print(step)", "print(step)", "pass"),
    ],
    ids=[
        "a total with a graph",
        "a private average",
        "a parameter of no module",
        "a copy",
        "a key that is not saved",
        "a saved number",
        "a table",
        "an array",
        "standard error",
        "a line that is not printed",
    ],
)
def test_a_run_that_is_stopped_still_shows_other_results(lab: Lab, setup: str, line: str, old: str, new: str) -> None:
    before = edited(STOPPED, "#SETUP", setup) + f"    {line}\n"
    report = lab.verify(before, edited(before, old, new), explore=False)
    assert report.verdict is Verdict.MISMATCH or report.cause is Cause.OTHER_RESULTS, report.reason


def test_a_repair_is_held_to_the_running_statistics(lab: Lab) -> None:
    before, after = (edited(text, "nn.Tanh()", "nn.BatchNorm1d(4)") for text in (CRASHING, MENDED))
    assert lab.verify(before, after, explore=False).verdict is Verdict.REPAIRED
    assert lab.verify(before, after + "    model(x + 100)\n", explore=False).verdict is Verdict.MISMATCH


@pytest.mark.parametrize(
    ("name", "steps", "cause"),
    [("rates.json", 20, Cause.LINES_NOT_RUN), ("rates.json", 3, None), ("unread.json", 20, None)],
    ids=["stopped", "finished", "never read"],
)
def test_changed_settings_need_a_whole_run(lab: Lab, name: str, steps: int, cause: Cause | None) -> None:
    text = edited(TRAINING, "for step in range(3)", f"float(open('rates.json').read())\nfor _ in range({steps})")
    files = {"main.py": text.encode(), "rates.json": b"0.1"}
    report = lab.session.verify(Version(lab.root, files), Version(lab.root, files | {name: b"0.2"}))
    assert (report.verified, report.cause) == (cause is None, cause), report.reason


def test_a_gradient_may_end_zeroed_or_cleared(lab: Lab) -> None:
    by_hand = program("""
        w = torch.randn(3, requires_grad=True)
        for step in range(3):
            w.pow(2).sum().backward()
            with torch.no_grad():
                w -= 0.1 * w.grad
            w.grad.zero_()
    """)
    assert lab.verify(by_hand, edited(by_hand, "w.grad.zero_()", "w.grad = None")).verdict is Verdict.MATCH
