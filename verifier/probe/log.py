"""One process's record: events as lines of JSON, and the numbers that they refer to in a file beside them."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from typing import Any


class Log:
    """Unbuffered, so that a process which is killed has lost nothing."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._open()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._open)

    def _open(self) -> None:
        stem = os.path.join(self.folder, f"{time.time_ns()}-{os.getpid()}")
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
        self._events = os.open(stem + ".events", flags, 0o600)
        self._numbers = os.open(stem + ".numbers", flags, 0o600)
        self._offset = 0
        self._lock = threading.Lock()
        self.write("start", pid=os.getpid(), time=time.time())

    def write(self, event: str, **fields: Any) -> None:
        _write_all(self._events, json.dumps({"event": event, **fields}).encode() + b"\n")

    def store(self, data: bytes) -> int:
        """Returns the offset at which `data` now lies."""
        with self._lock:
            offset = self._offset
            _write_all(self._numbers, data)
            self._offset += len(data)
        return offset


def _write_all(descriptor: int, data: bytes) -> None:
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError as error:  # the program might catch it, and a record with a hole would prove too much
        print(f"gradmend cannot record this run: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(1)
