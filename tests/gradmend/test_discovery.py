import os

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
