import os
import resource
import signal
import subprocess
import sys

import pytest

from codemods.fixing import Fixer
from gradmend.cli.fix import deliver
from gradmend.engine import Engine
from gradmend.files.reading import WriteError
from gradmend.files.writing import write
from tests.samples import EXPANDED, EXPANDED_FIXED


def test_the_mode_is_kept_and_no_draft_is_left(folder):
    folder.write({"a.py": EXPANDED})
    os.chmod("a.py", 0o751)
    folder.run("fix")
    assert (folder.read("a.py"), os.stat("a.py").st_mode & 0o777, os.listdir()) == (EXPANDED_FIXED, 0o751, ["a.py"])


def test_a_read_only_file_is_left_and_not_counted_as_fixed(folder):
    folder.write({"a.py": EXPANDED, "b.py": EXPANDED})
    os.chmod("a.py", 0o444)
    done = folder.run("fix")
    assert (done.status, folder.read("a.py"), folder.read("b.py")) == (2, EXPANDED, EXPANDED_FIXED)
    assert "a.py: not fixed: it is read-only" in done.err
    assert "Fixed 1 finding in 1 file" in done.err


def test_a_file_that_changed_since_it_was_read_is_not_overwritten(folder):
    folder.write({"a.py": EXPANDED})
    engine = Engine(["a.py"])
    outcome = Fixer(engine.checker, engine.choose_fix).run()
    change = engine.change(outcome.histories[engine.paths[0]].current)
    folder.write({"a.py": "# the user's edit\n" + EXPANDED})
    with pytest.raises(WriteError, match="changed on disk"):
        write(change)
    assert deliver(engine, outcome, diff=False) == 2
    assert (folder.read("a.py"), os.listdir()) == ("# the user's edit\n" + EXPANDED, ["a.py"])


def test_a_codec_that_would_alter_other_bytes(folder):
    data = b"# coding: cp932\n# \x87\x90\n" + EXPANDED.encode()  # one of two spellings of the same character
    folder.write({"a.py": data})
    assert "would alter bytes outside the fix" in folder.run("fix").err
    assert (folder.path / "a.py").read_bytes() == data


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_disk_that_fills_up_leaves_the_old_file(folder, is_linked):
    folder.write({"a.py": EXPANDED})
    if is_linked:
        os.link("a.py", "../link.py")
    room = len(EXPANDED) + 2
    done = subprocess.run(
        [sys.executable, "-B", "-m", "gradmend", "fix"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, folder.read("a.py"), os.listdir()) == (2, EXPANDED, ["a.py"])
    assert "a.py: not fixed: file too large" in done.stderr


@pytest.mark.parametrize(
    ("kill", "expected"), [(signal.SIGKILL, EXPANDED), (signal.SIGTERM, EXPANDED_FIXED)], ids=["9", "15"]
)
def test_a_kill_in_the_middle_of_writing(folder, kill, expected):
    folder.write({"a.py": EXPANDED})
    program = (
        f"import os; os.fsync = lambda _: os.kill(os.getpid(), {int(kill)}); from gradmend.__main__ import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "fix"], capture_output=True)
    assert (done.returncode, folder.read("a.py")) == (-kill, expected)
