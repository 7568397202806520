import multiprocessing
import os
import signal
import sys

import pytest

import codemods.checking
import gradmend.engine
from tests.samples import CLEAN, EXPANDED, EXPANDED_FIXED, SCATTER, SCATTER_FIXED

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="the workers must inherit a patch")
FILES = {f"{number}.py": text for number, text in enumerate([EXPANDED, SCATTER, CLEAN, b"\xff"] * 2)}


@pytest.fixture
def large(folder, monkeypatch):
    monkeypatch.setattr(gradmend.engine, "BYTES_A_PROCESS", 50)
    folder.write(FILES)
    return folder


def before_each_survey(monkeypatch, action):
    real = codemods.checking.survey

    def survey(project, path, *rest):
        project.source(path)
        action(os.path.basename(path))
        return real(project, path, *rest)

    monkeypatch.setattr(codemods.checking, "survey", survey)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_finds_and_fixes_what_one_process_does(large, monkeypatch, method):
    import gradmend.workers.pool

    monkeypatch.setattr(gradmend.workers.pool, "START_METHOD", method)
    assert large.findings("--jobs", "2") == large.findings("--jobs", "1") != []
    large.run("fix", "--jobs", "2")
    assert [large.read(f"{number}.py") for number in (0, 1, 4, 5)] == [EXPANDED_FIXED, SCATTER_FIXED] * 2
    assert multiprocessing.active_children() == []


@needs_fork
def test_a_dead_worker_costs_one_file(large, monkeypatch):
    parent = os.getpid()
    before_each_survey(
        monkeypatch, lambda name: name == "0.py" and os.getpid() != parent and os.kill(os.getpid(), signal.SIGKILL)
    )
    done = large.run("check", "--jobs", "2", "--format", "concise")
    assert done.status == 2
    assert [line[:4] for line in done.out.splitlines()] == ["1.py", "3.py", "4.py", "5.py", "7.py"]
    assert "error: 0.py: internal error" in done.err
    assert "died (Killed)" in done.err


@needs_fork
def test_findings_from_a_worker_are_not_applied_to_a_newer_file(large, monkeypatch):
    edited = "# the user's edit\n" + EXPANDED
    before_each_survey(monkeypatch, lambda name: name == "0.py" and large.write({name: edited}))
    done = large.run("fix", "--jobs", "2")
    assert large.read("0.py") == edited
    assert "changed on disk" in done.out


def test_a_small_tree_has_no_pool(folder, monkeypatch):
    surveyed = []
    before_each_survey(monkeypatch, surveyed.append)
    folder.write({"a.py": CLEAN, "b.py": CLEAN})
    folder.run("check", "--jobs", "8")
    assert surveyed == ["a.py", "b.py"]
