"""Runs versions of a project in shadow trees, under the probe."""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from verifier.diffs.async_keyword import respell
from verifier.errors import VerifierError
from verifier.execution.command import Command, redirect
from verifier.execution.launch import PROBE, Job, Launcher
from verifier.execution.shadow import build_shadow
from verifier.execution.tree_plan import scan, stamp_files
from verifier.options import Options
from verifier.probe.config import VARIABLE, Config
from verifier.records.run import Run
from verifier.versions import Version

_NEEDS_DYNAMO = re.compile(rb"\boptim\b|\bcompile\b|\bcheckpoint\b")  # torch imports it lazily, at a second's cost
_CONFIGURES_TORCH = re.compile(rb"""environ\b[^\n]*["'](?:OMP|MKL|TORCH|PYTORCH)_""")  # read when torch is imported

Watches = Mapping[str, Sequence[Sequence[int]]]


class Runner:
    def __init__(self, command: Command, options: Options, roots: Sequence[Path]) -> None:
        self._command = command
        self._options = options
        self._roots = sorted(set(roots), key=lambda root: -len(root.parts))  # one may hold the other
        self._folder = Path(tempfile.mkdtemp(prefix="gradmend-")).resolve()
        try:
            self.layouts = {root: scan(root, self._folder) for root in self._roots}
            self._stamps = {root: stamp_files(root, layout, self._folder) for root, layout in self.layouts.items()}
            sources = {
                root: {path: Version(root).read(path) or b"" for path in self.layouts[root].code} for root in roots
            }
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        self._with_async = {root: [p for p, text in sources[root].items() if respell(text) != text] for root in roots}
        self._launcher = Launcher(_preloads([text for texts in sources.values() for text in texts.values()]))
        self._numbers = itertools.count(1)

    def close(self) -> None:
        try:
            self._launcher.close()
        finally:
            _remove(self._folder)

    def touched(self) -> tuple[str, ...]:
        """The real files that have changed, or gone, or appeared in a linked folder, since the first run."""
        changed: set[str] = set()
        for root, stamps in self._stamps.items():
            now = stamp_files(root, self.layouts[root], self._folder)
            changed.update(str(root / path) for path, _ in stamps.items() ^ now.items())
        return tuple(sorted(changed))

    def run(self, version: Version, *, plan: Mapping[str, str] | None = None, watches: Watches | None = None) -> Run:
        """With a plan, even an empty one, it is a reference run."""
        area = self._folder / "tree"  # the same path each time, in case the program depends on it
        records = self._folder / f"run-{next(self._numbers)}"
        try:
            area.mkdir()
            records.mkdir()
            root = build_shadow(version if plan is None else self._respelled(version), self.layouts[version.root], area)
        except OSError as error:
            raise VerifierError(f"cannot build a shadow of {version.root} in {self._folder}: {error}") from error
        config = Config(
            root=str(root),
            area=str(area),
            originals=[str(original) for original in self._roots],
            output=str(records),
            steps=self._options.steps,
            seed=self._options.seed,
            cpu=self._options.cpu,
            reference=plan is not None,
            plan=dict(plan or {}),
            watches={path: [list(watch) for watch in found] for path, found in (watches or {}).items()},
        )
        (records / "config.json").write_text(json.dumps(config._asdict()), encoding="utf-8")
        cwd = root / version.cwd
        words = self._command.within(cwd, self._roots, root)
        job = Job(words, cwd, self._environment(root, cwd, records), records, records / "output", self._options.timeout)
        try:
            return Run.read(records, job.output, self._launcher.run(job), root)
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            return Run([], None, "", f"{self._command.words[0]}: {error.strerror}")
        except OSError as error:
            raise VerifierError(f"cannot run {self._command.text}: {error}") from error
        finally:
            _remove(area)

    def _respelled(self, version: Version) -> Version:
        paths = [*self._with_async[version.root], *(path for path in version.replaced if path.endswith(".py"))]
        sources = {path: respell(source) for path in paths if (source := version.read(path)) is not None}
        return replace(version, replaced={**version.replaced, **sources})

    def _environment(self, root: Path, cwd: Path, records: Path) -> dict[str, str]:
        search = redirect(os.environ.get("PYTHONPATH", ""), self._roots, root)
        return {
            "MPLBACKEND": "Agg",  # `plt.show()` would wait for ever
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # lets cuBLAS repeat itself
            "OMP_WAIT_POLICY": "PASSIVE",  # threads that spin while the probe works can make a run many times slower
            **os.environ,
            "PWD": str(cwd),
            "PYTHONPATH": os.pathsep.join(filter(None, (str(PROBE / "boot"), search))),
            "PYTHONHASHSEED": str(self._options.seed),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            VARIABLE: str(records / "config.json"),
        }


def _preloads(sources: list[bytes]) -> list[str] | None:
    if any(_CONFIGURES_TORCH.search(source) for source in sources):
        return None
    return ["torch", "torch._dynamo"] if any(_NEEDS_DYNAMO.search(source) for source in sources) else ["torch"]


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # the program left a read-only folder
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
