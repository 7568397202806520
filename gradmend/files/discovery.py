"""Finds the files to check, and the project that they belong to."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import PurePath

from gradmend.files.gitignore import Ignores
from gradmend.settings import SettingsFinder

SUFFIXES = (".py", ".pyw", ".ipynb")
EXCLUDED_FOLDERS = frozenset(
    {".bzr", ".direnv", ".eggs", ".git", ".git-rewrite", ".hg", ".ipynb_checkpoints", ".mypy_cache", ".nox"}
    | {".pants.d", ".pyenv", ".pytest_cache", ".pytype", ".ruff_cache", ".svn", ".tox", ".venv", ".vscode"}
    | {
        "__MACOSX",
        "__pycache__",
        "__pypackages__",
        "_build",
        "buck-out",
        "dist",
        "node_modules",
        "site-packages",
        "venv",
    }
)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_PACKAGING_MARKS = ("pyproject.toml", "setup.py", "setup.cfg")
_CHECKOUT_MARKS = (".gitignore", "LICENSE", "LICENSE.md", "LICENSE.txt", "requirements.txt")  # an archive has them too
_MOST_FOLDERS_ABOVE = 2  # in which the imports of an unmarked project are sought

# The search for importers must stay quick beside a data set, or under a home folder that is a repository.
_NEARBY_FILES = 1000
_NEARBY_FOLDERS = 500
_NEARBY_ENTRIES_A_FOLDER = 1000


@dataclass
class Discovery:
    files: list[str] = field(default_factory=list)  # real paths, each file once
    errors: list[tuple[str, str]] = field(default_factory=list)  # a path, and why it could not be searched


def discover(arguments: Iterable[str], settings: SettingsFinder) -> Discovery:
    """The files that were named, and the Python files and notebooks under the folders that were."""
    found = Discovery()
    paths: set[str] = set()
    for argument in arguments:
        path = os.path.realpath(argument)
        try:
            os.stat(path)
        except OSError as error:
            found.errors.append((argument, str(error.strerror)))
            continue
        is_folder = os.path.isdir(path)
        if settings.for_file(path).force_exclude and is_excluded(path, settings, is_folder=is_folder):
            continue
        paths.update(_walk(path, settings, found.errors) if is_folder else [path])
    found.files = list({_identity(path): path for path in sorted(paths, reverse=True)}.values())
    found.files.sort()
    return found


def is_excluded(path: str, settings: SettingsFinder, *, is_folder: bool = False) -> bool:
    """Whether a walk of the project would pass over a path that was named."""
    root = project_root([path])
    if not is_project_root(root) and PurePath(path).is_relative_to(os.getcwd()):
        root = os.getcwd()
    parts = PurePath(path).relative_to(root).parts[: None if is_folder else -1]
    folders = (os.path.join(root, *parts[: depth + 1]) for depth in range(len(parts)))
    return any(map(_is_not_source, folders)) or settings.for_file(path).is_excluded(path, is_folder=is_folder)


def is_installed(path: str) -> bool:
    """Whether it is a library's file, or lies in an environment."""
    if not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts):
        return True
    return any(map(_is_environment, takewhile(lambda folder: not is_project_root(folder), _folders_around([path]))))


def project_root(paths: Sequence[str]) -> str:
    """The nearest folder above all `paths` that marks a project; failing that, the one above their top package."""
    folders = _folders_around(paths)
    return next(filter(is_project_root, folders), None) or _above_packages(folders)


def is_project_root(folder: str) -> bool:
    return _holds(folder, (*_PACKAGING_MARKS, ".git"))


def reading_root(paths: Sequence[str], opened: Iterable[str]) -> str:
    """The folder whose files are read as the context of `paths`. `opened` are the folders that the user works in.

    `.git` has no say in it, so that a clone and an archive of it give the same findings.
    """
    folders = _folders_around(paths)
    if packaged := next((folder for folder in folders if _holds(folder, _PACKAGING_MARKS)), None):
        return packaged
    own = [folder for folder in folders if not _is_shared(folder)]
    checkout = next((folder for folder in own if _holds(folder, _CHECKOUT_MARKS)), None)
    work = max(set(opened).intersection(own), key=len, default=None)
    return min(filter(None, (checkout, work, _above_packages(folders))), key=len)


def import_root(root: str) -> str:
    """The highest folder in which an import is sought. A script may lie below its project, with no mark of that."""
    if _holds(root, _PACKAGING_MARKS) or _is_shared(root):
        return root
    above = takewhile(lambda folder: not _is_shared(folder), _folders_around([root])[1 : 1 + _MOST_FOLDERS_ABOVE])
    return [root, *above][-1]


def _folders_around(paths: Sequence[str]) -> list[str]:
    folder = os.path.commonpath([path if os.path.isdir(path) else os.path.dirname(path) for path in paths])
    return [folder, *map(str, PurePath(folder).parents)]


def _above_packages(folders: Sequence[str]) -> str:
    return next((folder for folder in folders if not _holds(folder, ["__init__.py"])), folders[0])


def _holds(folder: str, names: Iterable[str]) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in names)


def _is_shared(folder: str) -> bool:
    """Whether it holds the files of many projects, as a home folder, those above it and /tmp do."""
    try:
        is_sticky = bool(os.stat(folder).st_mode & stat.S_ISVTX)
    except OSError:
        return True
    return is_sticky or PurePath(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder)


def nearby_files(root: str, start: str) -> list[str]:
    """A bounded number of the project's files, spreading out from the folder `start`."""
    files: list[str] = []
    queue, seen = deque([start]), {start}
    for _ in range(_NEARBY_FOLDERS):
        if not queue or len(files) >= _NEARBY_FILES:
            break
        folder = queue.popleft()
        neighbours = [os.path.dirname(folder)] if folder.startswith(os.path.join(root, "")) else []
        try:
            with os.scandir(folder) as listing:
                for entry in islice(listing, _NEARBY_ENTRIES_A_FOLDER):
                    if entry.is_dir(follow_symlinks=False):
                        neighbours += [] if entry.name.startswith(".") or _is_not_source(entry.path) else [entry.path]
                    elif entry.name.endswith(SUFFIXES) and entry.is_file(follow_symlinks=False):
                        files.append(entry.path)
        except OSError:
            pass  # these files are only context
        queue += sorted(set(neighbours) - seen)
        seen.update(neighbours)
    return files


def _walk(top: str, finder: SettingsFinder, errors: list[tuple[str, str]]) -> Iterator[str]:
    """Links to folders are not followed: what is inside the tree is reached anyway, and there can be no loop."""
    named_though_excluded = finder.for_folder(top).is_excluded(top, is_folder=True)
    respects = finder.for_folder(top).respect_gitignore
    stack = [(top, Ignores.above(top, reading_root([top], [os.getcwd()])) if respects else Ignores())]
    while stack:
        folder, ignores = stack.pop()
        settings = finder.for_folder(folder)
        ignores = ignores.entering(folder) if settings.respect_gitignore else Ignores()
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if _may_hold_source(entry)]
        except OSError as error:
            errors.append((folder, str(error.strerror)))
            continue
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if ignores.match(entry.path, is_folder=is_folder):
                continue
            if not named_though_excluded and settings.is_excluded(entry.path, is_folder=is_folder):
                continue
            if is_folder:
                stack.append((entry.path, ignores))
            else:
                yield os.path.realpath(entry.path) if entry.is_symlink() else entry.path


def _may_hold_source(entry: os.DirEntry[str]) -> bool:
    if entry.is_dir(follow_symlinks=False):
        return not _is_not_source(entry.path)
    is_finder_data = entry.name.startswith("._")
    return entry.name.lower().endswith(SUFFIXES) and not is_finder_data and os.path.isfile(entry.path)


def _is_not_source(folder: str) -> bool:
    name = os.path.basename(folder)
    is_package = name == "dist" and _holds(folder, ["__init__.py"])  # for distributed training
    return (name in EXCLUDED_FOLDERS and not is_package) or _is_environment(folder)


def _is_environment(folder: str) -> bool:
    return _holds(folder, _ENVIRONMENT_MARKS)


def _identity(path: str) -> object:
    """The same for all the hard links of one file."""
    try:
        status = os.stat(path)
    except OSError:
        return path
    return (status.st_dev, status.st_ino) if status.st_nlink > 1 and status.st_ino else path
