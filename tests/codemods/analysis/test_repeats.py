"""Repeated calls and settled loops save work, and change no finding."""

from pathlib import Path

import pytest

from codemods import api
from codemods.analysis.interpreter import statements
from codemods.analysis.interpreter.repeats import calls
from codemods.checking import Checker, survey_in_turn
from codemods.project import Project
from codemods.selection import default_codes
from codemods.survey import Options

CASES = Path(__file__).parents[3] / "fixtures/cases"
MODEL = """
import torch
from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        for part in self.modules():
            if isinstance(part, nn.Linear):
                nn.init.zeros_(part.bias)
    def forward(self, x):
        y = self.second(torch.relu(self.first(x * 2 + 1))) * 0.5 + x
        y = y / (y.pow(2).sum(1, keepdim=True).mean() + 0.001) * 3 - x.mean(1, keepdim=True) * x.mean(0) + 1
        return torch.tanh(y)
model = nn.Sequential(Block(), Block())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def step(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def findings(path, texts, *, in_full):
    def surveyor(project, paths, options, observations):
        return survey_in_turn(project, paths, Options(options.select, in_full or options.in_full), observations)

    checker = Checker(Project.of_texts(texts), {path: default_codes()}, surveyor)
    found = checker.findings()
    assert checker.failures == {}
    return found


def statements_run(monkeypatch, program):
    run, counted = statements.set_name, []
    with monkeypatch.context() as patch:
        patch.setattr(statements, "set_name", lambda *given: counted.append(given[1]) or run(*given))
        assert api.check(program) == []
    return counted


def test_a_model_is_not_run_again_in_each_pass_of_each_loop(monkeypatch):
    loops = "".join(f"{'    ' * depth}for i{depth} in range(100):\n" for depth in range(4))
    names = statements_run(monkeypatch, f"{MODEL}{loops}{'    ' * 4}step(model(torch.ones(2, 4)).sum())")
    assert names.count("y") <= 6  # and not 2 ** 4 passes of two blocks with two each
    assert names.count("i3") <= 5  # and not 2 ** 4


def test_the_models_of_a_long_chain_are_not_built(monkeypatch):
    chain = "el".join(f"if input() == '{number}':\n    other = Block()\n" for number in range(9))
    training = "step(model(torch.ones(2, 4)).sum())\n"
    built = [statements_run(monkeypatch, MODEL + more + training).count("part") for more in ("", chain)]
    assert built[0] == built[1]


WARM_UP = "x = torch.ones(2, 4)\n" + "step(model(x).sum())\n" * 4


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("y = model(x)\ny += 1\nstep(y.sum())", "GM104"),
        ("y = model(x)\ny.sum().backward()\ny.mean().backward()", "GM202"),
        ("y = model(x)\nfor _ in range(9):\n    step(y.sum())", "GM201"),
        ("for _ in range(9):\n    x = model(x)\n    step(x.sum())", "GM203"),
        ("y = model(x)\nstep(model(x).sum())\nstep(y.sum())", "GM204"),
    ],
)
def test_a_fault_around_a_repeated_call_is_found(ending, code):
    texts = {"/main.py": MODEL + WARM_UP + ending}
    found, in_full = (findings("/main.py", texts, in_full=wanted) for wanted in (False, True))
    assert [(one.code, one.span) for one in found] == [(code, in_full[0].span)]
    assert [fix.rewrites for fix in found[0].fixes[:1]] == [fix.rewrites for fix in in_full[0].fixes[:1]]


@pytest.mark.parametrize("case", sorted(CASES.glob("*/**/before/main.py"))[::6], ids=lambda case: case.parts[-3])
def test_repeating_even_the_cheapest_call_changes_nothing(case, monkeypatch):
    monkeypatch.setattr(calls, "LEAST_COST", 0)
    texts = {str(file): file.read_text() for file in case.parent.rglob("*.py")}
    assert findings(str(case), texts, in_full=False) == findings(str(case), texts, in_full=True)


LIBRARY = MODEL + "def fit(model, labels):\n    x = torch.ones(2, 4)\n" + "    x = x * 2 + x.mean() - 1\n" * 200
LIBRARY += "    step(nn.functional.cross_entropy(model(x), labels))\n"


def example(labels):
    return f"import torch\nfrom library import Block, fit\nfit(Block(), {labels})\n"


def test_a_call_that_many_scripts_make_is_followed_only_with_something_new(monkeypatch):
    texts = {f"/example_{number}.py": example("torch.zeros(2).long()") for number in range(8)}
    texts |= {f"/wrong_{number}.py": example("torch.zeros(2).int()") for number in range(2)}
    run, entered = calls.once, []
    monkeypatch.setattr(
        calls, "once", lambda m, *given: entered.append((m.trace.source.path, given[0])) or run(m, *given)
    )
    checker = Checker(Project.of_texts({**texts, "/library.py": LIBRARY}), dict.fromkeys(texts, default_codes()))
    checker.findings()
    scripts = [path for path, function in entered if function.node.name == "fit" and path != "/library.py"]
    assert scripts[:4] == ["/example_0.py", "/example_1.py", "/example_2.py", "/wrong_0.py"]
