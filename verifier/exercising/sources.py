"""The code of one version, parsed only where a word that is looked for occurs."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property

from verifier.diffs.async_keyword import respell
from verifier.diffs.changed_code import code_of
from verifier.versions import Version


class Sources:
    def __init__(self, version: Version, files: Iterable[str]) -> None:
        """`files` are those of the version's folder."""
        self.version = version
        self.files = sorted(path for path in {*files, *version.replaced} if version.replaced.get(path, b"") is not None)
        self._trees: dict[str, ast.Module | None] = {}

    @cached_property
    def texts(self) -> dict[str, bytes]:
        return {path: code_of(self.version, path) for path in self.files if path.endswith(".py")}

    def tree(self, path: str) -> ast.Module | None:
        """None if it is no Python 3."""
        if path not in self._trees:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self._trees[path] = ast.parse(respell(code_of(self.version, path)))
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                self._trees[path] = None
        return self._trees[path]

    def mentioning(self, word: str, near: str = "") -> Iterator[ast.Module]:
        """The file `near` comes first."""
        needle = word.encode()
        paths = [path for path, text in self.texts.items() if needle in text and path != near]
        return filter(None, map(self.tree, [near, *paths] if near else paths))
