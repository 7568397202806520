"""Drivers for units: loading, the search for inputs, blame, confinement and finite differences, on one import."""

import os
import socket
from textwrap import dedent

import pytest

from tests.verifier.harness import COMMAND, write_tree
from verifier import Version
from verifier.exercising.changes import one_verdict, verify_units
from verifier.exercising.exerciser import DEFAULTS, Exerciser

HEAD = "import torch, torch.nn.functional as F\nfrom torch import nn\n"
FILES = {
    "pkg/__init__.py": "raise SystemExit('a script')\nfrom .scale import scale\n",
    "pkg/scale.py": "def scale(x):\n    return x * 2\n",
    "config.yaml": "model:\n  pooling: attention\n",
}
_GIVEN_CODES = "self.fc, self.codes = nn.Linear(6, 6), codes"
_EMPTY_CACHE = "self.fc = nn.Linear(6, 6); self.key = None"
_CACHED = "if self.key is None:\n            self.key = self.fc.weight.tanh()\n        return x @ self.key"
_RATED = {"init": "self.fc, self.p = nn.Linear(6, 6), drop", "arguments": ", drop=0.0"}


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    root = write_tree(tmp_path_factory.mktemp("units").resolve() / "project", FILES)
    with Exerciser([root], DEFAULTS, python=COMMAND[0], jobs=2) as exerciser:

        def drive(text, wanted=None):
            """By name, what came of each unit, with the faults that it is blamed for."""
            text = HEAD + dedent(text)
            project = exerciser.read(Version(root, {"net.py": text.encode()}))
            lines = {"net.py": [text[: text.index(wanted)].count("\n") + 1]} if wanted else {}
            entries = exerciser.exercise(project, project.units.layers("net.py"), lines)
            seen = [[s.inspect(project.version).observations for s in entry.sessions] for entry in entries]
            return {
                e.unit.name: (e, [f for found in each for f in found]) for e, each in zip(entries, seen, strict=True)
            }

        drive.root, drive.exerciser = root, exerciser
        yield drive


def layer(forward, signature="x", init="self.fc = nn.Linear(6, 6)", arguments=""):
    return (
        f"class Net(nn.Module):\n    def __init__(self{arguments}):\n        super().__init__()\n        {init}\n"
        + (f"    def forward(self, {signature}):\n        {forward}\n")
    )


def test_only_the_definitions_that_a_unit_needs_are_run(drive):
    entry, _ = drive(
        """
        import argparse, sys, not_installed
        from pkg import scale
        parser = argparse.ArgumentParser()
        parser.add_argument("data")
        parser.add_argument("--width", type=int, default=6)
        args = parser.parse_args()
        unused = sys.exit(3)
        while True:
            pass
        KINDS = {}
        def register(kind):
            KINDS[kind.__name__] = kind
            return kind
        @register
        class Inner(nn.Linear):
            pass
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = KINDS["Inner"](args.width, 2).cuda()
            def forward(self, x):
                not_installed.log({"step": 1})
                return scale(self.fc(x.cuda()))
        """
    )["Net"]
    assert entry.ran and entry.sessions[0].driver.call == "Net()(torch.randn(2, 6))"
    assert entry.sessions[0].driver.found["stand_ins"] == []


def test_a_layer_from_a_missing_package_is_named(drive):
    entry, _ = drive("import absent\n" + layer("return self.fc(absent.swish(x))"))["Net"]
    assert entry.ran and entry.sessions[0].driver.found["stand_ins"] == ["absent"]


@pytest.mark.parametrize(
    ("text", "part"),
    [
        (
            layer(
                "return self.fc(self.conv(x).flatten(1))",
                init="self.conv, self.fc = nn.Conv2d(1, 2, 5), nn.Linear(1152, 3)",
            ),
            "2, 1, 28, 28",
        ),
        (
            layer(
                "return self.table(x)", init="self.table = nn.Embedding(cfg.words, cfg.inner.width)", arguments=", cfg"
            ),
            "randint",
        ),
        (
            layer(
                "return self.fc(x)",
                init="assert cfg.pooling[:3] == 'attention'[:3]; self.fc = nn.Linear(3, 3)",
                arguments=", cfg",
            ),
            "'attention'",
        ),
        (layer("return F.nll_loss(x, y)", "x, y"), "randint(2, (2,))"),
        (layer("return x.log().sum()"), "torch.rand("),
        (layer("return x @ self.w", init="self.w = nn.Parameter(torch.empty(6, 6))"), "6))"),
        (layer("return x.view(2, 37)") + "def test():\n    net = Net()\n    net(torch.randn(2, 37, 1))\n", "2, 37, 1"),
    ],
    ids=["flatten", "settings", "yaml", "labels", "domain", "uninitialised", "caller"],
)
def test_inputs_are_found(drive, text, part):
    entry, faults = drive(text)["Net"]
    assert entry.ran, entry.reason
    assert part in entry.sessions[0].driver.call and not faults


def test_the_search_goes_on_after_a_slice_came_out_empty(drive):
    entry, _ = drive(layer("return self.fc(x[..., 90:])", init="self.fc = nn.Linear(width, 6)", arguments=", width"))[
        "Net"
    ]
    assert entry.ran or entry.reason.startswith("calling it raises RuntimeError")


def test_a_flag_is_varied_to_reach_a_line(drive):
    entry, _ = drive(layer("if gate:\n            x = x.tanh()\n        return x * 2", "x, gate=False"), "x = x.t")[
        "Net"
    ]
    assert ["True" in session.driver.call for session in entry.sessions] == [False, True]


def test_a_count_is_raised_to_reach_the_body_of_a_loop(drive):
    text = layer("for _ in range(extra):\n            x = x.tanh()\n        return x * 2", "x, extra=0")
    entry, _ = drive(text, "x = x.t")["Net"]
    assert entry.sessions[-1].driver.call.endswith(", 2)")


def test_sizes_are_made_equal_to_reach_a_residual_connection(drive):
    text = layer(
        "if self.same:\n            x = x.tanh()\n        return x", init="self.same = a == b", arguments=", a, b"
    )
    assert drive(text, "x = x.t")["Net"][0].sessions[-1].driver.call.startswith("Net(a=16, b=16)")


def test_a_script_whose_data_is_gone_trains_a_stand_in(drive):
    text = """
        data, labels = open("gone").read()
        model = nn.Linear(labels.classes(), 3)
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        def train():
            model.train()
            optimizer.zero_grad()
            F.cross_entropy(model(data), labels).backward()
            optimizer.step()
        """
    entry, faults = drive(text, "model.train")["train"]
    assert entry.ran and not faults, entry.reason


def test_a_unit_that_is_named_test_is_not_taken_for_the_drivers_own(drive):
    entry, _ = drive("def test(x):\n    return x * 2\n", "return x")["test"]
    assert entry.ran and b"test.__test__ = False" in entry.sessions[0].driver.text([])


def test_a_result_without_a_gradient_is_traced_to_its_cut(drive):
    entry, _ = drive(layer("return torch.tensor(self.fc(x).sum().item())"))["Net"]
    assert entry.reason.endswith("a graph is cut at net.py:8")


@pytest.mark.parametrize(
    ("text", "old", "new", "part"),
    [
        (layer("self.loss = self.fc(x).sum(); return x"), ".sum()", ".sum().detach()", "the graph of self.loss"),
        ("class K:\n    def put(self, x):\n        self.t = x * 2\n", "* 2", "* 3", "self.t ends with another"),
        ("def f(x):\n    y = x * 2\n    return lambda: y\n", "* 2", "* 3", "returns a function"),
        ("def f(x):\n    return str(x.dim() * 2)\n", "* 2", "* 3", "its text"),
    ],
    ids=["side-loss", "attribute", "closure", "text"],
)
def test_a_change_that_the_loss_does_not_see_is_not_verified(drive, text, old, new, part):
    versions = (Version(drive.root, {"net.py": (HEAD + one).encode()}) for one in (text, text.replace(old, new)))
    report = one_verdict(verify_units(drive.exerciser, *versions)[0])
    assert not report.verified and part in report.reason


def test_a_run_that_watched_another_change_serves_for_no_change(drive):
    text = layer("return self.fc(x)")
    session = drive(text)["Net"][0].sessions[0]
    old, new = (
        Version(drive.root, {"net.py": (HEAD + one).encode()}) for one in (text, text.replace("fc(x)", "fc(+x)"))
    )
    assert session.verify(old, new).changed_lines and session.verify(new, new).changed_lines == ()


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        (layer("y = self.fc(x).sigmoid(); y += 1; return y"), ["saved-write"]),
        (layer("return self.fc(x).gather(1, (x.abs() * 0).floor())"), ["index-dtype"]),
        (layer("self.total = self.fc(x) * getattr(self, 'total', 1); return self.total"), ["carried-state"]),
        (layer("return F.dropout(self.fc(x).exp(), self.p, inplace=True)", **_RATED), ["saved-write"]),
        (layer("return (self.fc(x) * 0).sqrt()"), ["nan-gradient"]),
        (layer("return self.fc(x).detach() * x"), ["idle-parameters"]),
        (layer("return F.linear(x, self.fc.weight.data, self.fc.bias)"), ["idle-parameters"]),
        (layer("return x * 2", init="self.fc = nn.Linear(6, 6); self.fc.weight.data.fill_(1)"), []),
        (layer("return x * 2"), []),
        (layer("return self.fc(x).gather(1, self.codes.of(x))", init=_GIVEN_CODES, arguments=", codes"), []),
        (layer(_CACHED, init=_EMPTY_CACHE), ["stale-forward"]),
        (layer(_CACHED + "\n    def reset(self):\n        self.key = None", init=_EMPTY_CACHE), []),
        (layer("return self.fc(x)", init="self.fc = nn.Linear(6, 6 * alpha)", arguments=", alpha"), []),
        (layer("x += 1; return self.fc(x)"), []),
        (layer("x /= x.std(); return self.fc(x)"), []),
        (layer("return self.fc(x).gather(1, other)", "x, other"), []),
        (layer("return self.fc(x) * (1 - mask)", "x, mask"), []),
        (layer("y = self.act(x); y += 1; return y", init="self.act = act", arguments=", act"), []),
        (layer("return self.fc(torch.autograd.Variable(x))"), []),
        (
            layer(
                "self.h = self.fc(x) * getattr(self, 'h', 1); return self.h\n    def reset(self):\n        self.h = 1"
            ),
            [],
        ),
    ],
    ids=[
        "write",
        "cast",
        "state",
        "rate",
        "nan",
        "cut",
        "cut-weight",
        "initialised",
        "unused",
        "index-from-a-stand-in",
        "cache",
        "cache-with-reset",
        "float",
        "own-input",
        "data",
        "index",
        "mask",
        "given-layer",
        "variable",
        "state-with-reset",
    ],
)
def test_a_fault_is_reported_only_if_the_inputs_cannot_be_its_cause(drive, text, kinds):
    entry, faults = drive(text)["Net"]
    assert entry.ran, entry.reason
    assert [fault.kind for fault in faults] == kinds
    assert all(place.path == "net.py" for fault in faults for stack in fault.places.values() for place in stack)


@pytest.mark.parametrize(
    ("forward", "backward", "by_design"),
    [
        ("x**3", "g * 3 * x**2", None),
        ("x**3", "g * 2 * x**2", False),
        ("x.sign()", "g", True),
        ("x * 1", "-g", True),
        ("x / 2", "g * torch.rand_like(g)", True),
    ],
)
def test_finite_differences_judge_a_hand_written_backward(drive, forward, backward, by_design):
    _, faults = drive(
        f"""
        class Op(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return {forward}
            @staticmethod
            def backward(ctx, g):
                (x,) = ctx.saved_tensors
                return {backward}
        """
    )["Op"]
    expected = [] if by_design is None else [("wrong-backward", 10, by_design)]
    assert [(fault.kind, fault.place.line, fault.details["by_design"]) for fault in faults] == expected


def test_an_argument_that_only_backward_reads_shows_a_design(drive):
    _, faults = drive(
        """
        class Op(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, ahead, back):
                ctx.save_for_backward(back)
                return x * ahead
            @staticmethod
            def backward(ctx, g):
                return g * ctx.saved_tensors[0], None, None
        """
    )["Op"]
    assert [(fault.kind, fault.details["by_design"]) for fault in faults] == [("wrong-backward", True)]


@pytest.mark.parametrize(("cut", "agree"), [("y.detach()", True), ("y.max().item()", True), ("y.tanh()", True)])
def test_finite_differences_hold_a_cut_constant(drive, cut, agree):
    entry, _ = drive(layer(f"y = self.fc(x.float()); return y * {cut}"))["Net"]
    version = Version(drive.root, {"net.py": (HEAD + layer(f"y = self.fc(x.float()); return y * {cut}")).encode()})
    assert entry.sessions[0].differences(version).agree is agree


@pytest.mark.skipif(os.name != "posix", reason="it sends signals")
@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        ("import sys; sys.exit(3)", "exits the interpreter at net.py"),
        ("import os; os._exit(3)", "exits the interpreter with status 3"),
        ("import os, signal; os.kill(os.getpid(), signal.SIGSEGV)", "crashes the interpreter (signal 11)"),
        ("bytearray(2**34)", "runs out of memory at net.py"),
        ("import subprocess; subprocess.run(['true'])", "may not start a process"),
        ("import os; os.fork()", "may not start a process"),
    ],
)
def test_a_unit_that_misbehaves_costs_only_itself(drive, forward, reason):
    found = drive(layer(forward) + layer("return self.fc(x)").replace("Net", "Sound"))
    assert reason in found["Net"][0].reason and found["Sound"][0].ran


def test_a_unit_reaches_neither_the_network_nor_the_files(drive):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        found = drive(layer(connect) + layer("open('config.yaml', 'w').close(); return x * 2").replace("Net", "Writer"))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "may not use the network" in found["Net"][0].reason
    assert found["Writer"][0].ran and (drive.root / "config.yaml").read_text() == FILES["config.yaml"]
