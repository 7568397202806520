import contextlib
import os
import pty
import subprocess
import sys

from tests.samples import CLEAN, EXPANDED, notebook

IMPATIENT = "import gradmend.terminal.progress as p; p.PATIENCE = 0; from gradmend.__main__ import main; main()"


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm-256color", **environment}
    with subprocess.Popen([sys.executable, "-c", IMPATIENT, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):  # how Linux ends a terminal
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    return screen.decode()


def test_a_terminal_gets_progress_and_a_coloured_diff_of_cells(folder):
    folder.write({"a.ipynb": notebook(EXPANDED), "b.py": CLEAN})
    screen = on_a_terminal("fix", "--diff")
    assert "Reading" in screen
    assert "+++ a.ipynb:cell 2" in screen
    assert "\x1b[32m+    weights = mask.expand_as(heatmaps).clone()" in screen


def test_no_color(folder):
    folder.write({"a.py": EXPANDED})
    screen = on_a_terminal("fix", "--diff", NO_COLOR="1")
    assert "+    weights" in screen
    assert "\x1b" not in screen


def test_a_pipe_gets_no_progress(folder):
    folder.write({"a.py": CLEAN, "b.py": CLEAN})
    done = subprocess.run([sys.executable, "-c", IMPATIENT, "check"], capture_output=True, text=True)
    assert done.stderr == "Nothing found in 2 files.\n"
