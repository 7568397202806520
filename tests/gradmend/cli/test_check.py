import json
import os
import subprocess
import sys

import pytest

import codemods.checking
from codemods.source.limits import MAX_CODE_BYTES
from gradmend import __version__
from tests.samples import CLEAN, EXPANDED, EXPANDED_FIXED, SCATTER, notebook


@pytest.mark.parametrize(("text", "status"), [(CLEAN, 0), (SCATTER, 0), (EXPANDED, 1)])
def test_only_errors_and_warnings_fail(folder, text, status):
    folder.write({"a.py": text})
    assert folder.run("check").status == folder.run("check", "--format", "concise").status == status


def test_findings_go_to_standard_output_and_the_summary_to_standard_error(folder):
    folder.write({"a.py": EXPANDED, "b.py": CLEAN})
    done = folder.run("check", ".")
    assert done.out.startswith("a.py:6:5: warning GM101 ")
    assert "6 |     weights[:, -1] = 1\n  |     ^^^" in done.out
    assert "5 |     weights = mask.expand_as(heatmaps)" in done.out
    assert "= fix (changes results): " in done.out
    assert done.err == "Found 1 warning in 2 files:\n  1  GM101 expanded-write\n`gradmend fix` can fix 1.\n"


def test_json(folder):
    folder.write({"a.py": EXPANDED.replace("    weights[", "    _ = '損😀'; weights["), "b.py": CLEAN})
    report = json.loads(folder.run("check", "--format", "json").out)
    [finding] = report["findings"]
    assert (report["version"], report["files"]) == (1, 2)
    assert [finding[key] for key in ("code", "name", "severity", "path")] == [
        "GM101",
        "expanded-write",
        "warning",
        "a.py",
    ]
    assert finding["start"] == {"line": 6, "column": 15}
    assert finding["related"][0]["start"]["line"] == 5
    assert (finding["fix"]["effect"], finding["fix"]["applicability"]) == ("corrects", "safe")


def test_a_notebook_has_positions_by_cell(folder):
    folder.write({"a.ipynb": notebook("%matplotlib inline\n!pip list", EXPANDED)})
    [finding] = folder.findings()
    assert (finding["cell"], finding["start"]) == (3, {"line": 6, "column": 5})
    assert folder.run("check").out.startswith("a.ipynb:cell 3:6:5: ")


def test_a_suppressed_finding_is_neither_reported_nor_fixed(folder):
    text = EXPANDED.replace("] = 1", "] = 1  # noqa: GM101")
    folder.write({"a.py": text})
    assert (folder.run("fix").status, folder.read("a.py")) == (0, text)


def test_a_named_file_is_checked_with_its_importers_in_view(folder):
    folder.write(
        {
            "lib.py": "def gather(table, index):\n    import torch\n    return torch.gather(table, 0, index)\n",
            "main.py": "import torch\nfrom lib import gather\n\ngather(torch.ones(3), torch.zeros(2))\n",
        }
    )
    in_lib = [found for found in folder.found() if found.startswith("lib.py")]
    assert folder.found("lib.py") == in_lib
    (folder.path / "main.py").unlink()
    assert folder.found("lib.py") != in_lib


def test_bad_files_are_named_and_the_others_are_checked(folder):
    big = "#" * (MAX_CODE_BYTES + 1)
    folder.write({"a.py": b"x = '\xe9'", "b.py": "x = (\n", "big.py": big, "c.ipynb": "{", "d.py": EXPANDED})
    done = folder.run("check", "--format", "concise", ".", "missing.py")
    expected = (
        ["a.py", "0xe9"],
        ["b.py", "never closed"],
        ["big.py", "limit of 2 MB"],
        ["c.ipynb", "JSON"],
        ["d.py", "GM101"],
    )
    for line, (name, cause) in zip(done.out.splitlines(), expected, strict=True):
        assert line.startswith(name)
        assert cause in line
    assert "error: missing.py: No such file or directory" in done.err
    assert done.status == 2


def test_an_exception_in_a_rule_costs_one_file(folder, monkeypatch):
    real = codemods.checking.survey
    monkeypatch.setattr(
        codemods.checking,
        "survey",
        lambda project, path, *rest: 1 / 0 if "bad" in path[-6:] else real(project, path, *rest),
    )
    folder.write({"bad.py": EXPANDED, "good.py": EXPANDED})
    done = folder.run("fix")
    assert (done.status, folder.read("bad.py"), folder.read("good.py")) == (2, EXPANDED, EXPANDED_FIXED)
    assert "error: bad.py: internal error" in done.err
    assert "Traceback" not in done.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "--select", "GM1O1"], "did you mean `GM1"),
        (["check", "--steps", "3"], "--steps only applies with --run"),
        (["check", "-", "a.py"], "cannot stand beside"),
        (["check", "--config", "none.toml"], "none.toml: cannot read"),
        (["check", "--format", "xml"], "xml"),
        (["fix", "-", "--interactive"], "answers from standard input"),
        (["explain", "expanded"], "did you mean `expanded-write`"),
    ],
)
def test_bad_usage(folder, arguments, cause):
    done = folder.run(*arguments)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


def test_explain_and_version(folder):
    assert "GM101  expanded-write" in folder.run("explain").out
    assert folder.run("explain", "gm101").out == folder.run("explain", "expanded-write").out
    assert "clone()" in folder.run("explain", "GM101").out
    assert folder.run("--version").out == f"gradmend {__version__}\n"


@pytest.mark.parametrize("options", [[], ["--format", "json"]])
def test_check_loads_nothing_that_it_does_not_use(folder, options):
    folder.write({"a.py": EXPANDED})
    command = [sys.executable, "-X", "importtime", "-m", "gradmend", "check", "a.py", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert ("GM101" in done.stdout, "codemods" in loaded) == (True, True)
    assert not loaded & {"libcst", "pygls", "verifier", "torch", "multiprocessing"}


def test_deep_nesting_never_ends_in_a_crash(folder):
    chain = " + ".join(["x"] * 2500)
    branches = "if x: pass\n" + "elif x: pass\n" * 250
    folder.write(
        {"a.py": f"{EXPANDED}y = {chain}\n", "b.py": f"{EXPANDED}y = {chain * 10}\n", "c.py": EXPANDED + branches}
    )
    done = subprocess.run([sys.executable, "-m", "gradmend", "fix"], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "nested more than" in done.stdout
    assert "nested too deeply" in done.stdout
    assert folder.read("c.py") == EXPANDED_FIXED + branches


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs a device that is always full")
def test_a_full_disk_is_no_internal_error(folder):
    folder.write({"a.py": EXPANDED})
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "gradmend", "check"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (2, "error: cannot write the output: no space left on device\n")
