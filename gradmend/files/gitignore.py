"""Which files git ignores. In a repository only git knows: it never ignores a file that it tracks."""

from __future__ import annotations

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")  # a hook is given these


class _Line(NamedTuple):
    """Of an ignore file."""

    prefix: str  # its folder
    pattern: re.Pattern[str]
    only_folders: bool
    ignores: bool


@dataclass(frozen=True)
class Ignores:
    """What is in force in one folder."""

    lines: tuple[_Line, ...] = ()  # the last one that matches decides
    listed: frozenset[str] | None = None  # the paths that git says it ignores, if it could be asked

    @classmethod
    def above(cls, folder: str, root: str) -> Ignores:
        """What the project says above `folder`. If that ignores the folder, it was named on purpose: nothing."""
        parents = [] if _is_repository(folder) else [str(parent) for parent in PurePath(folder).parents]
        top = next(filter(_is_repository, parents), root)
        ignores, inwards = cls(), [parent for parent in reversed(parents) if PurePath(parent).is_relative_to(top)]
        for parent, child in zip(inwards, [*inwards[1:], folder], strict=False):
            ignores = ignores.entering(parent, within=folder)
            if ignores.match(child, is_folder=True):
                return cls()
        return ignores

    def entering(self, folder: str, within: str | None = None) -> Ignores:
        """`within` is the only part of the folder that will be asked about."""
        lines, listed, files = self.lines, self.listed, [".gitignore"]
        if _is_repository(folder):
            configuration = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
            lines, listed = (), _ask_git(folder, within or folder)
            files = [os.path.join(configuration, "git", "ignore"), ".git/info/exclude", *files]
        files = [*(files if listed is None else ()), ".ignore"]
        return Ignores((*lines, *(line for file in files for line in _read(folder, file))), listed)

    def match(self, path: str, *, is_folder: bool = False) -> bool:
        """Of an entry whose folder is not ignored."""
        for prefix, pattern, only_folders, ignores in reversed(self.lines):
            if (is_folder or not only_folders) and pattern.fullmatch(path[len(prefix) :].replace(os.sep, "/")):
                return ignores
        return path in (self.listed or ())


def _is_repository(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, ".git"))


def _ask_git(repository: str, folder: str) -> frozenset[str] | None:
    import subprocess

    # A repository's settings could name a program to run as its monitor.
    command = ["git", "-c", "core.fsmonitor=", "--literal-pathspecs", "ls-files", "-z", "--others", "--ignored"]
    command += ["--exclude-standard", "--directory", "--", os.path.relpath(folder, repository)]
    environment = {name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY}
    environment["GIT_CEILING_DIRECTORIES"] = os.path.dirname(repository)
    try:
        done = subprocess.run(
            command, cwd=repository, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    names = filter(None, os.fsdecode(done.stdout).split("\0"))
    return frozenset(os.path.normpath(os.path.join(repository, name)) for name in names)


def _read(folder: str, file: str) -> list[_Line]:
    try:
        with open(os.path.join(folder, file), encoding="utf-8-sig", errors="surrogateescape") as stream:
            texts = [text.rstrip("\n") for text in stream if text.strip() and not text.startswith(("#", "./"))]
    except OSError:
        return []
    return [line for text in texts if (line := _line(folder, text))]


def _line(folder: str, text: str) -> _Line | None:
    """Git matches an entry's own path, where pathspec would also match what is below it."""
    from pathspec import GitIgnoreSpec  # slow to import, and often not needed

    text = text if text.endswith("\\ ") else text.rstrip(" ")
    body = re.sub(r"(^!?|/)\*\*$", r"\1**/*", text.removesuffix("/"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of `[[`
            [parsed] = GitIgnoreSpec.from_lines([re.sub(r"(^!?|/)\*$", r"\1?*", body)]).patterns
    except (ValueError, re.error):  # git passes over a line that it cannot read
        return None
    pattern = getattr(parsed, "regex", None)
    return pattern and _Line(os.path.join(folder, ""), pattern, text.endswith("/"), bool(parsed.include))
