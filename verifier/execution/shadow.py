"""Builds the tree that a run works in, so that the user's own is never written to."""

from __future__ import annotations

import os
import shutil
import stat
from pathlib import Path

from verifier.execution.tree_plan import Layout
from verifier.versions import Version

LEVELS_ABOVE = 3  # folders above the project whose other entries are linked, for paths such as `../data`
MOST_NEIGHBOURS = 300


def build_shadow(version: Version, layout: Layout, area: Path) -> Path:
    """Fills the empty folder `area`, and returns the project's root in it."""
    root = _mirror_surroundings(version.root, area)
    for path in layout.folders:
        (root / path).mkdir()
    for path in layout.copied:
        _copy(version.root / path, root / path)
    for path in layout.linked:
        (root / path).symlink_to(version.root / path)
    for path, target in layout.symbolic.items():
        inside = Path(target).is_relative_to(version.root)
        (root / path).symlink_to(root / Path(target).relative_to(version.root) if inside else target)
    for path, content in version.replaced.items():
        _replace(root, path, content)
    (root / version.cwd).mkdir(parents=True, exist_ok=True)
    return root


def _mirror_surroundings(project: Path, area: Path) -> Path:
    above = project.parents[:LEVELS_ABOVE]
    current = area
    for folder, child in reversed(list(zip(above, (project, *above), strict=False))):
        try:
            neighbours = os.listdir(folder)
        except OSError:
            neighbours = []
        for name in neighbours if len(neighbours) <= MOST_NEIGHBOURS else ():
            if name != child.name:
                (current / name).symlink_to(folder / name)
        current /= child.name
        current.mkdir()
    return current


def _copy(source: Path, target: Path) -> None:
    try:
        shutil.copy2(source, target)
    except FileNotFoundError:  # removed since the scan
        return
    target.chmod(target.stat().st_mode | stat.S_IWUSR)


def _replace(root: Path, path: str, content: bytes | None) -> None:
    folder = root
    for part in Path(path).parts[:-1]:
        folder /= part
        if folder.is_symlink():
            target = folder.resolve()
            folder.unlink()
            folder.mkdir()
            for name in os.listdir(target):
                (folder / name).symlink_to(target / name)
        folder.mkdir(exist_ok=True)
    file = root / path
    mode = file.stat().st_mode if file.is_file() else None
    if file.is_dir() and not file.is_symlink():
        shutil.rmtree(file)
    file.unlink(missing_ok=True)
    if content is not None:
        file.write_bytes(content)
        if mode is not None:
            file.chmod(mode | stat.S_IWUSR)
