"""Each kind of command, run for real."""

import json
import os
import shlex
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.verifier.harness import COMMAND, CRASHING, MENDED, Lab, edited, program, write_tree
from verifier import Cause, Ending, Options, Report, Session, Verdict, Version, verify
from verifier.execution.command import Command

PYTHON = shlex.quote(sys.executable)
# Without an optimizer, torch starts in half the time.
SMALL = program("""
    w = torch.randn(3, requires_grad=True)
    y = w.exp()
    y += 1
    y.pow(2).sum().backward()
""")


def mend(folder: Path, files: dict[str, str], command: str | list[str], options: Options | None = None) -> Report:
    write_tree(folder, files)
    mended = {name: text.replace("y += 1", "y = y + 1").encode() for name, text in files.items()}
    with Session(command, [folder], options) as session:
        return session.verify(Version(folder), Version(folder, mended), explore=False)


def test_the_public_function_runs_a_script_with_arguments(tmp_path: Path) -> None:
    text = edited(SMALL, "randn(3", "randn(int(__import__('sys').argv[2])")
    before = write_tree(tmp_path / "before", {"tools/main.py": text})
    after = write_tree(tmp_path / "after", {"tools/main.py": edited(text, "y += 1", "y = y + 1")})
    report = verify(before, after, f"{PYTHON} tools/main.py --size 4")
    assert report.verdict is Verdict.REPAIRED
    assert report.faults[0].place.path == "tools/main.py"


def test_a_module(tmp_path: Path) -> None:
    files = {"pkg/__init__.py": "", "pkg/__main__.py": "from . import train\n", "pkg/train.py": SMALL}
    assert mend(tmp_path, files, f"{PYTHON} -m pkg").verdict is Verdict.REPAIRED


def test_a_test_suite_runs_whole_and_may_use_gradcheck(tmp_path: Path) -> None:
    text = program("""
        import pytest
        def squash(w):
            y = w.exp()
            y += 1
            return y
        def test_numerically():
            assert torch.autograd.gradcheck(squash, torch.randn(3, dtype=torch.double, requires_grad=True))
        @pytest.mark.parametrize("number", range(4))
        def test_backward(number):
            squash(torch.randn(3, requires_grad=True)).pow(2).sum().backward()
    """)
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -q"
    report = mend(tmp_path, {"test_model.py": text, "pytest.ini": ""}, command, Options(steps=2))
    assert (report.verdict, {fault.kind for fault in report.faults}) == (Verdict.REPAIRED, {"saved-write"})
    assert "5 passed" in report.after.output
    assert report.before.autograd_error


@pytest.mark.parametrize(
    "command",
    [
        f"PYTHONPATH=lib {PYTHON} main.py",
        f"env PYTHONPATH=lib {PYTHON} main.py",
        f"export PYTHONPATH=lib && {PYTHON} main.py",
        "sh run.sh",
    ],
)
def test_a_command_that_sets_pythonpath(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, command: str) -> None:
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    files = {"main.py": "import part\n", "lib/part.py": "print('found')", "run.sh": "PYTHONPATH=lib python main.py"}
    with Session(command, [write_tree(tmp_path, files)]) as session:
        inspection = session.inspect(Version(tmp_path))
    assert inspection.outcome.output == "found"
    assert inspection.problem.cause is not Cause.NO_PROBE


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (
            r'C:\env\python.exe "my runs\train.py" --out a\b',
            (r"C:\env\python.exe", r"my runs\train.py", "--out", r"a\b"),
        ),
        ("python train.py && python test.py", ("cmd.exe", "/d", "/s", "/c", "python train.py && python test.py")),
        ("python train.py --name it's", ("python", "train.py", "--name", "it's")),
    ],
)
def test_windows_splits_a_command_by_its_own_rules(command: str, words: tuple[str, ...]) -> None:
    assert Command.parse(command, windows=True).words == words


@pytest.mark.parametrize(
    "command",
    [
        f"{PYTHON} work/nb.ipynb",
        f"{PYTHON} bare.py work/nb.ipynb",
        f"{PYTHON} -m nbconvert --to notebook --execute --stdout work/nb.ipynb",
    ],
    ids=["by name", "without IPython", "by nbconvert"],
)
def test_a_notebook(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, command: str) -> None:
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    start, loop = SMALL.split("y = w.exp()\n")
    sources = [start + "!true\nopen('data.txt')", "", f"%%time\n\ny = w.exp()\n{loop}"]
    cells = [
        {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None, "source": s} for s in sources
    ]
    files = {
        "work/nb.ipynb": json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}),
        "work/data.txt": "",
        "bare.py": "from _gradmend_probe.notebook import *\nsys.modules['IPython'] = None\nrun(sys.argv[1])",
    }
    report = mend(tmp_path, files, command)
    assert report.verdict is Verdict.REPAIRED, report.reason
    line = "\n\n".join(sources).splitlines().index("y += 1") + 1
    assert str(report.faults[0].place) == f"work/nb.ipynb:{line}"
    assert [(lines.first, lines.ran) for lines in report.changed_lines] == [(line, True)]
    assert report.before.error_place.line == line + 1


def test_a_changed_line_need_only_run_in_one_of_several_commands(tmp_path: Path) -> None:
    text = edited(SMALL, "y += 1", "if 'a' in __import__('sys').argv:\n    y += 1\nelse:\n    y += 2")
    write_tree(tmp_path, {"main.py": text})
    mended = edited(text, "y += 1", "y = y + 1", "y += 2", "y = y + 2")
    right, wrong = (Version(tmp_path, {"main.py": t.encode()}) for t in (mended, edited(mended, "+ 2", "+ 3")))
    first, second = f"{PYTHON} main.py a", f"{PYTHON} main.py b"
    with Session(first, [tmp_path], more_commands=[second]) as session:
        assert session.only([first]).verify(Version(tmp_path), right, explore=False).cause is Cause.LINES_NOT_RUN
        assert session.verify(Version(tmp_path), right, explore=False).verdict is Verdict.REPAIRED
        refused = session.verify(Version(tmp_path), wrong, explore=False)
    assert (refused.verdict, second in refused.reason) == (Verdict.MISMATCH, True)


def test_a_shell_script_is_ended_once_its_training_has_been_stopped(tmp_path: Path) -> None:
    endless = edited(
        SMALL, "y.pow(2).sum().backward()", "for _ in range(9): y.pow(2).sum().backward(retain_graph=True)"
    )
    script = f"set -e\n{PYTHON} main.py\n{PYTHON} -c 'raise SystemExit(3)'\nsleep 600\n"
    report = mend(tmp_path, {"main.py": endless, "run.sh": script}, "sh run.sh", Options(steps=2, timeout=120))
    assert (report.verdict, report.after.ending, report.after.passes) == (Verdict.REPAIRED, Ending.STOPPED, 2)


def test_torchrun_with_two_ranks(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    wrap = "torch.distributed.init_process_group('gloo')\nmodel = nn.parallel.DistributedDataParallel(model)\n"
    text = edited(CRASHING, "optimizer =", f"{wrap}optimizer =", "range(3)", "range(10**9)")
    torchrun = Path(sysconfig.get_path("scripts"), "torchrun")
    with socket.create_server(("127.0.0.1", 0)) as free:
        launch = f"--nproc-per-node=2 --master-addr=127.0.0.1 --master-port={free.getsockname()[1]}"
    report = mend(tmp_path, {"main.py": text}, [str(torchrun), *launch.split(), "main.py"], Options(steps=2))
    assert (report.verdict, report.after.steps) == (Verdict.REPAIRED, 2), report.after.output
    assert {"process 0: model.module.0.weight", "process 1: model.module.0.weight"} <= {t.name for t in report.tensors}


def test_a_fault_in_a_loader_worker(lab: Lab) -> None:
    text = program("""
        def collate(rows):
            weights = torch.ones(3).expand(len(rows), 3)
            weights[0, 0] = 5
            return torch.stack(rows) * weights + torch.rand(1) + np.random.rand()
        layer = nn.Linear(3, 1)
        for batch in torch.utils.data.DataLoader(torch.randn(8, 3), 2, True, num_workers=2, collate_fn=collate):
            layer(batch).pow(2).sum().backward()
    """)
    report = lab.verify(text, edited(text, "(rows), 3)", "(rows), 3).clone()"), explore=False)
    assert (report.verdict, report.faults[0].kind) == (Verdict.CORRECTED, "expanded-write")
    assert report.changed_lines[0].before_gradient


def test_a_grad_scaler_is_compared_unscaled(lab: Lab) -> None:
    scaled = (
        "for step",
        "scaler = torch.amp.GradScaler('cpu', 1024.0)\nfor step",
        "loss.backward()",
        "scaler.scale(loss).backward()",
    )
    before, after = (
        edited(text, *scaled, "optimizer.step()", "scaler.step(optimizer); scaler.update()")
        for text in (CRASHING, MENDED)
    )
    assert lab.verify(before, after, explore=False).verdict is Verdict.REPAIRED
    rescaled = lab.verify(after, edited(after, "1024.0", "4096.0"), explore=False)
    assert {result.quantity for result in rescaled.tensors if not result.agrees} == {"loss"}


def test_autocast(lab: Lab) -> None:
    cast = ("    y = model(x)", "    with torch.autocast('cpu'): y = model(x)")
    assert lab.verify(edited(CRASHING, *cast), edited(MENDED, *cast), explore=False).verdict is Verdict.REPAIRED


def test_a_closure(lab: Lab) -> None:
    text = program("""
        w = torch.randn(3, requires_grad=True)
        solver = optim.LBFGS([w], lr=0.1, max_iter=3)
        squashed = w.tanh()
        def evaluate():
            solver.zero_grad()
            loss = (squashed - 0.5).pow(2).sum()
            loss.backward()
            return loss
        solver.step(closure=evaluate)
    """)
    assert lab.verify(text, edited(text, "(squashed -", "(w.tanh() -"), explore=False).verdict is Verdict.REPAIRED


def test_compiled_code(lab: Lab) -> None:
    text = program("""
        @torch.compile(fullgraph=True)
        def squash(w):
            y = w.exp()
            y += 1
            return y
        squash(torch.randn(3, requires_grad=True)).pow(2).sum().backward()
    """)
    report = lab.verify(text, edited(text, "y += 1", "y = y + 1"), explore=False)
    assert (report.verdict, report.faults[0].kind) == (Verdict.REPAIRED, "saved-write")


def test_an_environment_with_torch_and_nothing_of_gradmend(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    (packages,) = tmp_path.glob(".venv/lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name.startswith(("torch", "functorch", "numpy", "typing_extensions", "sympy", "mpmath")):
            (packages / entry.name).symlink_to(entry)
    monkeypatch.setenv("PYTHONPATH", str(packages))  # or Debian's own sitecustomize hides this one
    (packages / "sitecustomize.py").write_text("import builtins\nbuiltins.CUSTOMISED = True\n")
    checks = "import importlib.util as util\nassert CUSTOMISED and not util.find_spec('verifier')\n"
    assert mend(tmp_path, {"main.py": checks + SMALL}, ".venv/bin/python main.py").verdict is Verdict.REPAIRED


def test_a_project_module_hides_one_that_torch_has_loaded(tmp_path: Path) -> None:
    write_tree(tmp_path, {"main.py": "import numbers\nprint(numbers.OURS)\n", "numbers.py": "OURS = 'the project'\n"})
    with Session(COMMAND, [tmp_path]) as session:
        assert session.outcome(Version(tmp_path)).output == "the project"


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="with a GPU, tensors stay on it")
def test_cpu_runs_code_that_hard_codes_cuda(tmp_path: Path) -> None:
    text = program("""
        assert torch.cuda.is_available()
        has_two = torch.cuda.device_count() > 1
        found = torch.cuda.is_available()
        if has_two or not found:
            raise SystemExit("no GPU")
        torch.cuda.set_device(0)
        torch.set_default_tensor_type("torch.cuda.FloatTensor")
        model = nn.DataParallel(nn.Linear(3, 1).cuda()).to(torch.device("cuda:0"))
        torch.save(model.state_dict(), "start.pt")
        model.load_state_dict(torch.load("start.pt", map_location="cuda"))
        host = torch.ones(2, 3).pin_memory()
        x = host.cuda(async=True)
        assert x.cuda() is x and x.cpu() is not x and (x + 1).to("cuda").sum() == 12
        noise = Variable(torch.cuda.FloatTensor(2, 3).normal_())
        noise += torch.rand(3, device="cuda").type(torch.cuda.FloatTensor)
        y = model(x).exp() * noise.to(0).sum()
        host.zero_()  # the device has a copy of its own, so this spoils nothing
        y.sum().backward()
        torch.cuda.synchronize()
        assert not torch.cuda.is_available()
        choice = 'cuda' if torch.cuda.is_available() else 'cpu'
        assert choice == 'cpu'
    """)
    write_tree(tmp_path, {"main.py": text})
    after = Version(tmp_path, {"main.py": edited(text, "async=", "non_blocking=").encode()})
    with Session(COMMAND, [tmp_path], Options(cpu=True)) as session:
        report = session.verify(Version(tmp_path), after, explore=False)
    assert report.verdict is Verdict.REPAIRED, report.reason
    assert [fault.details for fault in report.faults] == [{"spelling": "async"}]
