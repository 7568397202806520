"""Runs versions of a project under the probe, apart from the user's files."""

from __future__ import annotations

import itertools
import json
import os
import queue
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from verifier.diffs.async_keyword import respell
from verifier.errors import VerifierError
from verifier.execution import launch
from verifier.execution.command import BOOT_VARIABLE, Command, is_python, redirect, write_shims
from verifier.execution.launch import BOOT, Job, Launcher
from verifier.execution.overlay import Overlay
from verifier.execution.shadow import Shadow
from verifier.execution.stage import Isolation, Stage, remove
from verifier.execution.tree_plan import scan
from verifier.options import Options
from verifier.probe.config import NOT_ISOLATED, NOT_STARTED, VARIABLE, Config
from verifier.probe.config import Variation as Variation
from verifier.records.run import Run
from verifier.versions import Version

NO_OVERLAY = "GRADMEND_NO_OVERLAY"
_NEEDS_DYNAMO = re.compile(rb"\boptim\b|\bcompile\b|\bcheckpoint\b")  # torch imports it lazily, at a second's cost
_FRAMEWORK = re.compile(rb"^(?:import|from) +(lightning|pytorch_lightning|torchvision)\b", re.MULTILINE)
_CONFIGURES_TORCH = re.compile(rb"""environ\b[^\n]*["'](?:OMP|MKL|TORCH|PYTORCH)_""")  # read when torch is imported
_TRIAL = "rm -r trial && mkdir trial && ! test -e trial/file"  # needs the file system's extended attributes

Watches = Mapping[str, Sequence[Sequence[int]]]


@dataclass(frozen=True)
class ForUnits:
    """For commands that drive one unit each. They get no network, and several threads may run them."""

    preloads: tuple[str, ...]
    lanes: int


class Runner:
    def __init__(
        self, commands: Sequence[Command], options: Options, roots: Sequence[Path], units: ForUnits | None = None
    ) -> None:
        self._options = options
        self._is_offline = units is not None
        self._lanes: queue.LifoQueue[int] = queue.LifoQueue()
        for lane in reversed(range(units.lanes if units else 1)):
            self._lanes.put(lane)
        self._roots = sorted(set(roots), key=lambda root: -len(root.parts))  # one may hold the other
        self._numbers = itertools.count(1)
        try:
            self._folder = Path(tempfile.mkdtemp(prefix="gradmend-")).resolve()
        except OSError as error:
            raise VerifierError(f"cannot make a temporary folder: {error.strerror}") from error
        self._launcher = Launcher(None, ())
        try:
            self.layouts = {root: scan(root, self._folder) for root in self._roots}
            sources = {
                root: {path: Version(root).read(path) or b"" for path in self.layouts[root].code} for root in roots
            }
            texts = [text for texts in sources.values() for text in texts.values()]
            preloads = list(units.preloads) if units else _preloads(texts)
            self._launcher = Launcher(preloads, [*self._roots, self._folder], self._lanes.qsize())
            self._isolation = self._isolate(" ".join(command.text for command in commands))
            self._stamps = self._isolation.stamps()
            if os.name == "posix":
                write_shims(self._folder / "bin")
        except BaseException:
            self.close()
            raise
        self._with_async = {
            root: [path for path, text in sources[root].items() if path.endswith(".py") and respell(text) != text]
            for root in roots
        }

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._isolation.warnings

    def close(self, wait_for_threads: Callable[[], None] = lambda: None) -> None:
        try:
            self._launcher.close()
            wait_for_threads()
        finally:
            remove(self._folder)

    def touched(self) -> tuple[str, ...]:
        """The watched files that have changed, gone or appeared since the first run."""
        return tuple(sorted({str(path) for path, _ in self._stamps.items() ^ self._isolation.stamps().items()}))

    def run(
        self,
        command: Command,
        version: Version,
        plan: Mapping[str, str] | None,
        watches: Watches,
        variation: Variation,
    ) -> Run:
        """With a plan, even an empty one, it is a reference run."""
        version = replace(version, replaced={**version.replaced, **command.files})
        lane = self._lanes.get()
        area = self._folder / f"tree{lane or ''}"  # the same path each time, in case the program depends on it
        records = self._folder / f"run-{next(self._numbers)}"
        try:
            area.mkdir()
            records.mkdir()
            stage = self._isolation.prepare(version if plan is None else self._respelled(version), area)
            notebooks = {*self.layouts[version.root].code, *version.replaced}
            config = Config(
                root=str(stage.root),
                area="" if stage.mounts else str(area),
                originals=[str(original) for original in self._roots],
                mirrors={str(real): str(twin) for real, twin in stage.mirrors.items()},
                notebooks=sorted(
                    (path for path in notebooks if path.endswith(".ipynb")),
                    key=lambda path: (os.path.basename(path) not in command.text, len(path), path),
                ),
                output=str(records),
                steps=command.steps or self._options.steps,
                seed=self._options.seed,
                cpu=self._options.cpu,
                reference=plan is not None,
                plan=dict(plan or {}),
                watches={path: [list(watch) for watch in found] for path, found in watches.items()},
                variation=variation,
            )
            (records / "config.json").write_text(json.dumps(config._asdict()), encoding="utf-8")
            status, output = self._launcher.run(replace(self._job(command, version, stage, records), lane=lane))
        except OSError as error:
            raise VerifierError(f"cannot run {command.text} in {self._folder}: {error}") from error
        finally:
            remove(area)
            self._lanes.put(lane)
        if refusal := _marker(records, NOT_ISOLATED):
            raise VerifierError(f"cannot protect your files ({refusal}); {NO_OVERLAY}=1 runs in a copy instead")
        if reason := _marker(records, NOT_STARTED):
            return Run([], None, "", records, f"{command.words[0]}: {reason}")
        return Run.read(records, output, status, stage.root)

    def _isolate(self, commands: str) -> Isolation:
        if os.environ.get(NO_OVERLAY):
            why = f"{NO_OVERLAY} is set"
        elif not launch.HAS_SERVER:
            why = "only Linux can"
        else:
            try:
                overlay = Overlay(self.layouts, self._folder)
                why = self._try(overlay)
            except OSError as error:
                why = str(error.strerror).lower()
            if not why:
                return overlay
        return Shadow(self.layouts, self._folder, commands, why)

    def _try(self, overlay: Overlay) -> str:
        """Why the kernel refuses the overlays, if it does. A folder of gradmend's own is the one that is changed."""
        own, area, records = (self._folder / name for name in ("own", "tree", "trial"))
        for folder in (own / "trial", area, records, *(area / name for name in ("upper", "work"))):
            folder.mkdir(parents=True)
        (own / "trial/file").touch()
        try:
            mounts = dict(overlay.prepare(Version(self._roots[0]), area).mounts or {})
            paths = {"lower": own, "merged": own, "upper": area / "upper", "work": area / "work"}
            mounts["layers"].append({**{key: str(path) for key, path in paths.items()}, "must_be_writable": True})
            status, _ = self._launcher.run(
                Job(["/bin/sh", "-c", _TRIAL], own, {"PATH": os.defpath}, records, 60, mounts)
            )
        finally:
            remove(area)
        return _marker(records, NOT_ISOLATED) or ("the temporary folder cannot hold an overlay" if status != 0 else "")

    def _respelled(self, version: Version) -> Version:
        paths = [*self._with_async[version.root], *(path for path in version.replaced if path.endswith(".py"))]
        sources = {path: respell(source) for path in paths if (source := version.read(path)) is not None}
        return replace(version, replaced={**version.replaced, **sources})

    def _job(self, command: Command, version: Version, stage: Stage, records: Path) -> Job:
        cwd = stage.root / version.cwd
        given = {**os.environ, **command.variables}
        given.pop("PYTEST_CURRENT_TEST", None)  # it says that a run is a test suite, which the caller may be instead
        search = redirect(given.get("PYTHONPATH", ""), self._roots, stage.root)
        words = command.within(cwd, self._roots, stage.root, BOOT)
        environment = {
            "MPLBACKEND": "Agg",  # `plt.show()` would wait for ever
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # lets cuBLAS repeat itself
            "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin while the probe works can make a run many times slower
            **given,
            "PWD": str(cwd),
            "PYTHONPATH": os.pathsep.join(filter(None, (str(BOOT), search))),
            "PYTHONHASHSEED": str(self._options.seed),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            BOOT_VARIABLE: str(BOOT),
            VARIABLE: str(records / "config.json"),
        }
        if os.name == "posix" and not is_python(words[0]):
            environment["PATH"] = os.pathsep.join((str(self._folder / "bin"), given.get("PATH", os.defpath)))
        if not stage.mounts:
            environment["GIT_CEILING_DIRECTORIES"] = str(self._folder)  # which may itself lie in a repository
        mounts = stage.mounts and {**stage.mounts, "offline": self._is_offline}
        code = version.read(command.unit_path) if command.unit_path else None
        return Job(words, cwd, environment, records, self._options.timeout, mounts, unit_code=code or b"")


def _preloads(sources: list[bytes]) -> list[str] | None:
    if any(_CONFIGURES_TORCH.search(source) for source in sources):
        return None
    compiler = ["torch._dynamo"] if any(_NEEDS_DYNAMO.search(source) for source in sources) else []
    return ["torch", *compiler, *sorted({name.decode() for source in sources for name in _FRAMEWORK.findall(source)})]


def _marker(records: Path, name: str) -> str:
    return (records / name).read_text(encoding="utf-8") if (records / name).exists() else ""
