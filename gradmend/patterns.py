"""Path patterns in the syntax of .gitignore."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gradmend.errors import UsageError


class Patterns:
    """Patterns that are relative to `folder`. Outside it, only those without a slash apply, to the last name."""

    def __init__(self, folder: str, lines: Sequence[str]) -> None:
        self._prefix = os.path.join(folder, "")
        self._spec = self._unanchored = None
        if lines:
            from pathspec import GitIgnoreSpec  # slow to import, and often not needed

            lines = [self._relative(line) for line in lines]
            try:
                self._spec = GitIgnoreSpec.from_lines(lines)
                self._unanchored = GitIgnoreSpec.from_lines(line for line in lines if "/" not in line.rstrip("/"))
            except ValueError as error:
                raise UsageError(str(error)) from None

    def match(self, path: str, *, is_folder: bool = False) -> bool | None:
        """True if the path or a folder above it is named, False if a `!` pattern takes it back, or else None."""
        inside = path.startswith(self._prefix)
        spec = self._spec if inside else self._unanchored
        if spec is None:
            return None
        relative = path[len(self._prefix) :] if inside else os.path.basename(path)
        return spec.check_file(relative + "/" * is_folder).include

    def _relative(self, line: str) -> str:
        """A shell completes `./old` and absolute paths, which .gitignore has no way to say."""
        if line.startswith("./"):
            return line[1:]
        return "/" + line[len(self._prefix) :] if len(self._prefix) > 1 and line.startswith(self._prefix) else line
