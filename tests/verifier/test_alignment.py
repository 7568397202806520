"""A sound refactoring is not condemned for its draws, its layout or its rounding; and none of them hides a fault."""

import pytest

from tests.verifier.harness import Lab, edited, program
from verifier import Cause, Verdict

HEADS = program("""
    import torch.utils.checkpoint
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Linear(4, 6)
            self.unused = nn.Linear(6, 5)
            self.left = nn.Linear(6, 2)
            self.right = nn.Linear(6, 2)
        def forward(self, x):
            h = F.dropout(self.body(x).tanh(), 0.2)
            left, right = self.left(h), self.right(h)
            return left.pow(2).mean() + 1e-2 * right.sin().mean()
    model = Net()
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    for step in range(4):
        loss = model(torch.randn(8, 4))
        optimizer.zero_grad(); loss.backward(); optimizer.step()
""")
LEFT, RIGHT = "        self.left = nn.Linear(6, 2)\n", "        self.right = nn.Linear(6, 2)\n"
BATCH, NOISE = "    x = torch.randn(8, 4) + 1\n", "    noise = torch.randn(8, 4)\n"
SWAPPED = (LEFT + RIGHT, RIGHT + LEFT)
CHECKPOINTED = (
    "model(torch.randn(8, 4))",
    "torch.utils.checkpoint.checkpoint(model, torch.randn(8, 4), use_reentrant=False)",
)
FUSED = (
    "    def forward",
    "        self.both = nn.Parameter(torch.cat([self.left.weight, self.right.weight]).detach())\n"
    "        self.biases = nn.Parameter(torch.cat([self.left.bias, self.right.bias]).detach())\n"
    "        del self.left, self.right\n    def forward",
    "self.left(h), self.right(h)",
    "F.linear(h, self.both, self.biases).chunk(2, 1)",
)


@pytest.mark.parametrize(
    ("before", "edit"),
    [
        (HEADS, SWAPPED),
        (edited(HEADS, *CHECKPOINTED), SWAPPED),
        (HEADS, ("        self.unused = nn.Linear(6, 5)\n", "")),
        (
            edited(HEADS, "    loss =", BATCH + NOISE + "    loss =", "torch.randn(8, 4))", "x + noise / 9)"),
            (BATCH + NOISE, NOISE + BATCH),
        ),
        (HEADS, FUSED),
        (HEADS, ("lr=0.01", "lr=0.01, fused=True")),
    ],
    ids=[
        "layers reordered",
        "and checkpointed",
        "a layer removed",
        "draws reordered",
        "layers fused",
        "another kernel",
    ],
)
def test_what_can_be_aligned_is_a_match(lab: Lab, before: str, edit: tuple[str, ...]) -> None:
    report = lab.verify(before, edited(before, *edit), explore=False)
    assert report.verdict is Verdict.MATCH, report.reason


@pytest.mark.parametrize("edit", [SWAPPED, FUSED], ids=["reordered", "fused"])
def test_aligning_hides_no_fault(lab: Lab, edit: tuple[str, ...]) -> None:
    report = lab.verify(HEADS, edited(HEADS, *edit, "right.sin()", "right.cos()"), explore=False)
    assert report.verdict is Verdict.MISMATCH, report.reason


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (("model = Net()", "model = Net()\nnn.init.normal_(model.body.weight)"), Cause.OTHER_START),
        (("torch.randn(8, 4)", "torch.randn(4, 8).t()"), Cause.OTHER_DRAWS),
        (
            (LEFT + RIGHT, "        self.both = nn.Linear(6, 4)\n", FUSED[2], "self.both(h).chunk(2, 1)"),
            Cause.OTHER_START,
        ),
        ((LEFT, "        self.left = nn.Linear(6, 2, bias=False)\n"), Cause.OTHER_PARAMETERS),
        (("return left", "return 1 + left"), Cause.OTHER_RESULTS),
    ],
    ids=["another distribution", "other draws", "fused and drawn anew", "a parameter removed", "a constant"],
)
def test_what_cannot_be_aligned_is_inconclusive_with_its_cause(lab: Lab, edit: tuple[str, ...], cause: Cause) -> None:
    report = lab.verify(HEADS, edited(HEADS, *edit), explore=False)
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, cause), report.reason


def test_draws_that_a_seed_tied_together_are_not_aligned_with_free_ones(lab: Lab) -> None:
    free = edited(HEADS, "    loss =", BATCH + NOISE + "    loss =", "torch.randn(8, 4))", "x - noise)")
    tied = edited(free, BATCH, f"    state = torch.get_rng_state()\n{BATCH}    torch.set_rng_state(state)\n")
    assert lab.verify(tied, free, explore=False).cause is Cause.OTHER_DRAWS


CHAOTIC = program("""
    import os
    noise = torch.Generator().manual_seed(int.from_bytes(os.urandom(4), "little"))
    w = torch.rand(64, requires_grad=True)
    w.register_hook(lambda g: g * (1 + 2**-23 * torch.randint(-1, 2, g.shape, generator=noise)))
    optimizer = optim.SGD([w], lr=1.0)
    for step in range(10):
        optimizer.zero_grad(); (3 * w).sin().sum().backward(); optimizer.step()
""")


def test_rounding_noise_that_grows_is_no_difference(lab: Lab) -> None:
    report = lab.verify(CHAOTIC, edited(CHAOTIC, "3 * w", "w * 3"), explore=False)
    assert report.verdict is Verdict.MATCH, report.reason
    assert any("from the same weights" in note for note in report.notes)


def test_a_late_difference_is_found_under_noise_that_grows(lab: Lab) -> None:
    report = lab.verify(
        CHAOTIC, edited(CHAOTIC, "sin().sum()", "sin().sum().mul(1 + (step == 8) / 100)"), explore=False
    )
    assert (report.verdict, report.first_difference) == (Verdict.MISMATCH, "step 9 (backward 9)")


@pytest.mark.parametrize(
    ("setup", "edit", "verdict", "cause"),
    [
        (
            "torch.set_default_dtype(torch.float64)",
            ("h = F", "x = x.float().double(); h = F"),
            Verdict.INCONCLUSIVE,
            Cause.ROUNDING,
        ),
        ("", ("1e-2 * right", "1.00002e-2 * right"), Verdict.INCONCLUSIVE, Cause.ROUNDING),
        (
            "torch.autocast('cpu').__enter__(); torch.set_autocast_cache_enabled(False)",
            ("left.pow(2)", "(left * 3).pow(2).div(9)"),
            Verdict.INCONCLUSIVE,
            Cause.ROUNDING,
        ),
    ],
    ids=["float64", "float32", "bfloat16"],
)
def test_the_tolerance_follows_the_dtype(lab: Lab, setup: str, edit: tuple[str, ...], verdict, cause) -> None:
    before = edited(HEADS, "model = Net()", f"{setup}\nmodel = Net()")
    report = lab.verify(before, edited(before, *edit), explore=False)
    assert (report.verdict, report.cause) == (verdict, cause), report.reason


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("loss.backward()", "[setattr(p, 'grad', grad(loss, p, retain_graph=True)[0]) for p in used]", Verdict.MATCH),
        ("loss.backward()", "grad(loss, used, retain_graph=True); loss.backward()", Verdict.MATCH),
        ("optimizer.step()", "[p.data.sub_(0.01 * p.grad) for p in used]", Verdict.INCONCLUSIVE),
    ],
    ids=["grad for backward", "one more grad", "an update by hand"],
)
def test_other_calls_for_the_same_training_are_no_mismatch(lab: Lab, old: str, new: str, verdict: Verdict) -> None:
    used = "del model.unused\nused = list(model.parameters())\noptimizer = optim.SGD"
    before = edited(HEADS, "optimizer = optim.Adam", used)
    report = lab.verify(before, edited(before, old, new), explore=False)
    assert report.verdict is verdict, report.reason
