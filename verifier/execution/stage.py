"""What the two ways of keeping a run off the user's files have in common."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from verifier.versions import Version

Stamps = dict[Path, tuple[int, int]]


@dataclass(frozen=True)
class Stage:
    """Where one run finds its version."""

    root: Path
    mounts: dict[str, Any] | None = None  # for `probe.isolation.mounts`
    mirrors: dict[Path, Path] = field(default_factory=dict)  # real folders outside the project, with their twins


class Isolation(Protocol):
    warnings: tuple[str, ...]  # what a run can change all the same

    def prepare(self, version: Version, area: Path) -> Stage:
        """Fills the empty folder `area`."""

    def stamps(self) -> Stamps:
        """Of the real files that are watched for changes."""


def stamp(paths: Iterable[Path]) -> Stamps:
    stamps = {}
    for path in paths:
        try:
            status = os.lstat(path)
        except OSError:
            continue
        stamps[path] = (status.st_size, status.st_mtime_ns)
    return stamps


def copy_file(source: Path, target: Path) -> None:
    try:
        shutil.copy2(source, target)
    except FileNotFoundError:  # removed since the scan
        return
    target.chmod(target.stat().st_mode | stat.S_IWUSR)


def write_like(real: Path, target: Path, content: bytes) -> None:
    """With the real file's mode, and with a later time, so that no cached bytecode passes for the new text."""
    target.write_bytes(content)
    if real.is_file():
        status = real.stat()
        target.chmod(status.st_mode | stat.S_IWUSR)
        later = max(time.time(), status.st_mtime + 2)
        os.utime(target, (later, later))


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # the program, or the kernel, left a folder that cannot be entered
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
