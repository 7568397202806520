"""A version of a project: a folder, with some of its files replaced."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from verifier.errors import VerifierError


@dataclass(frozen=True)
class Version:
    root: Path  # absolute, without links
    replaced: Mapping[str, bytes | None] = field(default_factory=dict)  # by path within the root; None removes a file
    cwd: str = "."  # where the command runs, within the root
    twins: tuple[str, ...] = ()  # paths that all hold the one file which is being compared

    @property
    def identity(self) -> object:
        return self.root, self.cwd, frozenset(self.replaced.items())

    def read(self, path: str) -> bytes | None:
        if path in self.replaced:
            return self.replaced[path]
        try:
            return (self.root / path).read_bytes()
        except OSError:
            return None


def resolve_versions(before: str | os.PathLike[str], after: str | os.PathLike[str]) -> tuple[Version, Version]:
    """Two files; or each of the two a folder or a git revision."""
    first, second = Path(before), Path(after)
    if first.is_file() and second.is_file():
        return _from_files(first, second)
    if first.is_file() or second.is_file():
        file, other = (first, second) if first.is_file() else (second, first)
        if other.is_dir():
            raise VerifierError(f"cannot compare the file {file} with the folder {other}")
        revision, now = _from_revision(os.fspath(after if file is first else before)), _work_tree()
        path = _within(now.root, file)
        old = Version(now.root, {path: revision.read(path)}, now.cwd)
        return (now, old) if file is first else (old, now)
    has_revision = not (first.is_dir() and second.is_dir())
    return _from_tree(os.fspath(before), has_revision), _from_tree(os.fspath(after), has_revision)


def _from_tree(name: str, beside_revision: bool) -> Version:
    if not os.path.isdir(name):
        return _from_revision(name)
    folder = Path(name).resolve()
    if beside_revision and _git("rev-parse", "--show-toplevel") is not None:
        now = _work_tree()
        if folder in (now.root, Path.cwd().resolve()):
            return now
    return Version(folder)


def _from_files(before: Path, after: Path) -> tuple[Version, Version]:
    """Both paths hold the same version in each run, so the command may name either."""
    here = Path.cwd().resolve()
    inside = [file for file in (before.resolve(), after.resolve()) if file.is_relative_to(here)]
    root = here if inside else before.resolve().parent
    paths = tuple(dict.fromkeys(_within(root, file) for file in inside or [before]))
    try:
        old, new = before.read_bytes(), after.read_bytes()
    except OSError as error:
        raise VerifierError(f"cannot read {error.filename}: {error.strerror}") from error
    return Version(root, dict.fromkeys(paths, old), twins=paths), Version(root, dict.fromkeys(paths, new), twins=paths)


def _from_revision(revision: str) -> Version:
    """The work tree with its tracked files as they were, so that ignored data is still there."""
    found = None if revision.startswith("-") else _git("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
    if found is None:
        raise VerifierError(f"{revision} is neither a folder, a file nor a git revision")
    commit, now = found.decode().strip(), _work_tree()
    listing = _git("diff", "--name-only", "--no-renames", "--ignore-submodules", "-z", commit, "--", cwd=now.root)
    if listing is None:
        raise VerifierError(f"git cannot compare the work tree with {revision}")
    paths = [os.fsdecode(path) for path in listing.split(b"\0") if path]
    replaced = {path: _git("cat-file", "--filters", f"{commit}:{path}", cwd=now.root) for path in paths}
    return Version(now.root, replaced, now.cwd)


def _work_tree() -> Version:
    root = Path(os.fsdecode(_git("rev-parse", "--show-toplevel") or b".").strip()).resolve()
    return Version(root, cwd=_within(root, Path.cwd()))


def _within(root: Path, path: Path) -> str:
    if not path.resolve().is_relative_to(root):
        raise VerifierError(f"{path} is outside {root}")
    return path.resolve().relative_to(root).as_posix()


def _git(*arguments: str, cwd: Path | None = None) -> bytes | None:
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=cwd, capture_output=True, check=False)
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None
