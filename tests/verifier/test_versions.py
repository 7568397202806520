"""Files and git revisions as versions."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.verifier.harness import write_tree
from verifier import Session, resolve_versions


def outputs(before: str, after: str, script: str) -> list[str]:
    versions = resolve_versions(before, after)
    with Session(f"exec {shlex.quote(sys.executable)} {script};", [version.root for version in versions]) as session:
        return [session.outcome(version).output for version in versions]


def commit(*options: str) -> None:
    subprocess.run(["git", "add", "."], check=True)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, "commit", "-qm", "Change", *options], check=True)


@pytest.mark.parametrize("script", ["old.py", "new.py"])
def test_the_command_may_name_either_of_two_files(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, script: str) -> None:
    monkeypatch.chdir(write_tree(tmp_path, {"old.py": "print('old')", "new.py": "print('new')"}))
    assert outputs("old.py", "new.py", script) == ["old", "new"]


def test_revisions_keep_ignored_data_and_the_working_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    main = "import os\nprint({}, open('../data.txt').read(), os.path.exists('added.py'))\n"
    write_tree(tmp_path, {".gitignore": "data.txt", "data.txt": "data", "src/main.py": main.format(1)})
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    commit()
    write_tree(tmp_path, {"src/main.py": main.format(2), "src/added.py": ""})
    commit()
    write_tree(tmp_path, {"src/main.py": main.format(3)})
    monkeypatch.chdir("src")
    assert outputs("HEAD~1", "HEAD", "main.py") == ["1 data False", "2 data True"]
    assert outputs("HEAD", ".", "main.py") == ["2 data True", "3 data True"]
    assert outputs("HEAD~1", "main.py", "main.py") == ["1 data True", "3 data True"]
