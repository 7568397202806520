"""Waits for a run, and ends every process that it started."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from verifier.probe.config import STOP_MARKER, VARIABLE

GRACE = 2.0  # seconds that the rest of a command gets to end by itself, once its training has been stopped
LOOK_EVERY = 0.25  # seconds between looks at the process tree


class ProcessTree:
    """torchrun and daemons leave the process group, so descendants are also noted as they appear."""

    def __init__(self, leader: int, records: Path) -> None:
        self._leader = leader
        self._records = records
        self._known: set[psutil.Process] = set()
        with contextlib.suppress(psutil.Error):
            self._known.add(psutil.Process(leader))

    def wait(self, poll: Callable[[float], int | None], timeout: float) -> int | None:
        """The leader's exit status, or None if the time ran out. Nothing is left running, whatever happens."""
        deadline = time.monotonic() + timeout
        stopped_at = None
        try:
            while (left := deadline - time.monotonic()) > 0:
                status = poll(min(left, LOOK_EVERY))
                if status is not None:
                    return status
                self._look()
                if (self._records / STOP_MARKER).exists():
                    stopped_at = stopped_at or time.monotonic()
                    if time.monotonic() - stopped_at > GRACE and not any(map(_is_alive, self._probed("rank"))):
                        return 0
            return None
        finally:
            self.kill()

    def kill(self) -> None:
        self._known.update(self._probed("start"))
        self._look()
        if hasattr(os, "killpg"):
            with contextlib.suppress(OSError):
                os.killpg(self._leader, signal.SIGKILL)
        for process in self._known:
            with contextlib.suppress(psutil.Error):
                process.kill()
        deadline = time.monotonic() + GRACE
        while any(map(_is_alive, self._known)) and time.monotonic() < deadline:
            time.sleep(0.005)

    def kill_daemons(self) -> None:
        """One that left the tree between two looks still has the run's environment."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.path.dirname(process.environ().get(VARIABLE, "")) == str(self._records):
                    process.kill()

    def _look(self) -> None:
        for process in [process for process in self._known if _is_alive(process)]:
            with contextlib.suppress(psutil.Error):
                self._known.update(process.children(recursive=True))

    def _probed(self, event: str) -> list[psutil.Process]:
        """The Python processes that logged this event. One that is younger than its record only has the same id."""
        found = []
        for file in self._records.glob("*.events"):
            with contextlib.suppress(OSError, ValueError, psutil.Error), file.open("rb") as lines:
                start = json.loads(lines.readline())
                process = psutil.Process(start["pid"])
                logged = event == "start" or any(line.startswith(b'{"event": "%s"' % event.encode()) for line in lines)
                if logged and process.create_time() <= start["time"] + 1:
                    found.append(process)
        return found


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
