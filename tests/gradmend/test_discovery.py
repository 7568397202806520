import os
import shutil
import subprocess

import pytest

from gradmend.files.discovery import discover, nearby_files, project_root
from gradmend.settings import Overrides, SettingsFinder
from tests.samples import EXPANDED, EXPANDED_FIXED


def discovered(*arguments, **overrides):
    found = discover(arguments or ["."], SettingsFinder(Overrides(**overrides)))
    return [os.path.relpath(path) for path in found.files]


def test_environments_checkpoints_and_other_files_are_passed_over(folder):
    passed_over = [".venv/a.py", "env/pyvenv.cfg", "env/a.py", "conda/conda-meta/x", "conda/a.py", "a.txt", "._a.py"]
    folder.write(dict.fromkeys(["a.py", "b/c.ipynb", "b/.ipynb_checkpoints/c.ipynb", *passed_over], ""))
    os.mkfifo("pipe.py")
    assert discovered() == ["a.py", "b/c.ipynb"]
    assert discovered("a.txt", ".venv") == [".venv/a.py", "a.txt"]
    assert discovered("a.py", ".venv/a.py", force_exclude=True) == ["a.py"]


def test_gitignore(folder):
    folder.write(
        {
            ".git/info/exclude": "mine.py",
            ".gitignore": "# note\r\nruns/\r\n/top.py\r\ngen_*.py\r\n!\r\n",
            "../config/git/ignore": "scratch.py",
            "sub/.gitignore": "!gen_kept.py",
            "vendored/.git/HEAD": "",
        }
    )
    kept = ["a.py", "sub/gen_kept.py", "sub/top.py", "vendored/gen_a.py"]
    folder.write(dict.fromkeys([*kept, "mine.py", "scratch.py", "top.py", "sub/gen_a.py", "sub/runs/a.py"], ""))
    assert discovered() == kept
    assert discovered("sub") == kept[1:3]
    assert discovered("sub/runs", "top.py") == ["sub/runs/a.py", "top.py"]
    folder.write({"pyproject.toml": "[tool.gradmend]\nrespect-gitignore = false"})
    assert len(discovered()) == 9


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


def test_a_tracked_file_is_checked_although_it_is_ignored(folder):
    folder.write({".gitignore": "models/\nlib*.py", "../mine": "private.py"})
    folder.write(dict.fromkeys(["models/deep/net.py", "models/new.py", "lib.py", "lib2.py", "private.py", "a.py"], ""))
    git("init")
    git("config", "core.excludesFile", str(folder.path.parent / "mine"))
    git("config", "core.fsmonitor", "touch ran")
    git("-c", "core.fsmonitor=", "add", "--force", "models/deep/net.py", "lib.py")
    assert discovered() == ["a.py", "lib.py", "models/deep/net.py"]
    assert discovered("models") == ["models/deep/net.py"]
    assert not os.path.exists("ran")


@pytest.mark.parametrize(
    "lines",
    [
        *("*;!*/;!*.py", "a/**;!a/x.py", "a/*;!a/b/", "x.py;!a/", "a/;!a/x.py", "/*;!/a", "**/b/", "a/**/x.py", "*/"),
        *("b;!a/b", "a/**/", "x.py/", "[!x].py", "**;!a;!y.py", "a/*/", "x.py  ", "*.py;!a/**", "!a;x.*", "a[", "./a"),
    ],
)
def test_the_ignore_rules_are_gits_with_or_without_a_repository(folder, lines):
    folder.write({f"{place}{name}.py": "" for place in ("", "a/", "a/b/", "b/", "c/a/") for name in "xy"})
    folder.write({".gitignore": lines.replace(";", "\n")})
    git("init")
    expected = [name for name in git("ls-files", "--others", "--exclude-standard").split() if name.endswith(".py")]
    inner = [name for name in expected if name.startswith("a/")] or None
    for _ in range(2):
        assert discovered() == expected
        assert inner in (None, discovered("a"))
        shutil.rmtree(".git", ignore_errors=True)


@pytest.mark.parametrize(("start", "named"), [(".", "runs/one/train.py"), ("runs/one", "."), ("..", "project/runs")])
@pytest.mark.parametrize("has_git", [False, True])
def test_findings_do_not_depend_on_a_git_folder(folder, start, named, has_git):
    train = "import torch\nfrom shapes import wide\nx = wide(torch.ones(1))\nx += 1\n"
    folder.write({"shapes.py": "def wide(x):\n    return x.expand(3)\n", "runs/one/train.py": train})
    folder.write({".git/HEAD": ""} if has_git else {})
    os.chdir(start)
    assert [finding["code"] for finding in folder.findings(named)] == ["GM101"]


def test_a_package_named_dist_is_source(folder):
    folder.write(dict.fromkeys(["dist/a.py", "lib/dist/__init__.py"], ""))
    assert discovered() == ["lib/dist/__init__.py"]


@pytest.mark.parametrize("pattern", ["old", "lib/old/", "./lib/old", "**/old/*.py", "{here}/lib/old"])
def test_exclude(folder, pattern):
    pattern = pattern.format(here=folder.path)
    folder.write({"lib/a.py": "", "lib/old/a.py": ""})
    assert discovered(exclude=[pattern]) == ["lib/a.py"]
    folder.write({"pyproject.toml": f'[tool.gradmend]\nexclude = ["{pattern}"]'})
    os.chdir("lib")
    assert discovered() == ["a.py"]
    assert discovered("old/a.py") == ["old/a.py"]
    assert discovered("old/a.py", force_exclude=True) == []


def test_links_make_no_loop_and_no_second_edit(folder):
    folder.write({"lib/a.py": EXPANDED})
    os.symlink("..", "lib/up")
    os.symlink("lib/a.py", "soft.py")
    os.symlink("nowhere.py", "broken.py")
    os.link("lib/a.py", "z_hard.py")
    done = folder.run("fix", ".", "soft.py", "lib/up/lib")
    assert done.err.startswith("Fixed 1 finding in 1 file")
    assert folder.read("lib/a.py") == folder.read("z_hard.py") == EXPANDED_FIXED
    assert os.readlink("soft.py") == "lib/a.py"
    assert os.path.samefile("lib/a.py", "z_hard.py")


def test_the_root_and_the_files_near_one(folder):
    folder.write(dict.fromkeys(["app/lib/__init__.py", "app/lib/a.py", "app/main.py", "far.py", "venv/x.py"], ""))
    file = str(folder.path / "app/lib/a.py")
    assert project_root([file]) == str(folder.path / "app")
    folder.write({"setup.py": ""})
    assert project_root([file]) == str(folder.path)
    near = [os.path.relpath(path) for path in nearby_files(str(folder.path), os.path.dirname(file))]
    assert (near[2], sorted(near[3:])) == ("app/main.py", ["far.py", "setup.py"])
