"""What is kept from before an edit must give the findings that a fresh check gives."""

import ast
import os
import random

import pytest

from codemods.analysis import run
from codemods.analysis.locality import local_edit
from codemods.checking import Checker
from codemods.fixing import Fixer
from codemods.project import Project
from codemods.rules import all_rules
from codemods.source.text import Source
from tests.samples import RULE_FIXTURES, cases

ALL = frozenset(all_rules())
IS_THOROUGH = bool(os.environ.get("GRADMEND_ALL_CASES"))
PROGRAMS = {name: [path] for name, path in RULE_FIXTURES.items()} | {
    case.name: sorted((case.folder / "before").rglob("*.py")) for case in cases()[:: 1 if IS_THOROUGH else 16]
}
LAYERS = """\
import torch
from torch import nn


class Gate(nn.Module):
    def forward(self, x):
        x = x + 1
        return x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = Gate()

    def forward(self, x):
        y = self.gate(x)
        y += 1
        return y


class Other(nn.Module):
    def forward(self, x):
        y = x * 2
        y += 1
        return y
"""
TRAINING = """\
import torch
from torch.autograd import Variable

weight = torch.ones(3, requires_grad=True)
torch.nn.init.constant(weight, 2); torch.autograd.set_detect_anomaly(True)


def pick(scores, labels):
    return scores.gather(1, labels)


loss = torch.nn.functional.mse_loss(weight, torch.ones(3), size_average=False)
loss.backward(); loss.backward()
"""


def checker_of(texts):
    return Checker(Project.of_texts(texts), dict.fromkeys(texts, ALL))


@pytest.fixture
def interpreted(monkeypatch):
    """The class or the file of each entry point that is run."""
    found, machine = [], run._machine

    def noted(modules, scope, *limits, **how):
        found.append(scope.parent.name if scope.parent else "the file")
        return machine(modules, scope, *limits, **how)

    monkeypatch.setattr(run, "_machine", noted)
    return found


def test_an_edit_of_one_function_runs_only_what_calls_it(interpreted):
    checker = checker_of({"/layers.py": LAYERS})
    assert not checker.findings()
    assert {"Net", "Other"} <= set(interpreted)
    interpreted.clear()
    checker.overlay(Source("/layers.py", LAYERS.replace("x = x + 1", "x = x + 1\n        x = x.sigmoid()")))
    assert [finding.code for finding in checker.findings()] == ["GM104"]
    assert "Other" not in interpreted


@pytest.mark.parametrize(
    "new",
    [
        "self.gate = None",
        "self.weight.requires_grad = False",
        "self.reset()",
        "global Gate",
        "with torch.no_grad(): pass",
        "pass\n    def reset(self):",
    ],
)
def test_an_edit_that_other_functions_can_tell_is_not_local(new):
    assert local_edit(Source("/a.py", LAYERS), Source("/a.py", LAYERS.replace("x = x + 1", "x = x - 1")))
    assert not local_edit(Source("/a.py", LAYERS), Source("/a.py", LAYERS.replace("x = x + 1", new)))


def edits_of(text, choice):
    """The text with a statement of some function left out, or said twice."""
    functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    statements = [one for function in functions for one in ast.walk(function) if isinstance(one, ast.stmt)]
    lines = text.splitlines(keepends=True)
    for one in choice.sample(statements, min(len(statements), 12 if IS_THOROUGH else 2)):
        first, last = one.lineno - 1, one.end_lineno
        new = choice.choice([[" " * one.col_offset + "pass\n"], lines[first:last] * 2])
        yield "".join([*lines[:first], *new, *lines[last:]])


@pytest.mark.parametrize("name", PROGRAMS)
def test_edits_give_what_a_fresh_check_gives(name):
    texts = {str(path): path.read_text() for path in PROGRAMS[name]}
    checker, choice = checker_of(texts), random.Random(name)
    first, path = checker.findings(), choice.choice(sorted(texts))
    for text in edits_of(Source(path, texts[path]).masked, choice):
        checker.overlay(Source(path, text))
        assert checker.findings() == checker_of({**texts, path: text}).findings()
        checker.overlay(Source(path, texts[path]))
        assert checker.findings() == first


def test_a_respelt_file_is_not_interpreted_again(interpreted):
    checker = checker_of({"/train.py": TRAINING})
    checker.findings()
    interpreted.clear()
    outcome = Fixer(checker, lambda finding: next((fix for fix in finding.fixes if fix.respells), None)).run()
    assert sorted(applied.finding.code for applied in outcome.applied) == ["GM402", "GM640", "GM641"]
    assert not interpreted
    assert {"GM202", "GM208", "GM302"} & {finding.code for finding in outcome.remaining}
    assert outcome.remaining == checker_of({"/train.py": checker.project.source("/train.py").text}).findings()
