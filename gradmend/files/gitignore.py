"""Which files git would ignore, worked out without running git."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import PurePath

from gradmend.errors import UsageError
from gradmend.patterns import Patterns


@dataclass(frozen=True)
class Ignores:
    """The ignore files in force in one folder, the innermost last."""

    layers: tuple[Patterns, ...] = ()

    @classmethod
    def above(cls, folder: str) -> Ignores:
        """What the repository says above `folder`. If that ignores the folder, it was named on purpose: nothing."""
        parents = [str(parent) for parent in PurePath(folder).parents]
        top = next((depth for depth, parent in enumerate(parents) if _is_repository(parent)), None)
        ignores = cls()
        for parent in reversed(parents[: 0 if top is None else top + 1]):
            ignores = ignores.entering(parent)
        return cls() if ignores.match(folder, is_folder=True) else ignores

    def entering(self, folder: str) -> Ignores:
        layers, files = self.layers, [".gitignore", ".ignore"]
        if _is_repository(folder):
            configuration = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
            layers, files = (), [os.path.join(configuration, "git", "ignore"), ".git/info/exclude", *files]
        lines = [line for file in files for line in _lines(os.path.join(folder, file))]
        return Ignores((*layers, _patterns(folder, lines)) if lines else layers)

    def match(self, path: str, *, is_folder: bool = False) -> bool:
        verdicts = (layer.match(path, is_folder=is_folder) for layer in reversed(self.layers))
        return next((verdict for verdict in verdicts if verdict is not None), False)


def _is_repository(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, ".git"))


def _lines(file: str) -> list[str]:
    try:
        with open(file, encoding="utf-8-sig", errors="surrogateescape") as stream:
            return [line.rstrip("\n") for line in stream if line.strip() and not line.startswith(("#", "./"))]
    except OSError:
        return []


def _patterns(folder: str, lines: list[str]) -> Patterns:
    try:
        return Patterns(folder, lines)
    except UsageError:  # git passes over a line that it cannot read
        return Patterns(folder, [line for line in lines if _is_valid(line)])


def _is_valid(line: str) -> bool:
    try:
        Patterns("", [line])
    except UsageError:
        return False
    return True
