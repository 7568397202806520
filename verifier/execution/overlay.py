"""Plans the overlays under which a run sees its version at the project's own path, and can change nothing real."""

from __future__ import annotations

import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from verifier.errors import VerifierError
from verifier.execution.stage import Stage, Stamps, copy_file, stamp, write_like
from verifier.execution.tree_plan import COPIED_IN_ALL, LARGE_FILE, Layout, entries, walk
from verifier.versions import Version

MOST_ENTRIES = 500_000  # of data folders and link targets, that are searched for further links
NEARBY_ENTRIES = 20_000  # and of the project's neighbours
MOST_TARGETS = 32  # folders that links lead to; above this, their parents are covered instead
_SYSTEM = {"proc", "sys", "dev", "run", "usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc", "boot", "var"}


class Overlay:
    warnings: tuple[str, ...] = ()

    def __init__(self, layouts: Mapping[Path, Layout], scratch: Path) -> None:
        self._layouts = layouts
        self._mount_points = _mount_points()
        around = {folder for root in layouts for folder in self._surroundings(root)}
        owned = {folder for root, layout in layouts.items() for folder in _reached_from(root, layout, scratch)}
        home = Path(os.path.realpath(os.path.expanduser("~")))
        nearby = [folder for root in layouts for folder in root.parents[:2] if folder in around]
        around |= _fewer(set(_link_targets([], list(dict.fromkeys(nearby))[::-1], NEARBY_ENTRIES, scratch)))
        around |= {home} if home.is_dir() and not _is_system(home) else set()
        owned = _fewer({folder for folder in owned if not _is_within(folder, layouts)})
        # Downloads would be made again for each run, and lost.
        cache = Path(os.path.realpath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")))
        caches = [cache] if cache.is_dir() and not _is_within(cache, (*layouts, *owned)) else []
        around = {folder for folder in around if not _is_within(folder, caches) or folder in nearby}
        outer = _outermost(around | {folder for folder in owned if not _is_within(folder, caches)})
        self._covered = {*layouts, *outer, *(folder for folder in owned | around if _is_within(folder, caches))}
        self._uncovered = [folder for folder in {scratch, *caches} - self._covered if _is_within(folder, self._covered)]
        self._foreign = [] if os.geteuid() == 0 else list(_foreign(layouts))

    def prepare(self, version: Version, area: Path) -> Stage:
        plan = _Plan(
            area,
            self._mount_points,
            {_real(version.root / path) for path in version.replaced},
            {*self._covered, *self._uncovered},
        )
        views = {folder: plan.cover(folder, must_be_writable=folder in self._layouts) for folder in self._covered}
        for path in self._foreign:  # the kernel cannot copy up what belongs to a user or group that is not mapped
            if path.is_dir():
                plan.upper(path / "-")
            elif path not in plan.replaced:
                copy_file(path, plan.upper(path))
        for name, content in version.replaced.items():
            plan.replace(_real(version.root / name), content)
        plan.upper(_real(version.root / version.cwd / "-"))
        binds = sorted({**views, **{folder: folder for folder in self._uncovered}}.items())
        mounts = {"layers": plan.layers, "read_only": plan.read_only, "binds": [[str(b), str(a)] for a, b in binds]}
        return Stage(version.root, mounts)

    def stamps(self) -> Stamps:
        """No run can change them. But a verdict does not speak for code that was edited meanwhile."""
        return stamp(root / path for root, layout in self._layouts.items() for path in layout.code)

    def _surroundings(self, root: Path) -> Iterator[Path]:
        """The folders of `../data` and `../../data`."""
        for level, folder in enumerate(root.parents[:2]):
            if folder == folder.parent and not level:
                yield from (Path(e.path) for e in entries(folder) if e.name not in _SYSTEM and _is_folder(e))
            elif not _is_system(folder) and not (level and _has_mounts(folder, self._mount_points)):
                yield folder


class _Plan:
    def __init__(self, area: Path, mount_points: list[Path], replaced: set[Path], tops: set[Path]) -> None:
        self._tops = tops  # which get a view of their own
        self.layers: list[dict[str, Any]] = []
        self.read_only: list[list[str]] = []
        self.replaced = replaced
        self._area = area
        self._mount_points = mount_points
        self._uppers: dict[Path, Path] = {}  # for each real folder, the one that takes its writes
        self._copies: set[Path] = set()  # the real folders that are rebuilt, with nothing showing through
        self._numbers = itertools.count()

    def cover(self, folder: Path, view: Path | None = None, *, must_be_writable: bool) -> Path:
        """Returns the folder that will show it. An overlay cannot lie over mounts, so such a folder is rebuilt."""
        view = view or self._new_folder()
        if not _has_mounts(folder, self._mount_points):
            self._uppers[folder] = upper = self._new_folder()
            upper.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)
            paths = {"lower": folder, "upper": upper, "work": self._new_folder(), "merged": view}
            self.layers.append(
                {**{key: str(path) for key, path in paths.items()}, "must_be_writable": must_be_writable}
            )
            return view
        self._uppers[folder] = view
        self._copies.add(folder)
        room = COPIED_IN_ALL if must_be_writable else LARGE_FILE  # a file that is not copied is read-only
        for entry in entries(folder):
            real, twin = Path(entry.path), view / entry.name
            if real in self.replaced:
                continue
            if entry.is_symlink():
                twin.symlink_to(os.readlink(real))
            elif entry.is_dir():
                twin.mkdir()
                if real not in self._tops and os.access(real, os.X_OK):
                    self.cover(real, twin, must_be_writable=must_be_writable and real not in self._mount_points)
            elif entry.is_file() and entry.stat().st_size <= room and os.access(real, os.R_OK):
                room = max(room - entry.stat().st_size, LARGE_FILE)
                copy_file(real, twin)
            else:
                twin.touch()
                self.read_only.append([str(real), str(twin)])
        return view

    def upper(self, path: Path) -> Path:
        """Where a file must be put, to appear at this path."""
        folder = next((parent for parent in path.parents if parent in self._uppers), None)
        if folder is None:
            raise VerifierError(f"{path} lies outside the project")
        upper = self._uppers[folder] / path.relative_to(folder)
        upper.parent.mkdir(parents=True, exist_ok=True)
        return upper

    def replace(self, path: Path, content: bytes | None) -> None:
        is_below_a_file = any(parent in self.replaced for parent in path.parents)
        becomes_folder = any(path in other.parents for other in self.replaced)
        if content is not None:
            write_like(path, self.upper(path), content)
        elif os.path.lexists(path) and not (path.parent in self._copies or is_below_a_file or becomes_folder):
            os.mknod(self.upper(path), stat.S_IFCHR, 0)  # the overlay's mark for a file that was removed

    def _new_folder(self) -> Path:
        folder = self._area / str(next(self._numbers))
        folder.mkdir()
        return folder


def _reached_from(root: Path, layout: Layout, scratch: Path) -> Iterator[Path]:
    """The folders that hold the project's history, and those that its links lead to, directly or by further links."""
    yield from _histories(root, layout)
    links = [root / path for path in layout.symbolic]
    yield from _link_targets(links, [root / path for path in layout.bulk], MOST_ENTRIES, scratch, [root])


def _link_targets(
    links: list[Path], waiting: list[Path], room: int, scratch: Path, searched: Iterable[Path] = ()
) -> Iterator[Path]:
    """Of these links, and of those in the `waiting` folders, the last first, among at most `room` entries."""
    seen = {*searched, *waiting}
    while links or waiting:
        for link in links:
            if folder := _folder_of(link):
                yield folder
                if link.is_dir() and not _is_within(folder, seen):
                    seen.add(folder)
                    waiting.append(folder)
        found = list(itertools.islice(walk(waiting.pop(), scratch), room)) if waiting else []
        room -= len(found)
        links = [Path(entry.path) for entry in found if entry.is_symlink()]


def _histories(root: Path, layout: Layout) -> Iterator[Path]:
    above = next((folder for folder in root.parents if os.path.lexists(folder / ".git")), None)
    for marker in (*(root / path for path in layout.repositories), *([above / ".git"] if above else [])):
        yield marker.parent  # `git stash` and `git checkout` change the whole work tree
        folder = marker.resolve()
        if marker.is_file():  # of a linked work tree or a submodule
            folder = (marker.parent / os.fsdecode(marker.read_bytes()).removeprefix("gitdir:").strip()).resolve()
        if (folder / "commondir").is_file():
            folder = (folder / os.fsdecode((folder / "commondir").read_bytes()).strip()).resolve()
        if folder.is_dir():
            yield folder


def _foreign(layouts: Mapping[Path, Layout]) -> Iterator[Path]:
    for root, layout in layouts.items():
        for path in (root / name for name in (*layout.folders, *layout.bulk, *layout.copied)):
            status = path.stat()
            if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
                yield path


def _folder_of(link: Path) -> Path | None:
    """The folder in which a write through this link would land."""
    target = Path(os.path.realpath(link))
    folder = next(folder for folder in (target, *target.parents) if os.path.isdir(folder))
    return None if _is_system(folder) or not os.access(folder, os.X_OK) else folder


def _fewer(folders: set[Path]) -> set[Path]:
    folders = _outermost(folder for folder in folders if not _is_system(folder))
    while len(folders) > MOST_TARGETS and (depth := max(len(folder.parts) for folder in folders)) > 3:
        folders = _outermost(folder.parent if len(folder.parts) == depth else folder for folder in folders)
    return folders


def _outermost(folders: Iterable[Path]) -> set[Path]:
    every = set(folders)
    return {folder for folder in every if every.isdisjoint(folder.parents)}


def _is_within(path: Path, folders: Iterable[Path]) -> bool:
    return not {path, *path.parents}.isdisjoint(folders)


def _is_system(folder: Path) -> bool:
    """The root, and the kernel's own trees. `/dev/shm` itself is left to the program's shared memory."""
    parts = folder.parts[1:]
    return not parts or (parts[0] in ("proc", "sys", "dev") and not (parts[1:2] == ("shm",) and parts[2:]))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and os.access(entry.path, os.X_OK)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)


def _has_mounts(folder: Path, mount_points: list[Path]) -> bool:
    below = os.path.join(folder, "")  # as text, since each run asks this of every folder that it covers
    return any(str(point).startswith(below) and point != folder for point in mount_points)


def _mount_points() -> list[Path]:
    fields = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return [Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field))) for field in fields]
