"""`fix --run`: every fix ends as verified, rejected or unconfirmed."""

import shlex
import sys
from dataclasses import replace

import pytest

from codemods.findings import Effect, Guess
from codemods.rewrites import render
from gradmend.engine import Engine
from verifier import Session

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
SHOWS_NOTHING = """

def weigh(mask, heatmaps):
    weights = mask.expand_as(heatmaps)
    weights[:, -1] = 1
    return weights


weigh(*eval("torch.zeros(2, 3), torch.zeros(2, 3)"))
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
    assert "gradmend verify" in done.err


def test_verified_only_writes_nothing_else(folder):
    folder.write({"main.py": TWO_BUGS + UNUSED})
    done = folder.run("fix", "--verified-only", *RUN)
    assert [status for status, _ in statuses(done)] == ["verified", "verified", "unconfirmed"]
    assert folder.read("main.py").endswith(UNUSED)
    assert folder.read("main.py").count(".clone()") == 1


def test_a_fix_whose_fault_is_still_there_is_rejected(folder, monkeypatch):
    edits_for = render.edits_for
    monkeypatch.setattr(
        render,
        "edits_for",
        lambda *given: [replace(e, text=e.text.replace("clone", "float")) for e in edits_for(*given)],
    )
    text = "import torch\n" + UNUSED + "\n\nunused(torch.ones(2, 3, requires_grad=True)).sum().backward()\n"
    folder.write({"main.py": text})
    done = folder.run("fix", *RUN)
    assert (done.status, statuses(done), folder.read("main.py")) == (1, [("rejected", "GM101")], text)
    assert "still there" in done.err


def test_a_fix_for_a_fault_that_the_run_did_not_show_is_dropped(folder):
    folder.write({"main.py": "import torch\n\ntorch.ones(2, requires_grad=True).sum().backward()\n" + SHOWS_NOTHING})
    done = folder.run("fix", "--diff", *RUN)
    assert statuses(done) == [("unconfirmed", "GM101")]
    assert ("does not need it" in done.err, "clone" in done.out) == (True, False)


def test_each_of_several_commands_verifies_the_fixes_that_it_reaches(folder):
    folder.write({"main.py": TWO_BUGS, "other.py": TWO_BUGS})
    done = folder.run("fix", *RUN, "--run", RUN[1].replace("main.py", "other.py"))
    assert (done.status, [status for status, _ in statuses(done)]) == (0, ["verified"] * 4)


def test_a_failed_start_is_said_once_after_two_launches(folder):
    folder.write({"main.py": "import torch\n\nassert torch.cuda.is_available() and False\n" + TWO_BUGS})
    done = folder.run("fix", "--diff", *RUN)
    assert [line for line in done.err.splitlines() if line.startswith("Run ")] == [
        "Run 1: reference run",
        "Run 2: without the probe",
    ]
    assert (done.status, done.err.count("the original also crashes here"), done.err.count("Traceback")) == (1, 1, 1)
    assert "new version" not in done.err
    assert "--cpu" in done.err


@pytest.mark.parametrize("arguments", [("check",), ("fix",), ("check", "--ignore", "GM101,GM301")])
def test_nothing_found_is_never_said_beside_a_crash_or_a_fault(folder, arguments):
    folder.write({"main.py": TWO_BUGS if "--ignore" in arguments else "raise KeyError('data')\n"})
    done = folder.run(*arguments, "--run", f"exec {RUN[1]};")
    assert "Nothing found" not in done.err
    assert ("expanded-write" if "--ignore" in arguments else "KeyError") in done.err


def test_a_file_that_is_saved_meanwhile_is_named_and_kept(folder, monkeypatch):
    verify = Session.verify

    def save_first(*args, **kwargs):
        folder.write({"main.py": TWO_BUGS + "# saved\n"})
        return verify(*args, **kwargs)

    monkeypatch.setattr(Session, "verify", save_first)
    folder.write({"main.py": TWO_BUGS})
    done = folder.run("fix", *RUN)
    assert (done.status, folder.read("main.py")) == (2, TWO_BUGS + "# saved\n")
    assert "error: main.py: it changed on disk" in done.err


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


def test_a_fix_that_changes_a_result_is_rejected_even_with_no_gradient(folder, monkeypatch):
    edits_for = render.edits_for
    monkeypatch.setattr(
        render,
        "edits_for",
        lambda *given: [replace(e, text=e.text.replace("long()", "long() * 0")) for e in edits_for(*given)],
    )
    text = "import torch\n\nrows = torch.ones(1, dtype=torch.int16)\npicked = torch.arange(3.0).index_select(0, rows)\n"
    folder.write({"main.py": text})
    done = folder.run("fix", *RUN)
    assert (statuses(done), folder.read("main.py")) == ([("rejected", "GM301")], text)
