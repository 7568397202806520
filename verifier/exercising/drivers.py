"""A driver is a pytest file that trains one unit. It is written by a search, or saved by an earlier run."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from verifier.errors import VerifierError
from verifier.exercising.sources import Sources
from verifier.exercising.units import Unit

FOLDER = ".gradmend"  # where a run finds the files that are laid over the project
_HEAD = '''"""Trains {name} of {path} on made-up inputs.

Change `build` and `inputs` as you like: `gradmend --exercise` uses this file from now on.
"""

{standard}
from pathlib import Path
{mock}
import torch

sys.path[:0] = [str(Path(__file__).parent / folder) for folder in {folders!r}]
{imports}
GRADMEND_UNIT = {key!r}
'''
_SCRIPT = """
if {module!r} not in sys.modules:  # it is a script, so its definitions are run without its own work
    spec = importlib.util.find_spec({module!r})
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    for node in ast.parse(Path(spec.origin).read_bytes()).body:
        if ast.unparse(node).startswith({starts!r}):
            with contextlib.suppress(ImportError), mock.patch("sys.argv", [spec.name]):
                exec(compile(ast.Module([node], []), spec.origin, "exec"), vars(script))

"""
_DEFINITIONS = ("import ", "from ", "def ", "class ", "@")
_UNSURE = "GRADMEND_UNSURE = {!r}  # faults that these inputs may cause, which are not reported\n"


@dataclass(frozen=True)
class Driver:
    unit: Unit
    call: str  # the unit's construction and call, for a report
    found: Mapping[str, Any] = field(default_factory=dict, compare=False)  # what the search answered
    unsure: frozenset[str] = frozenset()  # the kinds of fault that its inputs may cause
    saved: tuple[str, bytes] | None = None  # the path and text of a file that the user keeps
    trusted: frozenset[str] = frozenset()  # the kinds of fault that reading finds at the same places

    @property
    def path(self) -> str:
        return self.saved[0] if self.saved else f"{FOLDER}/driver.py"

    @property
    def files(self) -> Sequence[str] | None:
        """Those that it loads, if that is known."""
        return self.found.get("files")

    @property
    def size(self) -> int:
        return sum(map(len, self.found.get("lines", {}).values()))

    @property
    def has_gradient(self) -> bool:
        return bool(self.found.get("has_gradient", True))

    def runs(self, path: str, line: int) -> bool:
        return self.unit.holds(path, line) if self.saved else line in self.found["lines"].get(path, ())

    def text(self, folders: Sequence[str]) -> bytes:
        """`folders` lead from the file to where its imports are. A run of gradmend's needs none."""
        if self.saved:
            return self.saved[1]
        values = self.found["script_values"] if folders else None
        script = "" if values is None else _SCRIPT.format(module=self.found["module"], starts=(*_DEFINITIONS, *values))
        modules = sorted({*self.found["standard"], "sys", *(("ast", "contextlib", "importlib.util") if script else ())})
        head = _HEAD.format(
            name=self.unit.name,
            path=repr(self.unit.path)[1:-1].replace('"', '\\"'),
            standard="\n".join(f"import {name}" for name in modules),
            mock="from unittest import mock\n" if script else "",
            folders=list(folders),
            imports=script + self.found["imports"],
            key=f"{self.unit.path}::{self.unit.name}",
        )
        return f"{head}{_UNSURE.format(sorted(self.unsure)) if self.unsure else ''}\n\n{self.found['body']}".encode()


class SavedDrivers:
    """The files that name a unit, anywhere in the project or in the folder that drivers are saved to."""

    def __init__(self, sources: Sources, folder: Path | None) -> None:
        root = sources.version.root
        texts = {path: text for path, text in sources.texts.items() if PurePosixPath(path).name.startswith("test_")}
        if folder and not folder.is_relative_to(root):
            texts |= {f"{FOLDER}/{file.name}": file.read_bytes() for file in sorted(folder.glob("test_*.py"))}
        self._by_unit: dict[object, list[tuple[str, bytes, frozenset[str]]]] = {}
        for path, text in texts.items():
            constants = dict(_constants(path, text)) if re.search(rb"(?m)^GRADMEND_UNIT\b", text) else {}
            if constants:
                entry = (path, text, frozenset(constants.get("GRADMEND_UNSURE", ())))
                self._by_unit.setdefault(constants.get("GRADMEND_UNIT"), []).append(entry)
        self.paths = {path for entries in self._by_unit.values() for path, _, _ in entries}

    def of(self, unit: Unit) -> list[Driver]:
        entries = self._by_unit.get(f"{unit.path}::{unit.name}", ())
        return [
            Driver(unit, path.removeprefix(f"{FOLDER}/"), {}, unsure, (path, text)) for path, text, unsure in entries
        ]


def save(driver: Driver, search_path: Sequence[Path], folder: Path) -> Path:
    """Never in the place of a file that is there."""
    words = [*PurePosixPath(driver.unit.path).with_suffix("").parts[-2:], driver.unit.name]
    stem = re.sub(r"\W+", "_", "_".join(["test", *words]))
    text = driver.text([Path(os.path.relpath(entry, folder)).as_posix() for entry in search_path])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        names = (folder / f"{stem}{f'_{number}' if number > 1 else ''}.py" for number in range(1, 1000))
        with next(file for file in names if not os.path.lexists(file)).open("xb") as file:
            file.write(text)
    except OSError as error:
        raise VerifierError(f"cannot save a test in {folder}: {str(error.strerror).lower()}") from error
    return Path(file.name)


def _constants(path: str, text: bytes) -> Iterator[tuple[str, Any]]:
    try:
        for node in ast.parse(text).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).startswith("GRADMEND_"):
                yield ast.unparse(node.targets[0]), ast.literal_eval(node.value)
    except (SyntaxError, ValueError) as error:
        raise VerifierError(f"cannot read the saved test {path.removeprefix(f'{FOLDER}/')}: {error}") from error
