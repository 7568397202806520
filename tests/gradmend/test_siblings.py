"""A user's own `verifier` or `codemods` neither breaks gradmend nor is broken by it."""

import os
import subprocess
import sys

import pytest

import codemods.api
import gradmend
import verifier
from tests.samples import EXPANDED

TRAP = "raise SystemExit('imported')"
SPAWNING = """\
import gradmend.workers.pool, gradmend.__main__, gradmend.engine
gradmend.workers.pool.START_METHOD, gradmend.engine.BYTES_A_PROCESS = "spawn", 1
gradmend.__main__.main()
"""


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=os.environ | {"PYTHONPATH": "."}
    )


@pytest.mark.parametrize("start", [("-m", "gradmend"), ("-c", SPAWNING)], ids=["module", "spawned workers"])
@pytest.mark.parametrize("name", ["{}.py", "{}/__init__.py"])
def test_the_command_line_never_imports_the_user_s(folder, start, name):
    folder.write({name.format("codemods"): TRAP, name.format("verifier"): TRAP, "a.py": EXPANDED})
    done = python(*start, "check", "--jobs", "2", "--run", "true")
    assert (done.returncode, "GM101" in done.stdout, "error" in done.stderr) == (1, True, False), done.stderr


@pytest.mark.parametrize("first", ["", "import verifier, codemods"])
def test_the_public_functions_work_beside_the_user_s(folder, first):
    folder.write({"codemods/__init__.py": "MINE = 1", "verifier.py": "MINE = 2", "a/main.py": ""})
    done = python(
        "-c",
        f"{first}\nfrom gradmend import fix, verify, Verdict\n"
        f"print('.clone()' in fix({EXPANDED!r}).text, verify('a', 'a', 'true').verdict is Verdict.INCONCLUSIVE)\n"
        "import codemods, verifier; print(codemods.MINE, verifier.MINE)",
    )
    assert done.stdout == "True True\n1 2\n", done.stderr


def test_a_user_s_folder_without_an_init_can_still_be_imported(folder):
    folder.write({"verifier/model.py": "MINE = 1"})
    assert python("-c", "from verifier.model import MINE; print(MINE)").stdout == "1\n"


def test_gradmend_offers_every_public_name():
    for module in (codemods.api, verifier):
        for name in module.__all__:
            offered = getattr(gradmend, name)
            assert getattr(offered, "__wrapped__", offered) is getattr(module, name)
