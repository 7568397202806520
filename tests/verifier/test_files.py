"""The user's files are never at risk, and each version runs its own code."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.verifier.harness import COMMAND, write_tree
from verifier import Cause, Outcome, Session, Verdict, Version
from verifier.execution import launch
from verifier.execution.runner import NO_OVERLAY
from verifier.execution.tree_plan import LARGE_FILE, MANY_FILES

# Programs without torch start fastest when they are not forked from an interpreter that has it.
FRESH = f"exec {shlex.quote(sys.executable)} main.py;"
LARGE = b"x" * (LARGE_FILE + 1)


GIT = "git -c user.name=u -c user.email=u@example.invalid"


@pytest.fixture
def overlay(tmp_path: Path) -> None:
    with Session("true", [write_tree(tmp_path / "a/b/empty", {"main.py": ""})]) as session:
        if session.warnings:
            pytest.skip(session.warnings[0])


@pytest.fixture
def shadow(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv(NO_OVERLAY, "1")


@pytest.fixture(params=["overlay", "shadow"])
def either(request: pytest.FixtureRequest) -> None:
    request.getfixturevalue(request.param)


@pytest.fixture
def project(tmp_path: Path) -> Path:
    write_tree(tmp_path, {"disk/outputs/one/best.pt": "linked", "a/b/runs/last.pt": "beside"})
    root = write_tree(tmp_path / "a/b/project", {"notes.txt": "small", "main.py": ""})
    (root / "best.pt").write_bytes(LARGE)
    (root / "data/train").mkdir(parents=True)
    (root / "data/train/labels.txt").write_text("labels")
    with (root / "data/images.bin").open("wb") as sparse:
        sparse.truncate(20 * 10**9)
    (root / "latest.pt").symlink_to("best.pt")
    (root / "outputs").symlink_to(tmp_path / "disk/outputs")
    (root / "paths.yaml").write_text("runs: ../runs")
    return root


def contents(root: Path) -> dict[Path, bytes | int]:
    return {
        path: path.read_bytes() if path.is_file() and path.suffix != ".bin" else path.lstat().st_mtime_ns
        for path in root.parents[2].rglob("*")
    }


def run(root: Path, text: str, command: str | list[str] = FRESH) -> tuple[Outcome, tuple[str, ...]]:
    with Session(command, [root]) as session:
        return session.outcome(Version(root, {"main.py": text.encode()})), session.touched()


def test_a_shadow_has_real_folders_with_a_copy_or_a_link_a_file(shadow: None, project: Path) -> None:
    write_tree(project, {f"thumbnails/{number}.jpg": "" for number in range(MANY_FILES + 1)})
    write_tree(project.parent, {"beside/words.txt": "neighbour"})
    text = """if True:
        import os
        names = ("notes.txt", "data", "thumbnails", "outputs", "best.pt", "thumbnails/1.jpg")
        print([name for name in names if os.path.islink(name)])
        print(os.path.getsize("data/images.bin"), open("../beside/words.txt").read())
    """
    assert run(project, text)[0].output == "['best.pt', 'thumbnails/1.jpg']\n20000000000 neighbour"


def test_a_shadow_says_beforehand_what_is_unprotected(shadow: None, project: Path) -> None:
    write_tree(project, {".venv/pyvenv.cfg": ""})
    with Session("true", [project]) as session:
        (warning,) = session.warnings
    assert all(words in warning for words in (NO_OVERLAY, "absolute paths", str(project / ".venv")))


@pytest.mark.parametrize(
    "script",
    [
        "rm -rf data/* outputs/* ../runs/* && test ! -e data/train",
        "mv data old && mv outputs/one outputs/two && rm best.pt notes.txt",
    ],
)
def test_a_shell_removes_nothing_real(either: None, project: Path, script: str) -> None:
    before = contents(project)
    outcome, touched = run(project, "", script)
    assert (outcome.status, contents(project), touched) == (0, before, ()), outcome.output


def test_under_an_overlay_nobody_writes_to_anything_real(overlay: None, project: Path) -> None:
    write_tree(project.parents[2], {"far/deep.txt": "behind two links"})
    (project / "outputs/one/more").symlink_to(project.parents[2] / "far")
    before = contents(project)
    names = f"best.pt data/train/labels.txt outputs/one/best.pt outputs/one/more/deep.txt {project}/notes.txt"
    outcome, touched = run(
        project, "", f"for f in {names} ../runs/last.pt ../../new; do echo new > $f; done; pwd; cat latest.pt"
    )
    assert (outcome.output, contents(project), touched) == (f"{project}\nnew", before, ())


@pytest.mark.skipif(not (shutil.which("setpriv") and os.geteuid() == 0), reason="everyone else is unprivileged already")
def test_an_overlay_needs_no_privilege(overlay: None, project: Path) -> None:
    before = contents(project)
    program = "import os; os.rename('data/train', 'data/old'); os.system('rm -r outputs/one best.pt ../runs')"
    code = f"""if True:
        from pathlib import Path
        from verifier import Session, Version
        root = Path({str(project)!r})
        with Session({FRESH!r}, [root]) as session:
            print(bool(session.warnings), session.outcome(Version(root, {{"main.py": {program.encode()!r}}})).ending)
    """
    said = subprocess.check_output(["setpriv", "--bounding-set=-sys_admin", sys.executable, "-c", code], text=True)
    assert contents(project) == before
    if said.startswith("True"):
        pytest.skip("the kernel refuses user namespaces")
    assert said == "False finished\n"


@pytest.mark.skipif(not shutil.which("unshare"), reason="it mounts a disk in a namespace of its own")
def test_a_disk_that_is_mounted_in_the_project_is_seen_and_kept(overlay: None, project: Path) -> None:
    script = "cat data/train/x; rm data/train/x notes.txt; echo new > made; echo new > best.pt; cat made main.py"
    code = f"""if True:
        from pathlib import Path
        from verifier import Session, Version
        with Session({script!r}, [Path.cwd()]) as session:
            print(session.outcome(Version(Path.cwd(), {{"main.py": b"replaced"}})).output)
    """
    mounted = 'mount -t tmpfs none data/train && echo disk > data/train/x && "$@" && cat data/train/x notes.txt'
    before = contents(project)
    said = subprocess.check_output(
        ["unshare", "-rm", "sh", "-c", mounted, "sh", sys.executable, "-c", code], cwd=project, text=True
    ).splitlines()
    assert (said[0], said[-4:], contents(project)) == ("disk", ["new", "replaced", "disk", "small"], before)


@pytest.mark.parametrize("kind", ["the project", "above the project", "a linked work tree"])
def test_a_commit_of_the_program_s_does_not_reach_the_history(either: None, tmp_path: Path, kind: str) -> None:
    top = write_tree(tmp_path / "one/two/three/top", {"a/b/c/main.py": "", "main.py": ""})
    git = f"git init -q && git add -A && {GIT} commit -qm first && git worktree add -q {tmp_path}/x/y/z/linked"
    subprocess.run(git, shell=True, cwd=top, check=True)
    root = {"the project": top, "above the project": top / "a/b/c"}.get(kind, tmp_path / "x/y/z/linked")
    outcome, touched = run(root, "changed", f"git add -A && {GIT} commit -qm second; git log --format=%s")
    assert subprocess.check_output(["git", "log", "--all", "--format=%s"], cwd=top) == b"first\n"
    assert touched == ()
    assert kind != "the project" or outcome.output == "second\nfirst"


def test_under_an_overlay_the_home_folder_is_kept_and_its_cache_is_not(
    overlay: None, project: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    home = write_tree(tmp_path / "home", {"best.pt": "kept", ".cache/old": ""})
    write_tree(tmp_path, {"far/best.pt": "kept"})
    (project.parent / "runs/far").symlink_to(tmp_path / "far")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert run(project, "", "echo new | tee ~/best.pt ../runs/far/best.pt ~/.cache/model")[0].status == 0
    assert [path.read_text() for path in (home / "best.pt", tmp_path / "far/best.pt")] == ["kept", "kept"]
    assert (home / ".cache/model").exists()


def test_python_writes_to_no_neighbour_that_the_project_never_names(either: None, project: Path) -> None:
    (project / "paths.yaml").unlink()
    before = contents(project)
    writes = "(beside.resolve() / 'last.pt').write_text('new'); os.chdir(beside); open('more.pt', 'w')"
    outcome, _ = run(project, f"import os, pathlib\nbeside = pathlib.Path('..', 'ru' + 'ns')\n{writes}\n")
    assert (outcome.status, contents(project)) == (0, before), outcome.output


def test_a_version_can_remove_and_add_files(either: None, project: Path) -> None:
    version = Version(project, {"notes.txt": None, "data/train/labels.txt": None, "new/added.txt": b"added"})
    with Session("ls notes.txt 2>/dev/null; ls data/train; cat new/added.txt", [project]) as session:
        assert session.outcome(version).output == "added"


def test_cached_bytecode_does_not_pass_for_the_new_code(either: None, project: Path) -> None:
    write_tree(project, {"part.py": "AGE = 'old'", "main.py": "import part; print(part.AGE)"})
    subprocess.run([sys.executable, "-m", "compileall", "-q", project / "part.py"], check=True)
    with Session(FRESH, [project]) as session:
        assert session.outcome(Version(project, {"part.py": b"AGE = 'new'"})).output == "new"


@pytest.mark.parametrize("has_server", [launch.HAS_SERVER, False])
def test_no_daemon_outlives_a_run(project: Path, monkeypatch: pytest.MonkeyPatch, has_server: bool) -> None:
    monkeypatch.setattr(launch, "HAS_SERVER", has_server)
    daemon = "import subprocess\nprint(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)\n"
    pid = int(run(project, daemon, f"PYTHONPATH= {shlex.quote(sys.executable)} -I main.py; sleep 0.1")[0].output)
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_only_the_end_of_the_output_is_kept(project: Path) -> None:
    outcome, _ = run(project, "", 'yes | head -c 50000000; du -sk "${GRADMEND_PROBE%/*}" | cut -f1')
    assert int(outcome.output.splitlines()[-1]) < 1000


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
        "os.makedirs(ROOT + '/runs/1'); os.makedirs(ROOT + '/runs/1', exist_ok=True)",
        "os.truncate(ROOT + '/notes.txt', 0); assert os.path.getsize('notes.txt') == 0",
        "shutil.rmtree(Path('outputs/one').resolve()); assert not os.listdir('outputs')",
        "(Path('../runs').resolve() / 'last.pt').write_text('new'); os.chdir('../runs'); os.remove('last.pt')",
        "os.rename('data/train', 'data/old'); assert os.listdir('data/old') == ['labels.txt']",
        "import tempfile; os.replace(tempfile.mkstemp(dir='..')[1], 'best.pt'); assert not os.path.getsize('best.pt')",
        "import sqlite3; sqlite3.connect('data/log.db').execute('create table t (x)')",
    ],
)
def test_python_writes_to_nothing_real(either: None, project: Path, write: str) -> None:
    before = contents(project)
    outcome, touched = run(project, f"import os, shutil\nfrom pathlib import Path\nROOT = {str(project)!r}\n{write}\n")
    assert outcome.ran, outcome.output
    assert (contents(project), touched) == (before, ())


def test_saving_over_a_checkpoint_leaves_the_original(either: None, project: Path) -> None:
    before = contents(project)
    text = f"""if True:
        import numpy, pathlib, torch
        for path in ("best.pt", pathlib.Path("data/train/new.pt"), {str(project / "notes.txt")!r}):
            torch.save(torch.ones(2), path)
            assert torch.load(path).sum() == 2
        if hasattr(torch.jit, "trace"):  # the newest torch has none
            torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save("data/train/labels.txt")
        numpy.save("data/cache.npy", numpy.ones(2))
    """
    outcome, touched = run(project, text, COMMAND)
    assert outcome.ran, outcome.output
    assert (contents(project), touched) == (before, ())


def test_a_write_that_a_shadow_cannot_turn_aside_is_refused(shadow: None, project: Path) -> None:
    outcome, _ = run(project, f"import os\nos.link('notes.txt', {str(project / 'twin.txt')!r})\n")
    assert "relative path" in outcome.error
    assert not (project / "twin.txt").exists()


def test_each_file_that_changed_beside_a_shadow_is_named(shadow: None, project: Path) -> None:
    names = ["best.pt", "data/train/labels.txt", "outputs/one/best.pt", "../runs/last.pt"]
    _, touched = run(project, "", f"for name in notes.txt {' '.join(names)}; do echo more >> $name; done")
    assert touched == tuple(sorted(str((project / name).resolve()) for name in names))


def test_nothing_is_left_behind(either: None, project: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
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
def test_imports_of_the_real_tree_get_the_new_code(
    either: None, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, route: str
) -> None:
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


def test_an_absolute_path_in_the_command_gets_the_new_code(either: None, project: Path) -> None:
    assert run(project, "print('new')", f"exec {shlex.quote(sys.executable)} {project}/main.py;")[0].output == "new"


def test_old_code_that_runs_all_the_same_is_inconclusive(shadow: None, project: Path) -> None:
    (project / "main.py").write_text(f"exec(compile('1', {str(project / 'main.py')!r}, 'exec'))\n")
    with Session(FRESH, [project]) as session:
        report = session.verify(Version(project), Version(project))
    assert (report.verdict, report.cause) == (Verdict.INCONCLUSIVE, Cause.ESCAPED)
