import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from gradmend import __version__
from tests.samples import EXPANDED, EXPANDED_FIXED

HERE = Path(__file__).parent
EDITORS = HERE.parents[1] / "editors"


needs_neovim = pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim 0.11 or later")


def in_neovim(script, file):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = ["nvim", "--headless", "--clean", "-l", HERE / script, EDITORS / "neovim", file]
    environment = {**os.environ, "PATH": path, "XDG_STATE_HOME": str(file.parent)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@needs_neovim
def test_neovim_verifies_a_fix(tmp_path):
    (tmp_path / "a.py").write_text(
        "import torch\ndef gate(x: torch.Tensor):\n    y = x.exp()\n    y += 1\n    return y\n"
    )
    seen = in_neovim("verify_fix.lua", tmp_path / "a.py")
    assert seen["verdict"].startswith("gradmend: verified on made-up inputs: gate(")
    assert (seen["progress"][:2], seen["progress"][-1]) == (["begin", "report"], "end")


@needs_neovim
def test_neovim_applies_a_quick_fix_after_an_emoji_in_a_crlf_file(tmp_path):
    def saved(text):
        return text.replace("    weights", "    _ = '😀'; weights").replace("\n", "\r\n").encode()

    file = tmp_path / "a.py"
    file.write_bytes(saved(EXPANDED))
    seen = in_neovim("quick_fix.lua", file)
    assert (seen["count"], seen["code"], seen["marked"][:14]) == (1, "GM101", "weights[:, -1]")
    assert file.read_bytes() == saved(EXPANDED_FIXED)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_extension_finds_gradmend():
    done = subprocess.run(
        ["node", "--test", "test/locate.test.js"], cwd=EDITORS / "vscode", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_the_extension_has_the_version_of_the_package():
    assert json.loads((EDITORS / "vscode/package.json").read_text())["version"] == __version__
