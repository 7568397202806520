"""The facts that the interpreter works out, against what torch gives for the same program."""

import textwrap

import pytest
import torch

from codemods import api
from codemods.analysis.modules import Modules
from codemods.analysis.run import traces_of
from codemods.analysis.triggers import when
from codemods.project import Project

HEAD = "import torch\nfrom torch import nn\nw = torch.ones(2, 3, requires_grad=True)\nc = torch.ones(2, 3)\n"
PROGRAMS = [
    "x = (w * 2).sum(1, keepdim=True)",
    "x = w.argmax(1) / 2",
    "x = (c > 0).sum(0) + 1",
    "x = w.t()[1:].unsqueeze(0)",
    "x = c.clone()\nx[0] += w[0]",
    "with torch.no_grad():\n    x = w * 2",
    "x = {'a': [c, w]}['a'][-1].double()",
    "x = sum(part * 2 for part in (c, w))",
    "def twice(t, times=2):\n    return t * times\nx = twice(t=w)",
    "x = c\nfor _ in range(100):\n    y, x = x, x * w",
    "layer = nn.Linear(3, 5).requires_grad_(False)\nx = nn.Sequential(layer, nn.ReLU())(c)",
    """
    class Base(nn.Module):
        def forward(self, t):
            return t.long()
    class Child(Base):
        def forward(self, t):
            return super().forward(t)[:, 0]
    x = Child()(w)
    """,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_facts_agree_with_torch(program):
    text = HEAD + textwrap.dedent(program) + "\n"
    real = {}
    exec(text, real)
    modules = Modules(Project.of_texts({"/p/main.py": text}))
    known = next(traces_of(modules, modules.scope("/p/main.py"), when())).top.cells["x"]
    assert known.graph == real["x"].requires_grad
    assert known.shape == tuple(real["x"].shape)
    assert real["x"].is_floating_point() if known.dtype == "float" else getattr(torch, known.dtype) == real["x"].dtype


def test_calls_are_followed_through_packages_and_star_imports():
    modules = {
        "pkg/__init__.py": "from .grids import *\n",
        "pkg/grids.py": "def rows(t):\n    return t.expand(4, 3)\n",
    }
    (found,) = api.check("import pkg, torch\nx = pkg.rows(torch.ones(3))\nx[0] = 1\n", modules=modules)
    assert found.code == "GM101"
    assert found.related[0].span.path.endswith("grids.py")


def test_a_caller_in_view_replaces_what_was_assumed():
    helper = "import torch\ndef gate(x):\n    y = torch.sigmoid(x)\n    y[0] = 0\n    return y\n"
    assert [found.code for found in api.check(helper)] == ["GM104"]
    assert not api.check(helper + "gate(torch.ones(3))\n")


def test_recursion_and_import_cycles_end():
    main = "from other import *\ndef f(x):\n    x += f(x)\n    return g(x)\nf(1).backward()\n"
    assert not api.check(main, modules={"other.py": "from main import *\ndef g(x):\n    return f(x)\n"})
