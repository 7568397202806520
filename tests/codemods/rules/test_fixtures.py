"""One harness for every rule. GRADMEND_BLESS=1 rewrites the expected outputs, for review in the diff."""

import ast
import os
import textwrap
from collections import Counter
from pathlib import Path

import pytest
import torch

from codemods import api
from codemods.rules import all_rules
from docs.generate_rules import reference
from tests.codemods.rules import right_results
from tests.codemods.rules.running import run, same

ROOT = Path(__file__).parents[3]
FIXTURES = sorted((ROOT / "fixtures" / "rules").glob("*/*.py"))
RULES = all_rules()
READ = {code: rule for code, rule in RULES.items() if rule.triggers or rule.overrides("check_file")}  # no run needed

every_fixture = pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
every_rule = pytest.mark.parametrize("rule", RULES.values(), ids=list(RULES))


def selection(code):
    return [other for other, rule in RULES.items() if rule.default or other == code]


def fixed(path):
    return api.fix(path.read_text(), select=selection(path.parent.name))


@every_fixture
def test_findings(path):
    text = path.read_text()
    marks = enumerate((line.partition("# expect: ")[2] for line in text.split("\n")), 1)
    expected = Counter((number, code) for number, codes in marks for code in codes.split(", ") if code)
    findings = api.check(text, select=selection(path.parent.name))
    assert Counter((text.count("\n", 0, found.span.start) + 1, found.code) for found in findings) == expected


@every_fixture
def test_output(path):
    before, after, expected = path.read_text(), fixed(path).text, path.with_suffix(".fixed")
    if os.environ.get("GRADMEND_BLESS") and after != before:
        expected.write_text(after)
    assert after == (expected.read_text() if expected.exists() else before)
    assert path.stem != "lookalikes" or after == before
    assert api.fix(after, select=selection(path.parent.name)).text == after
    if path.parent.name != "GM000":
        ast.parse(after)


@every_fixture
def test_windows_line_ends_give_the_same_output(path):
    saved = path.read_text().replace("\n", "\r\n")
    assert api.fix(saved, select=selection(path.parent.name)).text == fixed(path).text.replace("\n", "\r\n")


@pytest.mark.parametrize("path", [path for path in FIXTURES if "RESULT" in path.read_text()], ids=str)
def test_under_torch(path, tmp_path):
    outcome = fixed(path)
    (tmp_path / "main.py").write_text(outcome.text)
    before, after = run(path), run(tmp_path / "main.py")
    assert not isinstance(after, Exception), after
    keeps = all(applied.fix.effect == "keeps" for applied in outcome.applied)
    assert same(before, after) == keeps
    if not keeps:
        torch.manual_seed(0)
        assert same(after, dict(zip(after, getattr(right_results, path.stem)(), strict=True)))


@every_rule
def test_rule_has_fixtures_and_a_page(rule):
    assert any(path.parent.name == rule.code for path in FIXTURES)
    assert bool(rule.triggers) == rule.overrides("check", "check_call", "check_class")
    sections = rule.page().split("### ")[1:]
    assert len(sections) >= 3
    assert all(section.partition("\n")[2].strip() for section in sections)


@pytest.mark.parametrize("rule", READ.values(), ids=list(READ))
def test_example_on_its_page(rule):
    before, after = (textwrap.dedent(text).strip() + "\n" for text in (rule.before, rule.after or rule.before))
    assert rule.code in {found.code for found in api.check(before, select=[rule.code])}
    assert api.fix(before, select=[rule.code], unsafe_fixes=True).text == after


def test_reference_is_current():
    assert (ROOT / "docs" / "rules.md").read_text() == reference(), "run `make rules`"


def test_preserve_results_keeps_the_cut_of_variable():
    text = (ROOT / "fixtures" / "rules" / "GM401" / "pasted.py").read_text()
    assert "t = t.detach().clone()" in api.fix(text, preserve_results=True).text


@pytest.mark.parametrize("user", ["from helpers import *\nx = Variable(y)\n", "from helpers import Variable\n"])
def test_import_stays_while_another_file_takes_it(user):
    text = "from torch.autograd import Variable\n"
    assert api.fix(text, path="helpers.py", modules={"train.py": user}).text == text
    assert api.fix(text, path="helpers.py", modules={"train.py": "from helpers import *\n"}).text == ""
