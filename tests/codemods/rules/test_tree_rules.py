"""Rules that need no trace get resolved calls and classes, and a renamed API is one row."""

import pytest

from codemods import api, survey
from codemods.analysis.modules import Modules
from codemods.analysis.resolution import resolve
from codemods.analysis.table.removed import RENAMED, Renamed
from codemods.analysis.triggers import when
from codemods.findings import Severity
from codemods.project import Project
from codemods.repairs.renames import words_of
from codemods.rules import all_rules
from codemods.rules.base import Rule


@pytest.mark.parametrize(("row", "call"), [(row, call) for row in RENAMED for call in row.calls or [row.old]])
def test_each_row_is_fixed(row, call):
    callee, argument = (f"x{call}" if call[0] == "." else call), f"{row.old}=True" * bool(row.calls)
    text = f"import torch\n{callee}({argument})\n"
    assert api.fix(text, select="GM404").text == text.replace(row.old, row.new)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import torch as th\nth.old_solve(a)\n", "import torch as th\nth.linalg.solve(a)\n"),
        ("from compat import th\nth.old_solve(a)\n", "from compat import th\nth.linalg.solve(a)\n"),
        ("from torch import old_solve as s\ns(a)\n", None),
    ],
)
def test_a_renamed_function_is_found_under_any_import(before, after, monkeypatch):
    row, rule = Renamed("torch.old_solve", "torch.linalg.solve"), all_rules()["GM404"]
    monkeypatch.setattr(f"{rule.__module__}.RENAMED", [row])
    monkeypatch.setattr(rule, "triggers", when(words_of(row)))
    modules = {"compat.py": "import torch as th\n"}
    assert [found.code for found in api.check(before, modules=modules)] == ["GM404"]
    assert api.fix(before, modules=modules).text == (after or before)
    assert not api.check("import torch\ndef f(torch):\n    torch.old_solve(a)\n")


def test_a_keyword_of_the_projects_own_method_is_left_alone():
    modules = {
        "make.py": "from tape import Tape\ndef make():\n    return Tape()\n",
        "tape.py": "class Tape:\n    def backward(self, retain_variables=False):\n        pass\n",
    }
    assert not api.check("from make import make\nmake().backward(retain_variables=True)\n", modules=modules)


def test_a_class_comes_with_its_resolved_bases(monkeypatch):
    class Bases(Rule):
        triggers = when({"Function"})

        def check_class(self, cls, node, bases):
            yield self.claim(Severity.HINT, cls.span, f"{node.name}: {bases}")

    Bases.code = "GM000"
    monkeypatch.setattr(survey, "all_rules", lambda: {"GM000": Bases})
    text = "from torch.autograd import Function as Base\ndef make():\n    class Old(Base):\n        pass\n"
    assert [found.message for found in api.check(text)] == ["Old: ['torch.autograd.Function']"]


def test_a_package_that_star_imports_hundreds_of_files_is_not_searched():
    texts = {f"/work/hub/part{n}.py": f"def make{n}():\n    pass\n" for n in range(200)}
    texts["/work/hub/__init__.py"] = "".join(f"from .part{n} import *\n" for n in range(200))
    texts["/work/user.py"] = "from hub import make199\n"
    modules = Modules(Project.of_texts(texts))
    resolve(modules, modules.scope("/work/user.py"), "make199")
    assert modules.files_read == {"/work/user.py", "/work/hub/__init__.py"}
