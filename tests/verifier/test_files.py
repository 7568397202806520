"""The user's files are never at risk, and each version runs its own code."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.verifier.harness import COMMAND, write_tree
from verifier import Cause, Outcome, Session, Verdict, Version
from verifier.execution.tree_plan import LARGE_FILE, MANY_FILES

# Programs without torch start fastest when they are not forked from an interpreter that has it.
FRESH = f"exec {shlex.quote(sys.executable)} main.py;"
LARGE = b"x" * (LARGE_FILE + 1)


@pytest.fixture
def project(tmp_path: Path) -> Path:
    root = write_tree(tmp_path / "project", {"notes.txt": "small", "main.py": ""})
    (root / "best.pt").write_bytes(LARGE)
    (root / "data/train").mkdir(parents=True)
    (root / "data/train/labels.txt").write_text("labels")
    with (root / "data/images.bin").open("wb") as sparse:
        sparse.truncate(20 * 10**9)
    (root / "latest.pt").symlink_to("best.pt")
    return root


def contents(root: Path) -> dict[Path, bytes | int]:
    return {
        path: path.read_bytes() if path.is_file() and path.suffix != ".bin" else path.lstat().st_mtime_ns
        for path in root.rglob("*")
    }


def run(root: Path, text: str, command: str | list[str] = FRESH) -> tuple[Outcome, tuple[str, ...]]:
    with Session(command, [root]) as session:
        return session.outcome(Version(root, {"main.py": text.encode()})), session.touched()


def test_small_files_are_copied_and_large_data_is_linked(project: Path) -> None:
    write_tree(project, {f"thumbnails/{number}.jpg": "" for number in range(MANY_FILES + 1)})
    write_tree(project.parent, {"beside/words.txt": "neighbour"})
    text = """if True:
        import os
        print([os.path.islink(name) for name in ("notes.txt", "best.pt", "data", "thumbnails")])
        print(os.path.getsize("data/images.bin"), open("../beside/words.txt").read())
    """
    assert run(project, text)[0].output == "[False, True, True, True]\n20000000000 neighbour"


@pytest.mark.parametrize(
    "write",
    [
        "open('notes.txt', 'w').write('new'); assert open('notes.txt').read() == 'new'",
        "open('best.pt', 'wb').write(b'new'); assert os.path.getsize('best.pt') == 3",
        "open('latest.pt', 'ab').write(b'new'); assert os.path.getsize('best.pt') > 2**20 + 3",
        "Path('data/train/labels.txt').write_text('new'); Path('data/train/cache').mkdir()",
        "shutil.copy('notes.txt', 'best.pt'); os.replace('notes.txt', 'data/train/labels.txt')",
        "os.truncate('best.pt', 0); os.remove('data/train/labels.txt')",
        "shutil.rmtree('data'); assert not os.path.exists('data')",
        "Path('data/train').resolve().joinpath('labels.txt').write_text('new')",
        "open(ROOT + '/notes.txt', 'w').write('new'); assert open('notes.txt').read() == 'new'",
        "os.makedirs(ROOT + '/runs/1'); os.rename(ROOT + '/best.pt', ROOT + '/runs/1/best.pt')",
        "import sqlite3; sqlite3.connect('data/log.db').execute('create table t (x)')",
    ],
)
def test_python_writes_only_to_the_shadow(project: Path, write: str) -> None:
    before = contents(project)
    outcome, touched = run(project, f"import os, shutil\nfrom pathlib import Path\nROOT = {str(project)!r}\n{write}\n")
    assert outcome.ran, outcome.output
    assert (contents(project), touched) == (before, ())


def test_saving_over_a_checkpoint_leaves_the_original(project: Path) -> None:
    before = contents(project)
    text = f"""if True:
        import numpy, pathlib, torch
        for path in ("best.pt", pathlib.Path("data/train/new.pt"), {str(project / "notes.txt")!r}):
            torch.save(torch.ones(2), path)
            assert torch.load(path).sum() == 2
        torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save("data/train/labels.txt")
        numpy.save("data/cache.npy", numpy.ones(2))
    """
    outcome, touched = run(project, text, COMMAND)
    assert outcome.ran, outcome.output
    assert (contents(project), touched) == (before, ())


def test_a_write_that_cannot_be_turned_aside_is_refused(project: Path) -> None:
    outcome, _ = run(project, f"import os\nos.truncate({str(project / 'notes.txt')!r}, 0)\n")
    assert "relative path" in outcome.error
    assert (project / "notes.txt").read_text() == "small"


def test_a_linked_file_that_changed_all_the_same_is_reported(project: Path) -> None:
    _, touched = run(project, "", "echo more >> best.pt; echo new > data/train/new.txt; echo more >> notes.txt")
    assert touched == tuple(str(project / name) for name in ("best.pt", "data/train/new.txt", "latest.pt"))


def test_nothing_is_left_behind(project: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(tempfile, "tempdir", str(write_tree(tmp_path / "scratch", {"keep": ""})))
    outcome, _ = run(project, "import os\nos.makedirs('locked/inner')\nos.chmod('locked', 0o500)\n")
    assert outcome.ran
    assert os.listdir(tmp_path / "scratch") == ["keep"]


FINDER = """
import sys, importlib.util
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {init!r}) if name == "library" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("route", ["PYTHONPATH", "pth", "finder", "sys.path"])
def test_imports_of_the_real_tree_get_the_new_code(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, route: str) -> None:
    root = write_tree(tmp_path / "project", {"src/library/__init__.py": "", "src/library/part.py": "AGE = 'old'"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(tmp_path / "env")}))
    text = "import library.part\nprint(library.part.AGE)\n"
    if route == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(root / "src"))
    elif route == "pth":
        write_tree(packages, {"editable.pth": str(root / "src")})
    elif route == "finder":
        finder = FINDER.format(init=str(root / "src/library/__init__.py"))
        write_tree(packages, {"editable.pth": "import editable_finder", "editable_finder.py": finder})
    else:
        text = f"import sys\nsys.path.insert(0, {str(root / 'src')!r})\n{text}"
    with Session([str(tmp_path / "env/bin/python"), "main.py"], [root]) as session:
        after = Version(root, {"main.py": text.encode(), "src/library/part.py": b"AGE = 'new'"})
        assert session.outcome(after).output == "new"


def test_an_absolute_path_in_the_command_gets_the_new_code(project: Path) -> None:
    assert run(project, "print('new')", f"exec {shlex.quote(sys.executable)} {project}/main.py;")[0].output == "new"


def test_old_code_that_runs_all_the_same_is_inconclusive(project: Path) -> None:
    (project / "main.py").write_text(f"exec(compile('1', {str(project / 'main.py')!r}, 'exec'))\n")
    with Session(FRESH, [project]) as session:
        report = session.verify(Version(project), Version(project))
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.ESCAPED)
