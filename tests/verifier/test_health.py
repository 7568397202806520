"""Faults that raise nothing: each is seen at its line, its mend is `corrected`, and correct programs show none."""

import pytest

from tests.verifier.harness import Lab, edited, line_of, program
from verifier import Verdict


def seen(lab: Lab, text: str) -> dict:
    inspection = lab.inspect(text)
    assert inspection.problem is None, inspection.problem
    return {(found.kind, found.place.line): found for found in inspection.observations}


MODEL = program("""
    from torch.utils.checkpoint import checkpoint
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Linear(3, 3)
            self.blocks = [nn.Linear(3, 3) for _ in range(2)]
            self.fixed = nn.Linear(3, 3)
            self.head = nn.Linear(3, 3)
        def forward(self, x):
            x = checkpoint(self.stem, x, use_reentrant=True)
            return self.head(self.fixed(self.blocks[1](self.blocks[0](x))))
    net = Net()
    net.fixed.requires_grad = False
    optimizer = optim.SGD(net.parameters(), lr=0.1)
    net.head = nn.Linear(3, 2)
    for _ in range(3):
        out = net(torch.randn(4, 3))
        size = out.abs().mean()
        loss = out.pow(2).mean() + 0.3 * size.item()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
""")
BUILT = "optimizer = optim.SGD(net.parameters(), lr=0.1)\n"
MODEL_MENDED = edited(
    MODEL,
    *("= [nn.Linear(3, 3) for _ in range(2)]", "= nn.ModuleList(nn.Linear(3, 3) for _ in range(2))"),
    *("use_reentrant=True", "use_reentrant=False"),
    *("requires_grad = False", "requires_grad_(False)"),
    *(BUILT, "", "for _ in range(3)", BUILT + "for _ in range(3)"),
    *("size.item()", "size"),
)
LOOPS = program("""
    weights = [torch.randn(3, requires_grad=True) for _ in range(4)]
    a, b, c, d = weights
    first, second, third, fourth = [optim.SGD([w], lr=0.1) for w in weights]
    scaler = torch.amp.GradScaler("cpu")
    for _ in range(3):
        a.pow(2).sum().backward()
        first.step()
    for turn in range(6):
        second.zero_grad()
        (b * torch.randn(3)).sum().backward()
        if turn % 2: second.step()
    for _ in range(3):
        third.zero_grad()
        (9 * c).pow(2).sum().backward()
        third.step(); nn.utils.clip_grad_norm_([c], 0.5)
    for _ in range(3):
        fourth.zero_grad()
        scaler.scale(d.pow(2).sum()).backward()
        nn.utils.clip_grad_value_([d], 0.5)
        scaler.step(fourth); scaler.update()
""")
LOOPS_MENDED = edited(
    LOOPS,
    *("first.step()", "first.step(); first.zero_grad()"),
    *("    second.zero_grad()\n", "", "second.step()", "second.step(); second.zero_grad()"),
    *("third.step(); nn.utils.clip_grad_norm_([c], 0.5)", "nn.utils.clip_grad_norm_([c], 0.5); third.step()"),
    *("nn.utils.clip_grad_value_", "scaler.unscale_(fourth); nn.utils.clip_grad_value_"),
)
DISTANCES = program("""
    layer = nn.Linear(3, 3)
    optimizer = optim.SGD(layer.parameters(), lr=0.1)
    for _ in range(2):
        z = layer(torch.randn(4, 3))
        squares = (z[:, None] - z[None]).pow(2).sum(-1)
        loss = squares.sqrt().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
""")


@pytest.mark.parametrize(
    ("text", "mended", "faults"),
    [
        (
            MODEL,
            MODEL_MENDED,
            {
                "unregistered-layers": "self.blocks =",
                "reentrant-checkpoint": "x = checkpoint",
                "false-freeze": "net.fixed.requires",
                "stale-optimizer": "net.head =",
                "graph-cut": "size.item()",
            },
        ),
        (
            LOOPS,
            LOOPS_MENDED,
            {
                "uncleared-gradient": "first.step",
                "wiped-gradient": "second.zero_grad",
                "idle-clip": "clip_grad_norm_",
                "scaled-clip": "clip_grad_value_",
            },
        ),
        (DISTANCES, edited(DISTANCES, "squares.sqrt()", "squares.clamp(min=1e-20).sqrt()"), {"nan-gradient": "sqrt"}),
    ],
    ids=["model", "loops", "distances"],
)
def test_faults_are_placed_and_their_mends_are_corrections(lab: Lab, text, mended, faults):
    assert seen(lab, text).keys() == {(kind, line_of(text, piece)) for kind, piece in faults.items()}
    assert lab.inspect(text).faults == ()  # the reference run is still the program as it is
    report = lab.verify(text, mended, explore=False)
    assert report.verdict is Verdict.CORRECTED, report.reason
    assert {fault.kind for fault in report.faults} == faults.keys()


def test_a_finite_gradient_that_differs_elsewhere_is_no_correction(lab: Lab):
    report = lab.verify(DISTANCES, edited(DISTANCES, "squares.sqrt()", "(squares + 0.1).sqrt()"), explore=False)
    assert report.verdict is Verdict.MISMATCH


def test_a_value_that_is_not_finite_is_traced_to_its_first_operation(lab: Lab):
    text = edited(DISTANCES, "loss = squares.sqrt().mean()", "logs = squares.log()\n    loss = (squares * logs).mean()")
    (fault,) = seen(lab, text).values()
    assert (fault.details["stage"], fault.place.line) == ("forward", line_of(text, "squares * logs"))
    assert fault.places["source"][0].line == line_of(text, "squares.log()")


def test_idle_parameters_and_a_total_that_keeps_its_graphs(lab: Lab):
    text = program("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
                self.head = nn.Linear(3, 1)
            def forward(self, x):
                return self.head(self.body(x).detach())
        net, total = Net(), 0
        judge = nn.Linear(1, 1)
        optimizer = optim.SGD(net.parameters(), lr=0.1)
        for _ in range(4):
            loss = judge(net(torch.randn(3))).sum()
            optimizer.zero_grad(); loss.backward(); optimizer.step()
            total += loss
    """)
    found = seen(lab, text)
    body, judge = (found.pop(("idle-parameters", line_of(text, piece))) for piece in ("self.body =", "judge ="))
    assert (body.details["name"], body.details["lacks"]) == ("net.body", "gradient")
    assert body.places["cut"][0].line == line_of(text, "detach")
    assert (judge.details["name"], judge.details["lacks"]) == ("judge", "optimizer")
    assert list(found) == [("kept-graph", line_of(text, "total +="))]


def test_a_loss_without_a_graph_is_traced_to_its_cut_and_can_be_repaired(lab: Lab):
    text = program("""
        layer = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        @torch.no_grad()
        def embed(x):
            return layer(x)
        with torch.inference_mode():
            scale = torch.rand(3)
        (embed(torch.randn(3)) * scale).sum().backward()
    """)
    faults = {fault.kind: fault.place.line for fault in lab.inspect(text).faults}
    assert faults == {"graph-cut": line_of(text, "return layer"), "inference-tensor": line_of(text, "* scale")}
    mended = edited(text, "@torch.no_grad()\n", "", "inference_mode", "no_grad")
    assert lab.verify(text, mended, explore=False).verdict is Verdict.REPAIRED


def test_correct_programs_are_healthy(lab: Lab):
    text = program("""
        artist, critic = nn.Linear(3, 3), nn.Linear(3, 1)
        paint, judge = optim.SGD(artist.parameters(), 0.1), optim.SGD(critic.parameters(), 0.1)
        for turn in range(6):  # the critic steps more often, and each pass leaks into the other
            paint.zero_grad(); judge.zero_grad()
            critic(artist(torch.randn(3))).sum().backward()
            judge.step()
            if turn % 2:
                paint.zero_grad()
                fit, size = -critic(artist(torch.randn(3))).sum(), artist.weight.abs().mean()
                (fit + size * (fit.item() / size.item())).backward()
                nn.utils.clip_grad_norm_(artist.parameters(), 1.0)
                paint.step()

        class Gated(nn.Linear):  # it gives the attribute a meaning of its own
            def forward(self, x):
                return super().forward(x if self.requires_grad else x.detach())
        gated = Gated(3, 1)
        gated.requires_grad = False
        gated(torch.randn(3)).backward()
        optim.SGD(gated.parameters(), 0.1).step()
        assert all(hasattr(artist, name) for name in dir(artist))

        w = torch.randn(3, requires_grad=True)
        optimizer, scaler = optim.SGD([w], 0.1), torch.amp.GradScaler("cpu", init_scale=2.0**127)
        for _ in range(5):  # the scale overflows at first, and a ReLU drops the infinite slope of the root
            for _ in range(2):
                scaler.scale((4 * w).sum() + (w - w.max()).relu().sqrt().sum()).backward()
            nn.utils.clip_grad_norm_([w], 1e-36 * scaler.get_scale())
            scaler.step(optimizer); scaler.update()
            w.grad.data.zero_()
    """)
    assert seen(lab, text) == {}
