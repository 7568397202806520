"""How old a project is taken to be, and how its summary ends."""

import pytest

WARP = "import torch.nn.functional as F\n\n\ndef warp(image, grid):\n    return F.grid_sample(image, grid)\n"
OLD = "def step(loss):\n    loss.backward(retain_variables=True)\n"
NEW = "import torch\n\nscaler = torch.amp.GradScaler()\n"
FUNCTION = """\
from torch.autograd import Function


class Reverse(Function):
    def __init__(self, scale=1.0):
        self.scale = scale

    def forward(self, x):
        return x.clone()

    def backward(self, grad):
        return -self.scale * grad
"""


@pytest.mark.parametrize(
    ("files", "options", "is_old"),
    [
        ({}, [], False),
        ({}, ["--from-torch", "1.2"], True),
        ({}, ["--from-torch", "1.3"], False),
        ({"pyproject.toml": '[tool.gradmend]\nfrom-torch = "0.4.1"\n'}, [], True),
        ({"requirements.txt": "numpy\r\ntorch==0.4.1\r\n".encode("utf-16")}, [], True),
        ({"requirements.txt": "torch>=0.4\ntorchvision==0.2.1\n# torch==0.3\n"}, [], False),
        ({"environment.yml": "dependencies:\n  - pytorch=1.0.1=py36\n"}, [], True),
        ({"setup.py": "setup(install_requires=['torch>=0.3,<=0.4'])\n"}, [], True),
        ({"requirements.txt": "torch==0.4.1\n", "warp.py": WARP + NEW}, [], False),
        ({"train.py": OLD}, [], True),
        ({"train.py": OLD}, ["--from-torch", "2.0"], False),
        ({"train.py": OLD, "amp.py": NEW}, [], False),
        ({"warp.py": WARP + OLD, "amp.py": NEW}, [], True),
    ],
)
def test_a_silent_change_is_reported_only_in_older_code(folder, files, options, is_old):
    folder.write({"README.md": "", "warp.py": WARP, **files})
    assert folder.found("--select", "GM627", *options) == ["warp.py GM627"] * is_old


@pytest.mark.parametrize(("options", "is_fixed"), [([], False), (["--from-torch", "0.3"], True)])
def test_an_idiom_that_still_ran_in_a_release_does_not_undo_that_release(folder, options, is_fixed):
    text = 'import torch\nup = torch.nn.Upsample(8, mode="bilinear")\nx = torch.autograd.Variable(y, volatile=True)\n'
    folder.write({"README.md": "", "up.py": text})
    assert ("align_corners=True" in folder.run("fix", "--diff", *options).out) == is_fixed


def test_an_old_function_is_enough_to_move_an_early_scheduler(folder):
    old = "import torch\nclass Sign(torch.autograd.Function):\n    def forward(self, x):\n        return x.sign()\n"
    loop = """
def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for batch in batches:
        scheduler.step()
        optimizer.zero_grad()
        Sign()(model(batch)).sum().backward()
        optimizer.step()
"""
    folder.write({"README.md": "", "train.py": old + loop})
    folder.run("fix")
    assert folder.read("train.py").endswith("optimizer.step()\n        scheduler.step()\n")


def test_a_release_must_be_numbers(folder):
    folder.write({"warp.py": WARP})
    done = folder.run("check", "--from-torch", "old")
    assert done.status == 2
    assert "`--from-torch` takes a release" in done.err


def test_a_function_and_its_calls_in_other_files_change_together(folder):
    use = "from layers import Reverse\nimport layers\n\ny = Reverse(scale=0.1)(x) + layers.Reverse()(x)\n"
    folder.write({"layers/__init__.py": "from .reverse import *\n", "layers/reverse.py": FUNCTION, "train.py": use})
    folder.write({"kept.py": "from layers.reverse import Reverse as R\n\nhalf = R(0.5)\ny = half(x)\n"})
    assert folder.run("fix").status == 0
    assert "half = lambda *inputs: R.apply(*inputs, 0.5)" in folder.read("kept.py")
    assert "y = Reverse.apply(x, 0.1) + layers.Reverse.apply(x)" in folder.read("train.py")
    assert "def forward(ctx, x, scale=1.0):" in folder.read("layers/reverse.py")


def test_a_function_stays_while_another_file_calls_its_methods(folder):
    folder.write({"reverse.py": FUNCTION, "train.py": "from reverse import Reverse\n\ny = Reverse(2).forward(x)\n"})
    folder.run("fix", "--unsafe-fixes")
    assert folder.read("reverse.py") == FUNCTION


def test_the_summary_ends_with_what_is_left(folder):
    train = "import gym\nimport torch\nimport warp\nfrom torch.utils.serialization import load_lua\n"
    train += 'print "start"\nfor step in xrange(3):\n    model.cuda()\n'
    folder.write({"README.md": "", "warp.py": WARP + OLD, "train.py": train})
    left, _, unchecked = folder.run("fix").err.partition("Before it trains:")[2].partition("Not checked:")
    assert "1 error will raise if reached (GM602)" in left
    assert "1 statement that Python 3 cannot read and names of Python 2 (xrange)" in left
    assert "CUDA is hard-coded in 1 place" in left
    assert "may have changed too: gym." in unchecked
    assert "--from-torch 0.1" in unchecked


def test_a_modern_project_gets_no_such_summary(folder):
    folder.write({"warp.py": WARP + NEW})
    assert folder.run("check").err == "Nothing found in 1 file.\n"
