"""GM501 against real MindSpore, with torch as the witness.

Set GRADMEND_MINDSPORE_PYTHON to a Python that has `mindspore` and `numpy<2`.
"""

import json
import os
import subprocess

import pytest
import torch
from torch.nn import functional

from codemods import api

PYTHON = os.environ.get("GRADMEND_MINDSPORE_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="GRADMEND_MINDSPORE_PYTHON is not set")

SCORES = [[0.5, -1.0, 2.0], [1.5, 0.25, -0.75], [-0.5, 0.0, 1.0], [1.25, 2.0, 0.75]]
LABELS = [0, 2, 1, 1]
HEAD = f"""\
import json

import mindspore as ms
from mindspore import nn, ops

start = ms.Tensor({SCORES}, ms.float32)
labels = ms.Tensor({LABELS}, ms.int32)
soft = ops.softmax(start * 2)
"""

# What the program makes once, how it applies that to `scores`, and the same in torch.
LOSSES = {
    "CrossEntropyLoss": ("nn.CrossEntropyLoss()", "{}(scores, labels)", functional.cross_entropy),
    "summed CrossEntropyLoss": (
        "nn.CrossEntropyLoss(reduction='sum')",
        "{}(scores, labels).square()",
        lambda scores, labels: functional.cross_entropy(scores, labels, reduction="sum").square(),
    ),
    "cross_entropy": ("ops.cross_entropy", "{}(scores, labels)", functional.cross_entropy),
    "squared cross_entropy": (
        "ops.cross_entropy",
        "{}(scores, labels).square()",
        lambda scores, labels: functional.cross_entropy(scores, labels).square(),
    ),
    "NLLLoss": ("nn.NLLLoss()", "{}(scores**3, labels)", lambda scores, labels: functional.nll_loss(scores**3, labels)),
    "nll_loss of log_softmax": (
        "ops.nll_loss",
        "{}(ops.log_softmax(scores), labels, reduction='none').square().sum()",
        lambda scores, labels: functional.cross_entropy(scores, labels, reduction="none").square().sum(),
    ),
    "log_softmax": (
        "ops.log_softmax",
        "{}(scores, axis=0).square().sum()",
        lambda scores, _: scores.log_softmax(0).square().sum(),
    ),
    "LogSoftmax": (
        "nn.LogSoftmax(0)",
        "{}(scores).square().sum()",
        lambda scores, _: scores.log_softmax(0).square().sum(),
    ),
}
GRADIENTS = {
    "grad": "ms.grad({})({})",
    "value_and_grad": "ms.value_and_grad({})({})[1]",
    "GradOperation": "ops.GradOperation()({})({})",
}


def with_functions(loss, transform, order=2):
    made, applied, _ = LOSSES[loss]
    gradient = GRADIENTS[transform].format
    return f"""{HEAD}criterion = {made}


def loss(scores):
    return {applied.format("criterion")}


def penalty(scores):
    return {gradient("loss", "scores")}.square().sum()


print(json.dumps({gradient("penalty" if order == 2 else "loss", "start")}.asnumpy().tolist()))
"""


def with_cells(loss, transform, order=2):
    made, applied, _ = LOSSES[loss]
    gradient = GRADIENTS[transform].format
    return f"""{HEAD}

class Loss(nn.Cell):
    def __init__(self):
        super().__init__()
        self.criterion = {made}

    def construct(self, scores):
        return {applied.format("self.criterion")}


class Penalty(nn.Cell):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def construct(self, scores):
        return {gradient("self.network", "scores")}.square().sum()


print(json.dumps({gradient("Penalty(Loss())" if order == 2 else "Loss()", "start")}.asnumpy().tolist()))
"""


def expected(loss, order):
    scores = torch.tensor(SCORES, requires_grad=True)
    (first,) = torch.autograd.grad(LOSSES[loss][2](scores, torch.tensor(LABELS)), scores, create_graph=True)
    return first.detach() if order == 1 else torch.autograd.grad(first.square().sum(), scores)[0]


@pytest.fixture
def run(tmp_path):
    def run(text):
        (tmp_path / "main.py").write_text(text)
        return subprocess.run([PYTHON, "main.py"], cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def printed(process):
    assert process.returncode == 0, process.stderr
    return torch.tensor(json.loads(process.stdout.splitlines()[-1]))


@pytest.mark.parametrize(
    ("program", "loss", "transform"),
    [
        *((with_functions, loss, "grad") for loss in LOSSES),
        (with_functions, "CrossEntropyLoss", "value_and_grad"),
        (with_functions, "NLLLoss", "GradOperation"),
        (with_cells, "CrossEntropyLoss", "GradOperation"),
        (with_cells, "NLLLoss", "grad"),
        (with_cells, "log_softmax", "value_and_grad"),
    ],
)
def test_a_second_order_gradient_raises_before_and_is_right_after(run, program, loss, transform):
    text = program(loss, transform)
    assert "RuntimeError" in run(text).stderr
    assert {finding.code for finding in api.check(text)} == {"GM501"}
    assert api.fix(text).text == text
    fixed = api.fix(text, unsafe_fixes=True)
    assert not fixed.remaining
    assert fixed.text.count("import mindspore\n") == 1
    torch.testing.assert_close(printed(run(fixed.text)), expected(loss, 2), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("program", "loss", "transform"),
    [
        (with_functions, "nll_loss of log_softmax", "grad"),
        (with_functions, "CrossEntropyLoss", "value_and_grad"),
        (with_cells, "NLLLoss", "GradOperation"),
    ],
)
def test_a_first_order_gradient_runs_and_is_left_alone(run, program, loss, transform):
    text = program(loss, transform, order=1)
    assert api.check(text) == []
    torch.testing.assert_close(printed(run(text)), expected(loss, 1), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("arguments", ["scores, soft", "scores.reshape(2, 3, 2), labels.reshape(2, 2)"])
def test_a_loss_that_already_ran_keeps_its_numbers(run, arguments):
    """The analysis cannot tell soft targets, or scores of three dimensions, from the form that raises."""
    text = with_functions("cross_entropy", "grad").replace("scores, labels", arguments)
    after = api.fix(text, unsafe_fixes=True).text
    torch.testing.assert_close(printed(run(after)), printed(run(text)), rtol=1e-4, atol=1e-5)


def test_a_loss_with_class_weights_runs_and_is_left_alone(run):
    text = with_functions("CrossEntropyLoss", "grad").replace("Loss()", "Loss(weight=ops.ones(3))")
    assert api.check(text) == []
    torch.testing.assert_close(printed(run(text)), expected("CrossEntropyLoss", 2), rtol=1e-4, atol=1e-5)


def test_another_option_withholds_the_fix(run):
    text = with_functions("CrossEntropyLoss", "grad").replace("Loss()", "Loss(label_smoothing=0.1)")
    assert "RuntimeError" in run(text).stderr
    fixed = api.fix(text, unsafe_fixes=True)
    assert (fixed.text, [finding.code for finding in fixed.remaining]) == (text, ["GM501"])
