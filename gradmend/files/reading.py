"""Reads files into sources, and turns fixed sources back into bytes."""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from codemods.project import Project
from codemods.source.encoding import Encoding, UnreadableError, decode
from codemods.source.limits import MAX_CODE_BYTES, MAX_NOTEBOOK_BYTES
from codemods.source.text import Source

CHANGED_MEANWHILE = "it changed on disk while gradmend was working"


class WriteError(Exception):
    """The file was left as it was. The message says why."""


@dataclass(frozen=True)
class File:
    data: bytes
    encoding: Encoding
    text: str  # of a notebook, its JSON
    source: Source

    @classmethod
    def of(cls, path: str, data: bytes) -> File:
        _check_size(len(data), _size_limit(path))
        text, encoding = decode(data)
        if not _is_notebook(path):
            return cls(data, encoding, text, Source(path, text))
        from codemods.source.notebook import read_notebook

        source = read_notebook(path, text)
        _check_size(len(source.text), MAX_CODE_BYTES)
        return cls(data, encoding, text, source)

    def text_with(self, fixed: Source) -> str:
        if not fixed.is_notebook:
            return fixed.text
        from codemods.source.notebook import write_notebook

        return write_notebook(self.text, fixed)

    def change_to(self, fixed: Source) -> Change:
        try:
            if self.encoding.encode(self.text) != self.data:
                raise WriteError(f"saving it as {self.encoding.name} would alter bytes outside the fix")
            return Change(self, fixed, self.encoding.encode(self.text_with(fixed)))
        except UnicodeError:
            raise WriteError(f"the fixed text cannot be saved as {self.encoding.name}") from None


@dataclass(frozen=True)
class Change:
    """A file as it was read, and as it should be."""

    old: File
    source: Source
    data: bytes

    @property
    def path(self) -> str:
        return self.source.path


@dataclass
class Disk:
    """The files as this run first saw them: one that has changed since is refused, as its findings no longer fit."""

    supplied: dict[str, bytes] = field(default_factory=dict)  # standard input, under the name that it was given
    checksums: dict[str, int] = field(default_factory=dict)

    def file(self, path: str) -> File:
        data = self.supplied[path] if path in self.supplied else read_bytes(path)
        if self.checksums.setdefault(path, checksum := zlib.crc32(data)) != checksum:
            raise UnreadableError(CHANGED_MEANWHILE)
        return File.of(path, data)

    def source(self, path: str) -> Source:
        return self.file(path).source

    def saw(self, checksums: dict[str, int]) -> None:
        """Takes note of what another process read. Where the two differ, no content will do any more."""
        for path, checksum in checksums.items():
            if self.checksums.setdefault(path, checksum) != checksum:
                self.checksums[path] = -1


def read_bytes(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableError("it is not a regular file")
        _check_size(status.st_size, _size_limit(path))
        with open(path, "rb") as stream:
            return stream.read()
    except OSError as error:
        raise UnreadableError(str(error.strerror).lower()) from None


def project_on_disk(root: str, read: Callable[[str], Source], list_files: Callable[[], Iterable[str]]) -> Project:
    return Project(root, read, list_folder, list_files, os.path.realpath)


def list_folder(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def _size_limit(path: str) -> int:
    return MAX_NOTEBOOK_BYTES if _is_notebook(path) else MAX_CODE_BYTES


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise UnreadableError(f"at {size / 1e6:.1f} MB it is over the limit of {limit / 1e6:g} MB")
