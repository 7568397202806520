"""The change from one version to another, in the terms that runs need."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from verifier.diffs.changed_code import Piece, changed_pieces, code_of, corresponding_lines, matching_blocks
from verifier.observations import Place
from verifier.versions import Version

SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")


class Change:
    def __init__(self, before: Version, after: Version, paths: Iterable[str]) -> None:
        """`paths` are the files of both folders, which matter only if the folders are two."""
        self.before = before
        self.after = after
        changeable = {*before.replaced, *after.replaced, *(paths if before.root != after.root else ())}
        code = sorted(path for path in changeable if path.endswith((".py", ".ipynb")))
        texts = {path: (code_of(before, path), code_of(after, path)) for path in code}
        self._texts = {path: (old, new) for path, (old, new) in texts.items() if old != new}
        self._settings = sorted(p for p in changeable if p.endswith(SETTINGS) and before.read(p) != after.read(p))

    @cached_property
    def pieces(self) -> list[tuple[str, Piece]]:
        return [(path, piece) for path, (old, new) in self._texts.items() if new for piece in changed_pieces(old, new)]

    @cached_property
    def watches(self) -> dict[str, list[tuple[int, ...]]]:
        """A file of settings has no pieces, and is watched for being read."""
        watches: dict[str, list[tuple[int, ...]]] = {path: [] for path in self._settings}
        for number, (path, piece) in enumerate(self.pieces):
            watch = (number, piece.line, piece.column, piece.end_line, piece.end_column, piece.exact)
            watches.setdefault(path, []).append(watch)
        return watches

    @cached_property
    def unshared_lines(self) -> tuple[str, ...]:
        old, new = (
            {line.strip() for texts in self._texts.values() for line in texts[side].splitlines()} for side in (0, 1)
        )
        return tuple(sorted(line.decode(errors="replace") for line in old ^ new))

    def block_of(self, line: tuple[str, int], is_before: bool) -> object:
        """Equal for two lines that stand for each other. It ends in whether they are the same line."""
        return self._blocks.get((*line, is_before), (*line, True))

    def stands_for(self, old: Place, new: Place) -> bool:
        texts = self._texts.get(old.path)
        ranges = corresponding_lines(*texts, old.line, old.line) if texts else [(old.line, old.line)]
        return old.path == new.path and any(first <= new.line <= last for first, last in ranges)

    @cached_property
    def _blocks(self) -> dict[tuple[str, int, bool], object]:
        blocks: dict[tuple[str, int, bool], object] = {}
        for path, texts in self._texts.items():
            for old, new, is_equal in matching_blocks(*texts):
                block = (path, old, new, is_equal)
                blocks |= {(path, line, True): block for line in old} | {(path, line, False): block for line in new}
        return blocks
