"""`gradmend verify`: its reports, its exit status, and being interrupted."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

PYTHON = shlex.quote(sys.executable)
RUN = ("--run", f"{PYTHON} main.py")
WRONG = """\
import torch

layer = torch.nn.Linear(3, 2)
weights = torch.ones(2).expand(4, 2)
weights[0, 0] = 5
(layer(torch.randn(4, 3)) * weights).sum().backward()
"""
RIGHT = WRONG.replace("expand(4, 2)", "expand(4, 2).clone()")


def test_a_correction_as_json_fails_only_if_results_are_to_be_preserved(folder):
    folder.write({"before/main.py": WRONG, "after/main.py": RIGHT})
    done = folder.run("verify", "before", "after", *RUN, "--format", "json", "--preserve-results")
    report = json.loads(done.out)
    assert (done.status, report["version"], report["verdict"]) == (1, 1, "corrected")
    assert report["faults"][0]["places"]["write"][0]["line"] == 5
    assert {"name": "layer.weight", "quantity": "gradient", "agrees": True}.items() <= next(
        row for row in report["tensors"] if row["name"] == "layer.weight"
    ).items()

    done = folder.run("verify", "before", "after", *RUN)
    assert (done.status, done.out.partition(":")[0]) == (0, "corrected")
    assert "main.py:5: expanded-write" in done.out
    assert "Changed lines that ran: main.py:4" in done.out


def test_a_mismatch_names_the_tensors_and_the_step(folder):
    folder.write({"main.py": RIGHT, "edited.py": RIGHT.replace("= 5", "= 6")})
    done = folder.run("verify", "main.py", "edited.py", *RUN)
    assert (done.status, done.out.partition(":")[0]) == (1, "mismatch")
    row = next(line for line in done.out.splitlines() if "layer.bias" in line)
    assert row.split() == ["layer.bias", "gradient", "1", "0.11", "differs", "at", "backward", "1"]


def test_the_end_of_the_output_is_shown_as_plain_text(folder):
    folder.write({"main.py": "print('[red]no data\\x1b[2J')"})
    done = folder.run("verify", ".", ".", "--run", f"exec {PYTHON} main.py;")
    assert (done.status, done.out.splitlines()[0]) == (1, "inconclusive: the command never imported torch")
    assert "  | [red]no data\\x1b[2J" in done.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("absent", "."), "absent is neither"), ((".", ".", "--assume", "maybe"), "unknown reading 'maybe'")],
)
def test_bad_usage(folder, arguments, words):
    done = folder.run("verify", *arguments, *RUN)
    assert (done.status, done.out) == (2, "")
    assert words in done.err


@pytest.mark.parametrize(
    ("number", "command"), [(signal.SIGINT, f"{PYTHON} main.py"), (signal.SIGTERM, f"{PYTHON} main.py; true")]
)
def test_an_interruption_ends_the_process_tree_and_cleans_up(folder, tmp_path, number, command):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    folder.write({"main.py": "import subprocess\nsubprocess.run(['sleep', '600'], start_new_session=True)\n"})
    with subprocess.Popen(
        [sys.executable, "-m", "gradmend", "verify", ".", ".", "--run", command],
        env={**os.environ, "TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    ) as gradmend:
        started = []
        while gradmend.poll() is None and not any(process.info["name"] == "sleep" for process in started):
            time.sleep(0.05)
            below = {process.pid for process in psutil.Process(gradmend.pid).children(recursive=True)}
            started = [process for process in psutil.process_iter(["name"]) if process.pid in below]
        gradmend.send_signal(number)
    assert gradmend.returncode == 130
    assert [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    assert os.listdir(scratch) == []


def test_real_files_that_changed_are_all_named_and_fail_the_command(folder, monkeypatch):
    monkeypatch.setenv("GRADMEND_NO_OVERLAY", "1")
    overwrite = f"import os\nos.system('for n in $(seq 20); do echo x > {folder.path}/$n.txt; done')\n"
    folder.write({"main.py": RIGHT + overwrite})
    done = folder.run("verify", ".", ".", *RUN)
    assert done.err.startswith("warning: the kernel does not protect your files here")
    assert (done.status, done.out.partition(" (")[0]) == (1, "inconclusive: real files changed while it ran")
    assert all(f"  {folder.path}/{number}.txt\n" in done.out for number in range(1, 21))
