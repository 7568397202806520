"""The facts that the interpreter works out, against what torch gives for the same program."""

import textwrap

import pytest
import torch

from codemods import api
from codemods.analysis.modules import Modules
from codemods.analysis.run import Entries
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
    "from torch import no_grad as off\n@off()\ndef f(t):\n    return t * 2\nx = f(w)",
    "@torch.set_grad_enabled(True)\ndef f(t):\n    return t * 2\nwith torch.no_grad():\n    x = f(w)",
    "def frozen(f):\n    return torch.no_grad()(f)\n@frozen\ndef f(t):\n    return t * 2\nx = f(w)",
    "def timed(f):\n    # not no_grad\n    return lambda *a: f(*a)\n@timed\ndef f(t):\n    return t * 2\nx = f(w)",
    "ALL = {}\ndef listed(f):\n    ALL['f'] = f\n    return f\n@listed\ndef f(t):\n    return t.t()\nx = ALL['f'](w)",
    """
    import functools
    def summed(axis):
        def decorate(method):
            @functools.wraps(method)
            def wrapper(self, *arguments):
                with torch.no_grad():
                    return method(self, *arguments).sum(axis)
            return wrapper
        return decorate
    class Net:
        @property
        @summed(0)
        def total(self):
            return w * 2
    x = Net().total
    """,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_facts_agree_with_torch(program):
    text = HEAD + textwrap.dedent(program) + "\n"
    real = {}
    exec(text, real)
    modules = Modules(Project.of_texts({"/p/main.py": text}))
    known = next(next(Entries(modules, modules.scope("/p/main.py"), when()).regular()).traces()).top.cells["x"]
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
    main += "wide = torch.ones(1).expand(3)\nwide += 1\n"
    found = api.check(main, modules={"other.py": "from main import *\ndef g(x):\n    return f(x)\n"})
    assert [finding.code for finding in found] == ["GM101"]


@pytest.mark.parametrize(("inside", "codes"), [("torch.no_grad()", []), ("torch.enable_grad()", ["GM104"])])
def test_a_function_with_no_caller_runs_inside_its_decorator(inside, codes):
    text = f"""
        import torch
        def wrap(f):
            def wrapper(*arguments):
                with {inside}:
                    return f(*arguments)
            return wrapper
        @wrap
        def gate(x):
            y = torch.sigmoid(x)
            y[0] = 0
            return y
    """
    assert [found.code for found in api.check(textwrap.dedent(text))] == codes


def test_a_caller_in_another_file_counts_though_no_trigger_fires_on_it():
    helper = "import torch\ndef gate(x):\n    y = torch.sigmoid(x)\n    y[0] = 0\n    return y\n"
    caller = "from main import gate\ndef show(x):\n    print(gate(x))\n"
    assert not api.check(helper, modules={"show.py": caller})


def test_a_wrapper_is_not_mistaken_for_the_cache_around_it():
    text = """
        import functools, torch
        def logged(f):
            @functools.wraps(f)
            def wrapper(self):
                return f(self)
            return wrapper
        class Net:
            def __init__(self):
                self.w = torch.ones(3, requires_grad=True)
            @functools.cached_property
            @logged
            def scale(self):
                return self.w.exp()
        net = Net()
        for _ in range(9):
            net.scale.sum().backward()
    """
    text = textwrap.dedent(text)
    assert api.fix(text).text == text.replace("functools.cached_property", "property")
