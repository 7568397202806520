"""A library is one file of models, or one stub."""

import pytest
import torch

from codemods import api
from codemods.analysis import modules

STUB = """
def fit(model, batches):
    for batch in batches:
        model.step(batch).backward()

def spread(tensor):
    return tensor.expand(4, 3)

def clear(tensor):
    tensor[0] = 0
"""


@pytest.fixture(autouse=True)
def stub(tmp_path, monkeypatch):
    (tmp_path / "trainer.py").write_text(STUB)
    monkeypatch.setattr(modules, "STUBS", tmp_path)


def test_a_fix_edits_the_call_that_stands_for_a_stubs_operation():
    text = "import torch\nfrom trainer.tools import spread\nwide = spread(torch.ones(3))\nwide[0] = 2\n"
    assert api.fix(text).text == text.replace("(3))", "(3)).clone()")


def test_a_fault_inside_a_stub_is_reported_at_its_call():
    text = "import torch, trainer\nwide = torch.ones(3).expand(4, 3)\ntrainer.clear(wide)\n"
    [found] = api.check(text)
    assert (found.code, text[found.span.start : found.span.end]) == ("GM101", "trainer.clear(wide)")


def test_no_fix_lands_in_a_stubs_loop():
    text = (
        "import torch, trainer\n"
        "class Net:\n"
        "    def __init__(self):\n"
        "        self.cell, self.hidden = torch.nn.RNNCell(2, 4), torch.zeros(1, 4)\n"
        "    def step(self, x):\n"
        "        self.hidden = self.cell(x, self.hidden)\n"
        "        return self.hidden.sum()\n"
        "trainer.fit(Net(), torch.randn(9, 1, 2))\n"
    )
    [found] = api.check(text)
    places = [found.span, *(related.span for related in found.related), *found.fixes]
    assert found.code == "GM203"
    assert {place.path for place in places} == {found.span.path}
    assert api.fix(text).text == text.replace("x, self.hidden)", "x, self.hidden.detach())")


def test_a_projects_own_module_comes_before_a_stub():
    text = "import torch\nfrom trainer import spread\nwide = spread(torch.ones(3))\nwide[0] = 2\n"
    assert not api.check(text, modules={"trainer.py": "def spread(tensor):\n    return tensor * 2\n"})


EINOPS = [
    ("rearrange(y, 'a b -> b a')", ["GM104"]),
    ("rearrange(y, 'a (b c) -> c a b', c=3)", ["GM104"]),
    ("rearrange(y, 'a b -> (b a)')", []),
    ("repeat(y, 'a b -> a b c', c=4)", ["GM101"]),
    ("repeat(y, 'a b -> a b c', c=1)", ["GM104"]),
    ("repeat(y, 'a b -> (a c) b', c=4)", []),
]


def einops_program(call):
    return (
        "import torch\nfrom einops import rearrange, repeat\n"
        "def train():\n    w = torch.ones(2, 3, requires_grad=True)\n    y = w.exp()\n"
        f"    z = {call}\n    z += 1\n    z.sum().backward()\n    return w.grad * 6 / z.numel()\n"
    )


@pytest.mark.parametrize(("call", "codes"), EINOPS)
def test_einops_findings(call, codes):
    assert [found.code for found in api.check(einops_program(call))] == codes


def test_an_einops_call_is_a_trigger():
    text = "import torch, einops\ndef f(x: torch.Tensor):\n    z = einops.repeat(x, 'a -> a b', b=2)\n    z += 1\n"
    assert [found.code for found in api.check(text)] == ["GM101"]


@pytest.mark.parametrize(("call", "codes"), EINOPS)
def test_einops_itself_agrees(call, codes):
    pytest.importorskip("einops")

    def gradient(text):
        exec(text, names := {})
        return names["train"]()

    text = einops_program(call)
    if codes:
        with pytest.raises(RuntimeError):
            gradient(text)
    torch.testing.assert_close(gradient(api.fix(text).text), torch.ones(2, 3).exp())
