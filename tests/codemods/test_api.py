import os
import subprocess
import sys
from pathlib import Path

import libcst
import pytest
from libcst.codemod import CodemodContext

import codemods.checking
from codemods import api
from codemods.command import GradmendCommand
from tests.samples import ANOMALY, CLEAN, EXPANDED, EXPANDED_FIXED, SCATTER, SCATTER_FIXED


def test_check_gives_findings_with_offsets():
    [finding] = api.check(EXPANDED)
    assert (finding.code, finding.severity) == ("GM101", api.Severity.WARNING)
    assert EXPANDED[finding.span.start :].startswith("weights[:, -1]")


def test_fix_gives_the_text_and_what_was_done():
    fixed = api.fix("\ufeff" + EXPANDED)
    assert (fixed.text, fixed.remaining) == ("\ufeff" + EXPANDED_FIXED, ())
    assert [(applied.finding.code, applied.fix.effect) for applied in fixed.applied] == [("GM101", api.Effect.CORRECTS)]


def test_the_switches():
    assert api.fix(EXPANDED, preserve_results=True).text == EXPANDED
    assert api.fix(EXPANDED, ignore=["expanded-write"]).text == EXPANDED
    assert api.fix(SCATTER, select="GM3").text == SCATTER_FIXED
    assert api.fix(ANOMALY).text == ANOMALY
    assert "anomaly" not in api.fix(ANOMALY, unsafe_fixes=True).text


def test_calls_are_followed_into_other_modules():
    text = "import torch\nfrom lib import spread\n\nwide = spread(torch.ones(1))\nwide += 1\n"
    assert api.check(text) == []
    modules = {"lib.py": "def spread(row):\n    return row.expand(3)\n"}
    assert [finding.code for finding in api.check(text, modules=modules)] == ["GM101"]


def test_errors_are_raised(monkeypatch):
    with pytest.raises(api.UnknownRuleError, match="did you mean `expanded-write`"):
        api.check(CLEAN, select=["expanded-writes"])
    with pytest.raises(TypeError, match="not bytes"):
        api.check(b"")
    monkeypatch.setattr(codemods.checking, "survey", lambda *_: 1 / 0)
    with pytest.raises(api.InternalError, match="ZeroDivisionError"):
        api.fix(CLEAN)


def test_the_libcst_command_warns_of_what_is_left():
    context = CodemodContext()
    module = GradmendCommand(context, preserve_results=True).transform_module(libcst.parse_module(SCATTER + EXPANDED))
    assert module.code == SCATTER_FIXED + EXPANDED
    assert [warning[:14] for warning in context.warnings] == ["line 12: GM101"]


def test_libcst_runs_the_command_and_keeps_the_encoding(tmp_path):
    head = "# coding: latin-1\n# é\n"
    (tmp_path / "a.py").write_text(head + EXPANDED, "latin-1")
    command = ["codemod", "-x", "codemods.command.GradmendCommand", "--no-format", "--select", "GM101", "a.py"]
    subprocess.run([sys.executable, "-m", "libcst.tool", *command], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "a.py").read_text("latin-1") == head + EXPANDED_FIXED


def test_a_users_own_codemods_folder_still_imports_and_replaces_nothing(tmp_path):
    (tmp_path / "codemods").mkdir()
    (tmp_path / "codemods" / "mine.py").write_text("NAME = 'mine'\n")
    (tmp_path / "codemods" / "findings.py").write_text("raise SystemExit('theirs')\n")
    code = f"from codemods import api, mine; print(mine.NAME, api.check({EXPANDED!r})[0].code)"
    installed = os.environ | {"PYTHONPATH": str(Path(codemods.__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=installed, capture_output=True, text=True)
    assert done.stdout == "mine GM101\n"
