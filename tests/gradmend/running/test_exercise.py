"""`--exercise` on the command line."""

import json
import shlex
import subprocess
import sys
import venv

from tests.samples import EXPANDED

EXERCISE = ("--exercise", "--python", sys.executable)
NET = """\
import torch
from torch import nn


class Mixer(nn.Module):
    def __init__(self, width, activation="Tanh"):
        super().__init__()
        self.fc, self.activation = nn.Linear(width, width), vars(nn)[activation]()

    def forward(self, x):
        mixed = self.activation(self.fc(x))
        mixed += x
        return mixed
"""
STOOD_IN = NET.replace("import torch", "import absent").replace("self.fc(x)", "absent.norm(self.fc(x))")
TRAIN = """\
import torch

raise SystemExit("no data")


def train(model, loader, optimizer):
    total = 0
    for x, y in loader:
        loss = torch.nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.data[0]
    return total
"""
FROZEN = "import torch\nnet = torch.nn.Linear(2, 2)\nnet.requires_grad = False\nnet(torch.ones(2)).sum().backward()\n"
HANGS = (
    "from torch import nn\nimport time\nclass Stuck(nn.Module):\n    def forward(self, x):\n        time.sleep(600)\n"
)


def test_an_input_is_narrowed_until_its_expansion_repeats_something(folder):
    folder.write({"a.py": EXPANDED.replace("return weights", "return weights * heatmaps")})
    done = folder.run("fix", *EXERCISE)
    assert (done.status, "1 fix: 1 verified" in done.err) == (0, True)
    assert "expand_as(heatmaps).clone()" in folder.read("a.py")


def test_check_lists_every_unit(folder):
    folder.write({"net.py": NET, "stuck.py": HANGS})
    done = folder.run("check", *EXERCISE, "--timeout", "8", "--format", "json")
    document = json.loads(done.out)
    assert [(found["code"], found["observed"]) for found in document["findings"]] == [("GM104", True)]
    assert document["exercised"] == [
        {"name": "Mixer", "path": "net.py", "line": 5, "ran": True, "reason": None},
        {"name": "Stuck", "path": "stuck.py", "line": 3, "ran": False, "reason": "it hangs or takes over 8 seconds"},
    ]
    assert done.status == 1 and "Mixer(width=16)(torch.randn(2, 16))" in done.err


def test_fix_verifies_and_saves_a_test_that_fails_without_the_fix(folder):
    folder.write({"net.py": NET, "other.py": STOOD_IN, "train.py": TRAIN})
    done = folder.run("fix", *EXERCISE, "--save-tests", "tests")
    assert done.err.count("verified on made-up inputs") == 2, done.err
    assert "and with finite differences" in done.err and "depend on a stand-in for absent" in done.err
    assert "loss.item()" in folder.read("train.py") and folder.read("net.py") != NET

    folder.write({"before.py": NET})
    folder.write({"tests/test_before.py": folder.read("tests/test_net_Mixer.py").replace("from net", "from before")})
    tests = ["tests/test_before.py", "tests/test_net_Mixer.py", "tests/test_train_train.py"]
    output = subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], capture_output=True, text=True).stdout
    assert "FAILED tests/test_before.py" in output and "1 failed, 2 passed" in output, output


def test_a_saved_test_supplies_the_inputs_that_judge_a_change(folder):
    guarded = NET.replace("        mixed = ", "        assert x.sum() == 30\n        mixed = ")
    test = """\
import torch
from net import Mixer

GRADMEND_UNIT = "net.py::Mixer"


def test_mixer():
    Mixer(3)(torch.full((2, 3), 5.0)).sum().backward()
"""
    for name, text in {"a": guarded, "b": guarded.replace("mixed += x", "mixed.data += x")}.items():
        folder.write({f"{name}/net.py": text, f"{name}/test_net.py": test})
    report = json.loads(folder.run("verify", "a", "b", *EXERCISE, "--format", "json").out)
    assert (report["verdict"], report["calls"]) == ("mismatch", ["test_net.py"])


def test_it_takes_the_fixes_that_a_run_never_reaches(folder):
    main = "import torch\nloss = torch.ones(2, requires_grad=True).sum()\nloss.backward()\nprint(loss.data[0])\n"
    folder.write({"main.py": main, "train.py": TRAIN})
    done = folder.run("fix", *EXERCISE, "--run", f"{shlex.quote(sys.executable)} main.py")
    assert "2 fixes: 2 verified." in done.err and done.err.count("verified on made-up inputs") == 1, done.err


def test_a_python_without_torch_gets_one_message(folder, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    folder.write({"net.py": NET, "other.py": NET})
    done = folder.run("check", "--exercise", "--python", str(tmp_path / "bare"))
    assert done.status == 2 and done.err.count("\n") == 1 and "has no torch" in done.err, done.err
    assert "cannot find the Python" in folder.run("check", "--exercise", "--python", "nowhere").err
    assert "only applies with --exercise" in folder.run("check", "--save-tests", "tests").err


def test_an_unconfirmed_fix_says_why_and_whether_it_is_a_guess(folder):
    placed = NET.replace("mixed += x", "mixed = mixed.type(torch.cuda.FloatTensor)")
    folder.write({"net.py": placed, "frozen.py": FROZEN})
    done = folder.run("fix", *EXERCISE, "--extend-select", "GM650", "--unsafe-fixes")
    assert "as safe, though not confirmed: the made-up inputs ran only a part of what it changes" in done.err
    assert "as asked for, though not confirmed: no made-up inputs reached its lines" in done.err
