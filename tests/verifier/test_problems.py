"""A command that cannot give a verdict gets its own message."""

import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.verifier.harness import COMMAND, TRAINING, Lab, edited, program, write_tree
from verifier import Assumption, Cause, Options, Report, Session, Verdict, VerifierError, Version, verify

PYTHON = shlex.quote(sys.executable)


def against_itself(root: Path, text: str, command: str | list[str], options: Options | None = None) -> Report:
    write_tree(root, {"main.py": text})
    with Session(command, [root], options) as session:
        report = session.verify(Version(root), Version(root))
    assert report.verdict is Verdict.INCONCLUSIVE
    assert report.advice
    return report


def is_running(pid: int) -> bool:
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("command", ["pythn main.py", "A=1 pythn main.py", "./main.py"])
def test_a_command_that_cannot_start(tmp_path: Path, command: str) -> None:
    report = against_itself(tmp_path, "", command)
    assert report.cause is Cause.NOT_FOUND
    assert command.split()[-2:][0] in report.reason


@pytest.mark.parametrize("flag", ["-I", "-E", "-S"])
def test_an_interpreter_that_ignores_the_probe(tmp_path: Path, flag: str) -> None:
    assert against_itself(tmp_path, "", f"{PYTHON} {flag} main.py").cause is Cause.NO_PROBE


def test_an_interpreter_without_torch(tmp_path: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    report = against_itself(tmp_path, "import torch\n", "env/bin/python main.py")
    assert report.cause is Cause.NO_TORCH
    assert "No module named 'torch'" in report.before.output


def test_a_torch_that_is_too_old(tmp_path: Path) -> None:
    write_tree(tmp_path, {"torch.py": "__version__ = '1.4.0'\n"})
    report = against_itself(tmp_path, "import torch\n", f"exec {PYTHON} main.py;")
    assert report.cause is Cause.OLD_TORCH
    assert "1.4.0" in report.reason


def test_a_program_that_never_calls_backward(lab: Lab) -> None:
    text = program("print('only evaluating', torch.ones(1).sum())")
    report = lab.verify(text, text)
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.NO_GRADIENT)
    assert "only evaluating" in report.after.output


def test_a_program_that_is_killed(lab: Lab) -> None:
    report = lab.verify(TRAINING, TRAINING + "import os\nprint('last words')\nos.kill(os.getpid(), 9)\n")
    assert (report.verdict, report.cause, report.after.output) == (Verdict.INCONCLUSIVE, Cause.KILLED, "last words")
    assert "SIGKILL" in report.reason


def test_a_program_that_does_not_repeat(lab: Lab) -> None:
    text = edited(TRAINING, "model =", "torch.seed()\nmodel =")
    report = lab.verify(text, text + "done = True\n")
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.NOT_REPEATABLE)


@pytest.mark.parametrize("command", [COMMAND, f"{PYTHON} main.py; true"], ids=["forked", "fresh"])
def test_a_hang_ends_the_whole_process_tree(tmp_path: Path, command: str | list[str]) -> None:
    text = """if True:
        import os, subprocess, time
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        print(os.getpid(), child.pid)
        time.sleep(600)
    """
    report = against_itself(tmp_path, text, command, Options(timeout=2))
    assert report.cause is Cause.TIMED_OUT
    assert [is_running(int(pid)) for pid in report.before.output.split()] == [False, False]


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: verify("absent", ".", "python"), "absent is neither"),
        (lambda: verify(__file__, ".", "python"), "cannot compare the file"),
        (lambda: Session("", []), "empty"),
        (lambda: Session("python 'main.py", []), "quotation"),
        (lambda: Options(steps=0), "steps"),
        (lambda: Options(timeout=0), "timeout"),
        (lambda: Options(rtol=float("nan")), "rtol"),
        (lambda: Assumption.parse("replays"), "the readings are"),
        (lambda: Assumption.parse("replay@main.py"), "PATH:LINE"),
    ],
)
def test_a_wrong_request_is_an_error(attempt, words: str) -> None:
    with pytest.raises(VerifierError, match=words):
        attempt()
