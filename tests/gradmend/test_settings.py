import pytest

from tests.samples import EXPANDED, EXPANDED_FIXED, SCATTER


@pytest.mark.parametrize(
    ("table", "options", "codes"),
    [
        ("", [], "GM101 GM302"),
        ('select = ["GM3"]', [], "GM302"),
        ('ignore = ["unproven-index"]', [], "GM101"),
        ('select = ["GM101", "GM3"]\nignore = ["GM1", "GM3"]', [], "GM101"),
        ('select = ["GM3"]', ["--extend-select", "GM101"], "GM101 GM302"),
        ('ignore = ["GM101"]', ["--select", "GM101"], "GM101"),
        ("", ["--ignore", "GM101,GM302"], ""),
        ('per-file-ignores = { "a.*" = ["GM1"], "other/*" = ["ALL"] }', [], "GM302"),
    ],
)
def test_selection(folder, table, options, codes):
    folder.write({"pyproject.toml": f"[tool.gradmend]\n{table}", "a.py": EXPANDED + SCATTER})
    assert " ".join(finding["code"] for finding in folder.findings(*options)) == codes


def test_the_nearest_table_counts_unless_one_is_named(folder):
    folder.write(
        {
            "pyproject.toml": '[tool.gradmend]\nignore = ["GM101"]',
            "own/pyproject.toml": "[tool.gradmend]",
            "other/pyproject.toml": "[tool.ruff] not even TOML",
            "strict.toml": 'select = ["GM1"]',
            "own/a.py": EXPANDED,
            "other/a.py": EXPANDED,
        }
    )
    assert folder.found() == ["own/a.py GM101"]
    assert folder.found("--config", "strict.toml") == ["other/a.py GM101", "own/a.py GM101"]


def test_the_command_line_overrides_a_switch(folder):
    folder.write({"pyproject.toml": "\ufeff[tool.gradmend]\r\npreserve-results = true", "a.py": EXPANDED})
    folder.run("fix")
    assert folder.read("a.py") == EXPANDED
    folder.run("fix", "--no-preserve-results")
    assert folder.read("a.py") == EXPANDED_FIXED


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("unsafe_fixes = true", "unknown setting `unsafe_fixes`; did you mean `unsafe-fixes`?"),
        ('select = ["expanded_write"]', "did you mean `expanded-write`?"),
        ('select = "GM1"', "`select` must be a list of strings"),
        ('force-exclude = "yes"', "must be true or false"),
        ('per-file-ignores = ["a.py"]', "must map patterns to lists"),
        ('exclude = ["!"]', "pattern"),
        ("select = [", "not valid TOML"),
    ],
)
def test_bad_settings_stop_before_anything_is_written(folder, table, cause):
    folder.write({"z/pyproject.toml": f"[tool.gradmend]\n{table}", "z/a.py": "", "a.py": EXPANDED})
    done = folder.run("fix")
    assert (done.status, folder.read("a.py")) == (2, EXPANDED)
    assert "z/pyproject.toml: " in done.err
    assert cause in done.err
