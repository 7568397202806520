"""Which of a project's files a shadow tree copies, and which it links."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

LARGE_FILE = 2**20  # bytes; a larger file is linked
LARGE_FOLDER = 16 * 2**20  # a folder without code is linked whole above this many bytes, or this many files
MANY_FILES = 1000
SPARE_FOLDERS = 50
COPIED_IN_ALL = 256 * 2**20  # bytes; past this only code is copied
WATCHED_FILES = 200_000  # checked for changes

_LEFT_OUT = {"__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache"}
_TOOLS = {".git", ".hg", ".tox", ".nox", "node_modules"}

Stamp = tuple[int, int]


@dataclass
class Layout:
    """Paths are relative to the root, with forward slashes."""

    folders: list[str] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    linked: list[str] = field(default_factory=list)
    symbolic: dict[str, str] = field(default_factory=dict)  # the project's own links, with their targets
    size: int = 0

    @property
    def code(self) -> list[str]:
        return [path for path in self.copied if path.endswith(".py")]


def scan(root: Path, skip: Path) -> Layout:
    layout = Layout()
    _scan_folder(root, "", layout, skip)
    return layout


def stamp_files(root: Path, layout: Layout, skip: Path) -> dict[str, Stamp]:
    """The size and time of each file that a run must leave alone."""
    stamps: dict[str, Stamp] = {}
    waiting = [path for path in (*layout.symbolic, *layout.linked, *layout.copied) if not _is_tool(root / path)]
    while waiting and len(stamps) < WATCHED_FILES:
        path = waiting.pop()
        full = os.path.join(root, path)
        try:
            if not os.path.isdir(full):
                status = os.stat(full)
                stamps[path] = (status.st_size, status.st_mtime_ns)
            elif (path in layout.symbolic or not os.path.islink(full)) and full != str(skip):
                waiting.extend(f"{path}/{name}" for name in os.listdir(full) if name not in _LEFT_OUT)
        except OSError:
            continue
    return stamps


def _scan_folder(root: Path, folder: str, layout: Layout, skip: Path) -> None:
    for entry in _entries(root / folder):
        path, full = f"{folder}{entry.name}", Path(entry.path)
        if entry.name in _LEFT_OUT or full == skip:
            continue
        if entry.is_symlink():
            layout.symbolic[path] = os.path.realpath(full)
        elif entry.is_dir():
            if _is_tool(full) or _is_large_data(full):
                layout.linked.append(path)
            else:
                layout.folders.append(path)
                _scan_folder(root, f"{path}/", layout, skip)
        elif entry.is_file() and os.access(full, os.R_OK) and (path.endswith(".py") or _fits(entry, layout)):
            layout.copied.append(path)
            layout.size += entry.stat().st_size
        else:
            layout.linked.append(path)


def _fits(entry: os.DirEntry[str], layout: Layout) -> bool:
    return entry.stat().st_size <= LARGE_FILE and layout.size < COPIED_IN_ALL


def _is_tool(path: Path) -> bool:
    return path.name in _TOOLS or os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")


def _is_large_data(folder: Path) -> bool:
    """Looks level by level, and once there are too many files, only a little further for code."""
    size = count = spare = 0
    waiting = [folder]
    for current in waiting:
        entries = _entries(current)
        if any(entry.name.endswith(".py") for entry in entries):
            return False
        files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
        size += sum(entry.stat().st_size for entry in files) if count + len(files) <= MANY_FILES else 0
        count += len(files)
        spare += count > MANY_FILES
        if spare > SPARE_FOLDERS:
            break
        waiting.extend(Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False))
    return count > MANY_FILES or size > LARGE_FOLDER


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
