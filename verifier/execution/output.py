"""Keeps the end of what a run prints, however much that is."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Self

KEPT_BYTES = 32_000


class Tail:
    """A pipe, read for as long as the `with` block lasts. With a path it is a named one, which a server can open."""

    def __init__(self, path: Path | None = None) -> None:
        if path is None:
            self._reading, self.writing = os.pipe()
        else:
            os.mkfifo(path, 0o600)
            self._reading = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            self.writing = os.open(path, os.O_WRONLY)
            os.set_blocking(self._reading, True)
        self.kept = b""
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.writing)
        self._reader.join(5)  # a process that got away may still hold the pipe

    def _read(self) -> None:
        while chunk := os.read(self._reading, 2**16):
            self.kept = (self.kept + chunk)[-KEPT_BYTES:]
        os.close(self._reading)
