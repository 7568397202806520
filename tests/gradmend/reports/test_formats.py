import json
import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import pytest

import codemods.checking
from codemods.findings import Edit
from codemods.source.edits import apply_edits
from codemods.source.text import Source
from gradmend.reports.fingerprints import Fingerprints
from tests.samples import EXPANDED, EXPANDED_FIXED, notebook

HOSTILE = "[red]\x1b[2J\u202e{0} [click](1) 100%\n::error::forged"


@pytest.fixture
def hostile(folder, monkeypatch):
    """A message that quotes the worst that a program could hold."""
    real = codemods.checking.conclude
    monkeypatch.setattr(
        codemods.checking, "conclude", lambda *given: [replace(found, message=HOSTILE) for found in real(*given)]
    )
    folder.write({"a,b:\n.py": EXPANDED.replace("] = 1", "] = 1  # [bold]\x1b]0;title\x07")})
    return folder


@pytest.mark.parametrize("colour", ["", "1"])
def test_source_text_stays_text_on_a_terminal(hostile, monkeypatch, colour):
    monkeypatch.setenv("FORCE_COLOR", colour)
    out = hostile.run("check").out
    assert r"[red]\x1b[2J\u202e{0} [click](1) 100%\n::error::forged" in out
    assert r"# [bold]\x1b]0;title\x07" in out
    assert ("\x1b[" in out) == bool(colour)


def test_source_text_stays_text_in_an_annotation(hostile):
    [line] = hostile.run("check", "--format", "github").out.splitlines()
    assert line.startswith("::warning title=GM101 expanded-write,file=a%2Cb%3A%0A.py,line=6,endLine=6,col=5,")
    assert r"::[red]\x1b[2J\u202e{0} [click](1) 100%25%0A::error::forged%0A" in line


def test_source_text_stays_text_in_sarif(hostile):
    [result] = json.loads(hostile.run("check", "--format", "sarif").out)["runs"][0]["results"]
    assert "{{0}} [click\\](1)" in result["message"]["text"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "a%2Cb%3A%0A.py"


def test_carets_stand_under_their_code_after_tabs_and_wide_characters(folder):
    folder.write({"a.py": EXPANDED.replace("    ", "\t").replace("\tweights[", "\t_ = '損'; weights[")})
    assert "6 |     _ = '損'; weights[:, -1] = 1\n  |               ^" in folder.run("check").out


def test_a_long_line_is_cut_around_the_finding(folder):
    folder.write({"a.py": EXPANDED.replace("    weights[", f"    _ = '{'x' * 5000}'; weights[")})
    lines = folder.run("check").out.splitlines()
    row = next(row for row, line in enumerate(lines) if line.startswith("6 | ..."))
    assert lines[row].index("weights[") == lines[row + 1].index("^") < 80


FILES = {
    "my a.py": "_ = '😀'\r\n" + EXPANDED.replace("    weights =", "    _ = '😀'; weights ="),
    "b.ipynb": notebook("x = 1", EXPANDED),
}


def test_the_fixes_in_sarif_are_those_that_fix_makes(folder):
    folder.write(FILES)
    results = json.loads(folder.run("check", "--format", "sarif").out)["runs"][0]["results"]
    folder.run("fix")
    assert len(results) == 2
    for result in results:
        [change] = result["fixes"][0]["artifactChanges"]
        name = unquote(change["artifactLocation"]["uri"])
        saved = Source(name, FILES[name])

        def offsets(region, saved=saved):
            return [saved.line_start(region[f"{end}Line"]) + region[f"{end}Column"] - 1 for end in ("start", "end")]

        edits = [Edit(*offsets(one["deletedRegion"]), one["insertedContent"]["text"]) for one in change["replacements"]]
        assert apply_edits(saved.text, edits) == folder.read(name)
        assert "weights[:, -1]" in saved.text[slice(*offsets(result["locations"][0]["physicalLocation"]["region"]))]
    assert folder.read("b.ipynb") == notebook("x = 1", EXPANDED_FIXED)


def test_sarif_has_what_github_requires(folder):
    def report(text):
        folder.write({"a.py": text})
        return json.loads(folder.run("check", "--format", "sarif").out)["runs"][0]

    run = report(EXPANDED)
    for rule in run["tool"]["driver"]["rules"]:
        assert rule["help"]["text"]
        assert 0 < len(rule["shortDescription"]["text"]) < len(rule["fullDescription"]["text"]) <= 1024
    moved = report("import os\r\n\r\n" + EXPANDED.replace("\n", "\r\n").replace("    ", "\t"))
    assert run["results"][0]["partialFingerprints"] == moved["results"][0]["partialFingerprints"]


def test_lines_that_look_alike_get_different_fingerprints():
    fingerprints = Fingerprints("x = 1\n" * 40)
    first, second = fingerprints.of_line(1), fingerprints.of_line(2)
    assert (first[-2:], second) == (":1", f"{first[:-2]}:2")
    assert Fingerprints("").of_line(1) == f"{0xFFFF * 37**99 % 2**64:x}:1"


@pytest.mark.skipif("SARIF_SCHEMA" not in os.environ, reason="set SARIF_SCHEMA to a copy of sarif-schema-2.1.0.json")
def test_sarif_is_valid(folder):
    folder.write({**FILES, "c.py": b"\xff", "d.py": "x = $", "../outside.py": EXPANDED})
    report = json.loads(folder.run("check", "--format", "sarif", ".", "missing", "../outside.py").out)
    jsonschema.validate(
        report, json.loads(Path(os.environ["SARIF_SCHEMA"]).read_text()), format_checker=jsonschema.FormatChecker()
    )
    assert len(report["runs"][0]["results"]) == 5
    assert not report["runs"][0]["invocations"][0]["executionSuccessful"]
