"""Builds a tree for a run to work in, where the kernel gives no overlay: real folders, with a copy or a link a file."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from verifier.execution.stage import Stage, Stamps, copy_file, stamp, write_like
from verifier.execution.tree_plan import REPOSITORIES, Layout, entries, is_plain_folder, is_tool, walk
from verifier.versions import Version

LEVELS_ABOVE = 3  # folders above the project whose other entries are there too, for paths such as `../data`
MOST_LINKS = 100_000  # that are made for each run; a folder that needs more is one link
MOST_WATCHED = 500_000
_NAMING = (".py", ".ipynb", ".sh", ".yaml", ".yml", ".json", ".toml", ".cfg", ".ini", "Makefile")
_IN_PATH = re.compile(rb"""(?<=[/\\"'])[^\s/\\"']+""")
_SHARED_HISTORY = ("objects", "lfs", "annex", "modules", "worktrees", "hooks")


class Shadow:
    def __init__(self, layouts: Mapping[Path, Layout], scratch: Path, command: str, why: str) -> None:
        self._layouts = layouts
        self._scratch = scratch
        self._named = {root: list(self._named_neighbours(root, command)) for root in layouts}
        self._listings: dict[Path, list[os.DirEntry[str]]] = {}
        self._whole: list[Path] = []
        room = MOST_LINKS
        for folder in dict.fromkeys(folder for root in layouts for folder in self._data_of(root) if folder.is_dir()):
            listing = list(itertools.islice(walk(folder, scratch), room + 1))
            if len(listing) > room:
                self._whole.append(folder)
            else:
                self._listings[folder] = listing
                room -= len(listing)
        whole = [*self._whole, *(root / path for root, layout in layouts.items() for path in layout.tools)]
        self.warnings: tuple[str, ...] = (
            f"the kernel does not protect your files here ({why}), so the program runs in a copy. Unprotected from a "
            "shell or C code: absolute paths, files over 1 MB, the files of data folders and of linked folders, and "
            f"the project's neighbours{''.join(f', {folder}' for folder in whole)}. Each change to the project, or "
            "to a neighbour that it names, will be reported.",
        )

    def prepare(self, version: Version, area: Path) -> Stage:
        layout = self._layouts[version.root]
        root, mirrors = self._surround(version.root, area)
        for path in layout.folders:
            (root / path).mkdir()
        for path in layout.copied:
            copy_file(version.root / path, root / path)
        for path in (*layout.large, *layout.tools, *layout.bulk):
            self._mirror(version.root / path, root / path)
        for path, target in layout.symbolic.items():
            if target.is_relative_to(version.root):
                (root / path).symlink_to(root / target.relative_to(version.root))
            elif target in mirrors:
                (root / path).symlink_to(mirrors[target])
            else:
                self._mirror(target, root / path)
                mirrors.update({target: root / path} if target in self._listings else {})
        for path in layout.repositories:
            _copy_history(version.root / path, root / path)
        for path, content in version.replaced.items():
            _replace(version.root, root, path, content)
        (root / version.cwd).mkdir(parents=True, exist_ok=True)
        return Stage(root, mirrors=mirrors)

    def stamps(self) -> Stamps:
        tops = [top for root in self._layouts for top in (root, *self._data_of(root))]
        below = (entry for top in dict.fromkeys(tops) for entry in walk(top, self._scratch))
        files = (Path(entry.path) for entry in below if not entry.is_dir(follow_symlinks=False))
        histories = [root / path for root, layout in self._layouts.items() for path in layout.repositories]
        references = [path for git in histories for path in (git / "HEAD", git / "packed-refs", *git.glob("refs/**/*"))]
        watched = itertools.chain(filter(Path.is_file, (*tops, *references)), files)
        return stamp(itertools.islice(watched, MOST_WATCHED))

    def _data_of(self, root: Path) -> list[Path]:
        layout = self._layouts[root]
        targets = [*layout.symbolic.values(), *(Path(os.path.realpath(path)) for path in self._named[root])]
        outside = [target for target in targets if not (target.is_relative_to(root) or root.is_relative_to(target))]
        return [*(root / path for path in layout.bulk), *(path for path in outside if not is_tool(path))]

    def _named_neighbours(self, root: Path, command: str) -> Iterator[Path]:
        """Most neighbours are other projects, which this one never reaches."""
        files = [path for path in self._layouts[root].copied if path.endswith(_NAMING)]
        scripts = [os.fsencode(command), *(Version(root).read(path) or b"" for path in files if path.endswith(".sh"))]
        found = [word for script in scripts for word in re.findall(rb"[\w.-]+", script)]
        found += [word for path in files for word in _IN_PATH.findall(Version(root).read(path) or b"")]
        words = set(map(os.fsdecode, found))
        starts = tuple(start for word in words if len(start := re.split("[{%$]", word)[0]) > 2 and start != word)
        named = (path for _, path in self._neighbours(root) if path.name in words or path.name.startswith(starts))
        return (path for path in named if path not in self._layouts)

    def _neighbours(self, root: Path) -> Iterator[tuple[Path, Path]]:
        """Each with its path in the area."""
        above = root.parents[:LEVELS_ABOVE]
        for folder in above:
            for path in (Path(entry.path) for entry in entries(folder) if entry.name not in REPOSITORIES):
                if not root.is_relative_to(path) and path != self._scratch:
                    yield path.relative_to(above[-1]), path

    def _surround(self, project: Path, area: Path) -> tuple[Path, dict[Path, Path]]:
        root = area / project.relative_to((project, *project.parents[:LEVELS_ABOVE])[-1])
        root.mkdir(parents=True, exist_ok=True)
        mirrors = {}
        for place, path in self._neighbours(project):
            real = Path(os.path.realpath(path)) if path in self._named[project] else path
            self._mirror(real, area / place)
            # The system's folders and temporary files are shared with C code, which no guard turns aside.
            is_shared = len(path.parts) < 3 or path.name.startswith(".") or self._scratch.is_relative_to(path)
            if real in self._listings or (path.parent in project.parents[:2] and not is_shared and not is_tool(path)):
                mirrors[real] = area / place
        return root, mirrors

    def _mirror(self, real: Path, twin: Path) -> None:
        if real not in self._listings:
            twin.symlink_to(real)
            return
        twin.mkdir()
        for entry in self._listings[real]:
            path = f"{twin}{entry.path[len(str(real)) :]}"
            if is_plain_folder(entry):
                os.mkdir(path)
            elif entry.name not in REPOSITORIES:
                os.symlink(entry.path, path)


def _copy_history(real: Path, twin: Path) -> None:
    """A repository of its own that reads the real one's objects, for programs that log their commit."""
    if (real / "objects").is_dir():
        shutil.copytree(real, twin, ignore=lambda folder, _: _SHARED_HISTORY if Path(folder) == real else ())
        (twin / "objects/info").mkdir(parents=True)
        (twin / "objects/info/alternates").write_bytes(os.fsencode(real / "objects"))


def _replace(real: Path, root: Path, path: str, content: bytes | None) -> None:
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
    if file.is_dir() and not file.is_symlink():
        shutil.rmtree(file)
    file.unlink(missing_ok=True)
    if content is not None:
        write_like(real / path, file, content)
