import codecs
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemods import api
from codemods.source.lines import split_lines
from tests.samples import (
    ANOMALY,
    EXPANDED,
    EXPANDED_FIXED,
    RULE_FIXTURES,
    SCATTER,
    SCATTER_FIXED,
    SHARED_FORWARD,
    code_cells,
    notebook,
)

MOVE = "\n".join(SHARED_FORWARD) + "\n"
NESTED_MOVE = "import torch\ndef train():\n" + "".join(f"    {line}\n" for line in MOVE.splitlines()[2:])

# Each saves a program in another way, before its fix and after it.
SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "gbk": lambda text: f"# coding: gbk\n# 损失函数\n{text}".replace("weight", "权重").encode("gbk"),
    "latin-1": lambda text: f"# -*- coding: latin-1 -*- é\n{text}".replace("weight", "größe").encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "form feeds": lambda text: ("\f\n# \f \u2028\n" + text.replace("def ", "\fdef ")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "python 2": lambda text: f'print "start"\n{text}try: pass\nexcept OSError, error: print error\n'.encode(),
    "newer syntax": lambda text: f"type Shape[T] = list[T]\n{text}label = t'{{1}}'\n".encode(),
}


@pytest.mark.parametrize("text", [EXPANDED, NESTED_MOVE], ids=["clone", "move"])
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_is_fixed_like_its_clean_twin_and_its_diff_applies(folder, saving, text):
    save, fixed = SAVINGS[saving], api.fix(text).text
    assert fixed != text
    file = folder.path / "my models" / "a 模型.py"
    folder.write({file: save(text)})
    diff = folder.run("fix", "--diff")
    assert (diff.status, file.read_bytes()) == (1, save(text))
    folder.run("fix")
    assert file.read_bytes() == save(fixed)
    folder.write({file: save(text)})
    git_apply(diff.stdout)
    assert file.read_bytes() == save(fixed)


@pytest.mark.parametrize("fixture", RULE_FIXTURES.values(), ids=RULE_FIXTURES)
def test_every_rewrite_follows_tabs_and_crlf(fixture):
    def saved(text):
        return re.sub(r"(?m)^(    )+", lambda indent: "\t" * (len(indent[0]) // 4), text).replace("\n", "\r\n")

    text = fixture.read_text("utf-8") + "if True:\n    pass\n"  # so that the file shows how it indents
    options = {"select": [fixture.parent.name], "unsafe_fixes": True}
    assert api.fix(saved(text), **options).text == saved(api.fix(text, **options).text)


def git_apply(patch):
    if not shutil.which("git"):
        pytest.skip("needs git")
    subprocess.run(["git", "-c", "core.autocrlf=false", "apply", "--whitespace=nowarn"], input=patch, check=True)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.lists(st.sampled_from(["\n", "\r\n"]), min_size=7, max_size=7), st.text("a é損😀\f\u2028", max_size=5))
def test_mixed_line_ends_and_wide_characters_stay(ends, noise):
    def saved(text):
        lines = split_lines(text.replace("    weights =", f"    _ = '{noise}'; weights ="))
        return "".join(line.rstrip("\n") + end for line, end in zip(lines, ends, strict=True))

    assert api.fix(saved(EXPANDED)).text == saved(EXPANDED_FIXED)


def test_a_one_line_suite(folder):
    text = "import torch\ndef f(mask, x): wide = mask.expand_as(x); wide[:, -1] = 1; return wide\n"
    folder.write({"a.py": text})
    folder.run("fix")
    assert folder.read("a.py") == text.replace("(x);", "(x).clone();")


def test_a_forward_moves_into_the_loop_of_a_later_cell(folder):
    setup, forward, loop = SHARED_FORWARD
    folder.write({"a.ipynb": notebook(f"%matplotlib inline\n{setup}", f"!ls\n{forward}", f"%%time\n{loop}")})
    patch = folder.run("fix", "--diff").stdout
    git_apply(patch)
    moved = loop.replace("    loss =", f"    {forward}\n    loss =")
    assert code_cells(folder.read("a.ipynb"))[2] == f"%%time\n{moved}"
    assert folder.read("a.ipynb") == notebook(*code_cells(folder.read("a.ipynb")))
    assert folder.run("fix", "--diff").status == 0


def test_a_patch_quotes_an_odd_name(folder):
    folder.write({'a"\tb.py': EXPANDED})
    git_apply(folder.run("fix", "--diff").stdout)
    assert folder.read('a"\tb.py') == EXPANDED_FIXED


def test_the_summary_lists_changed_results_and_what_is_left(folder):
    folder.write({"a.py": EXPANDED, "b.py": SCATTER, "c.py": ANOMALY, "d.py": "x = $\n"})
    done = folder.run("fix")
    assert done.err.startswith("Fixed 2 findings in 2 files:\n  1  GM101 expanded-write\n  1  GM302 unproven-index\n")
    assert "1 fix changes what the program computes" in done.err
    assert "  a.py:6:5: GM101" in done.err
    assert "  b.py" not in done.err
    assert "--unsafe-fixes` can fix 1" in done.err
    assert "1 to do by hand" in done.err
    assert done.out.startswith("c.py:3:")


def test_a_diff_reports_what_is_left_where_it_is_on_disk(folder):
    folder.write({"a.py": f"{ANOMALY}x = $\n"})
    done = folder.run("fix", "--diff", "--unsafe-fixes")
    assert "-torch.autograd.set_detect_anomaly(True)" in done.out
    assert "a.py:5:1: " in done.err


def test_preserve_results(folder):
    folder.write({"a.py": EXPANDED, "b.py": SCATTER})
    done = folder.run("fix", "--preserve-results")
    assert (done.status, folder.read("a.py"), folder.read("b.py")) == (1, EXPANDED, SCATTER_FIXED)
    assert "--preserve-results rules out" in done.err


def test_standard_input(folder):
    folder.write({"pyproject.toml": '[tool.gradmend]\nexclude = ["old"]', "a.py": "on disk"})
    crlf = SAVINGS["crlf"]
    assert folder.run("fix", "-", "--stdin-filename", "a.py", stdin=crlf(EXPANDED)).stdout == crlf(EXPANDED_FIXED)
    assert folder.read("a.py") == "on disk"
    assert folder.run("check", "-", stdin=crlf(EXPANDED)).out.startswith("-:6:5: ")
    assert folder.run("fix", "-", stdin=b"\xff").stdout == b"\xff"
    excluded = ["fix", "-", "--stdin-filename", "old/a.py", "--force-exclude"]
    assert folder.run(*excluded, stdin=EXPANDED.encode()).out == EXPANDED


@pytest.mark.parametrize(
    ("answers", "fixed", "questions"),
    [("y\nn\nwhat\nYes\nn\n", "ac", 5), ("n\na\nn\n", "bc", 3), ("y\nq\n", "a", 2), ("", "", 1)],
)
def test_interactive(folder, answers, fixed, questions):
    files = {"a.py": EXPANDED, "b.py": EXPANDED, "c.py": EXPANDED, "d.py": SCATTER}
    folder.write(files)
    done = folder.run("fix", "--interactive", stdin=answers.encode())
    assert "".join(name[0] for name, text in files.items() if folder.read(name) != text) == fixed
    assert done.err.count("Apply this fix?") == questions
    assert done.err.startswith("a.py:6:5: warning GM101")
    assert "+    weights = mask.expand_as(heatmaps).clone()" in done.err
