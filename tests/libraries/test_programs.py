"""Programs that use a library. With the real one, each raises just if a fault is expected, and runs once fixed."""

import os
import runpy
from collections import Counter
from pathlib import Path

import pytest

from codemods import api

PROGRAMS = sorted((Path(__file__).parents[2] / "fixtures" / "libraries").glob("*/*.py"))
every_program = pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")


def expected(text):
    marks = enumerate((line.partition("# expect: ")[2] for line in text.split("\n")), 1)
    return Counter((number, code) for number, code in marks if code)


def found(text):
    return Counter((text.count("\n", 0, one.span.start) + 1, one.code) for one in api.check(text))


@every_program
def test_findings_and_fixes(path):
    before, fixed = path.read_text(), path.with_suffix(".fixed")
    after = api.fix(before).text
    if os.environ.get("GRADMEND_BLESS") and after != before:
        fixed.write_text(after)
    assert found(before) == expected(before)
    assert after == (fixed.read_text() if expected(before) else before)


@pytest.mark.parametrize("name", "lightning/carried_state lightning/early_step transformers/running_baseline".split())
@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_a_class_is_trained_with_no_trainer_in_view(name, package):
    whole = next(path for path in PROGRAMS if path.match(f"{name}.py")).read_text()
    text = whole.rstrip().rpartition("\n")[0].replace("import lightning", f"import {package}")
    assert found(text) == expected(text)
    assert api.fix(text).text.count(".detach()") == api.fix(whole).text.count(".detach()")


def test_a_state_is_reached_past_a_wrapper():
    text = next(path for path in PROGRAMS if path.stem == "state_in_a_module").read_text()
    fixed = api.fix(text.replace("z = self.layer(x)", "z = self.layer(x - self.centre)")).text
    assert 'getattr(model, "module", model).centre.detach()' in fixed
    assert not api.check(fixed)


@pytest.mark.real
@pytest.mark.filterwarnings("ignore")
@every_program
def test_with_the_real_library(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if expected(path.read_text()):
        with pytest.raises(RuntimeError, match=r"second time|inplace|single memory location|view size"):
            runpy.run_path(str(path))
        path = path.with_suffix(".fixed")
    runpy.run_path(str(path))
