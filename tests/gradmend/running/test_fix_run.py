"""`fix --run`: every fix ends as verified, rejected or unconfirmed."""

import shlex
import sys
from dataclasses import replace

import pytest

from codemods.findings import Effect, Guess
from codemods.rewrites import render
from gradmend.engine import Engine

RUN = ("--run", f"{shlex.quote(sys.executable)} main.py")
TWO_BUGS = """\
import torch

w = torch.randn(2, 3, requires_grad=True)
weights = w[0].expand(2, 3)
weights += 1
labels = torch.tensor([[1], [2]], dtype=torch.int16)
(w * weights).gather(1, labels).sum().backward()
"""
UNUSED = """

def unused(x):
    mask = torch.ones(3).expand(2, 3)
    mask[0, 0] = 0
    return x * mask
"""


def statuses(done) -> list[tuple[str, str]]:
    lines = [line.split() for line in done.err.splitlines() if line.startswith(("verified", "rejected", "unconfirmed"))]
    return [(words[0], words[2]) for words in lines]


def change_fixes(monkeypatch: pytest.MonkeyPatch, code: str, change) -> None:
    """Makes a rule offer `change(its fixes)`."""
    original = Engine.__init__

    def construct(engine, *args, **kwargs):
        original(engine, *args, **kwargs)
        find = engine.checker.findings
        engine.checker.findings = lambda seen=(): [
            replace(finding, fixes=tuple(change(finding.fixes))) if finding.code == code else finding
            for finding in find(seen)
        ]

    monkeypatch.setattr(Engine, "__init__", construct)


@pytest.fixture
def wrong_fix(monkeypatch: pytest.MonkeyPatch):
    """Turns a fix that clones into one that also cuts the graph."""
    edits_for = render.edits_for

    def edits(fix, source):
        made = edits_for(fix, source)
        if fix.title != "wrong":
            return made
        assert any("clone" in edit.text for edit in made)
        return [replace(edit, text=edit.text.replace("clone", "detach().clone")) for edit in made]

    monkeypatch.setattr(render, "edits_for", edits)
    return lambda fix: replace(fix, title="wrong")


def test_of_several_candidates_the_one_that_verifies_is_written(folder, monkeypatch, wrong_fix):
    change_fixes(monkeypatch, "GM101", lambda fixes: [wrong_fix(fixes[0]), *fixes])
    folder.write({"main.py": TWO_BUGS})
    done = folder.run("fix", *RUN)
    assert (done.status, sorted(statuses(done))) == (0, [("verified", "GM101"), ("verified", "GM301")])
    assert "repaired" in done.err
    assert ".clone()" in folder.read("main.py")
    assert "detach" not in folder.read("main.py")


def test_the_fix_at_fault_is_dropped_and_the_rest_kept(folder, monkeypatch, wrong_fix):
    change_fixes(monkeypatch, "GM101", lambda fixes: [wrong_fix(fixes[0])])
    folder.write({"main.py": TWO_BUGS})
    done = folder.run("fix", *RUN)
    assert done.status == 1
    assert ("rejected", "GM101") in statuses(done)
    assert "clone" not in folder.read("main.py")
    assert [finding["code"] for finding in folder.findings() if finding["code"] == "GM301"] == []


def test_a_safe_fix_that_never_ran_is_written_but_not_called_verified(folder):
    folder.write({"main.py": TWO_BUGS + UNUSED})
    done = folder.run("fix", *RUN)
    assert (done.status, statuses(done)[-1]) == (1, ("unconfirmed", "GM101"))
    assert [status for status, _ in statuses(done)[:-1]] == ["verified", "verified"]
    assert folder.read("main.py").count(".clone()") == 2


def test_a_guess_is_written_only_where_it_verifies(folder, monkeypatch):
    change_fixes(monkeypatch, "GM101", lambda fixes: [replace(fixes[0], guess=Guess.FACT)])
    folder.write({"main.py": TWO_BUGS + UNUSED})
    done = folder.run("fix", *RUN)
    assert statuses(done)[-1] == ("unconfirmed", "GM101")
    assert folder.read("main.py").endswith(UNUSED)
    assert ".clone()" in folder.read("main.py")


def test_a_fix_that_claims_to_keep_the_numbers_is_held_to_that(folder, monkeypatch):
    change_fixes(monkeypatch, "GM101", lambda fixes: [replace(fixes[0], effect=Effect.KEEPS)])
    text = "import torch\n" + UNUSED + "\n\nunused(torch.ones(2, 3, requires_grad=True)).sum().backward()\n"
    folder.write({"main.py": text})
    done = folder.run("fix", *RUN)
    assert (statuses(done), folder.read("main.py")) == ([("rejected", "GM101")], text)


def test_an_unrelated_crash_leaves_the_fixes_verified_up_to_it(folder):
    text = TWO_BUGS + "open('absent.csv')\n"
    folder.write({"main.py": text})
    done = folder.run("fix", "--diff", *RUN)
    assert (done.status, {status for status, _ in statuses(done)}) == (1, {"verified"})
    assert "no autograd fault" in done.err
    assert "absent.csv" in done.err
    assert ".clone()" in done.out
    assert folder.read("main.py") == text


def test_a_run_reports_and_fixes_what_reading_cannot_prove(folder):
    text = """\
import json

import torch

settings = json.loads('{"squash": "sigmoid", "labels": "int16"}')
w = torch.randn(2, 3, requires_grad=True)
gate = getattr(torch, settings["squash"])(w)
gate *= 2
labels = torch.ones(2, 1, dtype=getattr(torch, settings["labels"]))
gate.gather(1, labels).sum().backward()
"""
    folder.write({"main.py": text})
    assert [finding for finding in folder.findings() if finding["severity"] != "hint"] == []
    found = {finding["code"]: finding for finding in folder.findings(*RUN) if finding["severity"] == "error"}
    assert {code: finding["start"]["line"] for code, finding in found.items()} == {"GM104": 8, "GM301": 10}
    assert 7 in [related["start"]["line"] for related in found["GM104"]["related"]]

    done = folder.run("fix", *RUN)
    assert (done.status, {status for status, _ in statuses(done)}) == (0, {"verified"})


def test_without_evidence_safe_fixes_are_unconfirmed(folder):
    folder.write({"main.py": TWO_BUGS})
    done = folder.run("fix", "--run", "true")
    assert (done.status, {status for status, _ in statuses(done)}) == (1, {"unconfirmed"})
    assert "probe was not loaded" in done.err


def test_a_command_that_is_not_found_writes_nothing(folder):
    folder.write({"main.py": TWO_BUGS})
    done = folder.run("fix", "--run", "pythn main.py")
    assert (done.status, folder.read("main.py")) == (2, TWO_BUGS)
    assert "pythn" in done.err
