"""What is in a project: its code, the files that a shadow copies or links, and where its links lead."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

LARGE_FILE = 2**20  # bytes; a larger file is linked
LARGE_FOLDER = 16 * 2**20  # a folder without code is bulk data above this many bytes, or this many files
MANY_FILES = 1000
SPARE_FOLDERS = 50
COPIED_IN_ALL = 256 * 2**20  # bytes; past this only code is copied
CODE = (".py", ".ipynb")

CACHES = {"__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache"}
REPOSITORIES = {".git", ".hg"}
_TOOLS = {".tox", ".nox", "node_modules"}


@dataclass
class Layout:
    """Paths are relative to the root, with forward slashes."""

    folders: list[str] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    large: list[str] = field(default_factory=list)  # files
    bulk: list[str] = field(default_factory=list)  # folders of data, which were not listed
    tools: list[str] = field(default_factory=list)  # environments and the like
    repositories: list[str] = field(default_factory=list)
    symbolic: dict[str, Path] = field(default_factory=dict)  # the project's own links, with their targets
    size: int = 0

    @property
    def code(self) -> list[str]:
        return [path for path in self.copied if path.endswith(CODE)]


def scan(root: Path, skip: Path) -> Layout:
    layout = Layout()
    _scan_folder(root, "", layout, skip)
    return layout


def walk(folder: Path, skip: Path) -> Iterator[os.DirEntry[str]]:
    """Level by level. Links are not followed, and tools and repositories are not entered."""
    waiting = [folder]
    for current in waiting:
        for entry in entries(current):
            if entry.name not in CACHES and entry.path != str(skip):
                yield entry
                if is_plain_folder(entry):
                    waiting.append(Path(entry.path))


def is_plain_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and entry.name not in REPOSITORIES and not is_tool(Path(entry.path))


def is_tool(path: Path) -> bool:
    return path.name in _TOOLS or os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")


def entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:
        return []


def _scan_folder(root: Path, folder: str, layout: Layout, skip: Path) -> None:
    for entry in entries(root / folder):
        path, full = f"{folder}{entry.name}", Path(entry.path)
        if entry.name in CACHES or full == skip:
            continue
        if entry.name in REPOSITORIES:
            layout.repositories.append(path)
        elif entry.is_symlink():
            layout.symbolic[path] = Path(os.path.realpath(full))
        elif entry.is_dir():
            if is_tool(full):
                layout.tools.append(path)
            elif _is_bulk(full):
                layout.bulk.append(path)
            else:
                layout.folders.append(path)
                _scan_folder(root, f"{path}/", layout, skip)
        elif entry.is_file() and os.access(full, os.R_OK) and (path.endswith(CODE) or _fits(entry, layout)):
            layout.copied.append(path)
            layout.size += entry.stat().st_size
        else:
            layout.large.append(path)


def _fits(entry: os.DirEntry[str], layout: Layout) -> bool:
    return entry.stat().st_size <= LARGE_FILE and layout.size < COPIED_IN_ALL


def _is_bulk(folder: Path) -> bool:
    """Looks level by level, and once there are too many files, only a little further for code."""
    size = count = spare = 0
    waiting = [folder]
    for current in waiting:
        found = entries(current)
        if any(entry.name.endswith(CODE) for entry in found):
            return False
        files = [entry for entry in found if entry.is_file(follow_symlinks=False)]
        size += sum(entry.stat().st_size for entry in files) if count + len(files) <= MANY_FILES else 0
        count += len(files)
        spare += count > MANY_FILES
        if spare > SPARE_FOLDERS:
            break
        waiting.extend(Path(entry.path) for entry in found if entry.is_dir(follow_symlinks=False))
    return count > MANY_FILES or size > LARGE_FOLDER
