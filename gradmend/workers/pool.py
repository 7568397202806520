"""Surveys files in several processes.

`concurrent.futures` fails every pending task when a worker dies. Here a death costs the one file in hand.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any

from codemods.checking import Failure, Result, survey_file
from codemods.observations import Observation
from codemods.source.text import Source
from codemods.survey import Options
from gradmend.files.reading import Disk, project_on_disk
from gradmend.workers.gc_tuning import Collector, tune_interpreter

START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # a forked worker has nothing to import


@dataclass(frozen=True)
class Job:
    """All that a worker needs to see the project as its parent does."""

    root: str
    disk: Disk
    overlays: tuple[Source, ...]
    options: Options
    observations: tuple[Observation, ...]


def survey_in_pool(job: Job, paths: Sequence[str], processes: int) -> Iterator[tuple[str, Result]]:
    # Neighbouring files import the same modules, so each worker gets a run of them and parses those modules once.
    size = -(-len(paths) // processes)
    queues = [deque(paths[start : start + size]) for start in range(0, len(paths), size)]
    workers: list[_Worker] = []
    try:
        for queue in queues:
            workers.append(_Worker(job, queue))
        while busy := {worker.connection: worker for worker in workers if worker.ensure_busy(queues)}:
            for connection in wait(busy):
                yield busy[connection].collect()
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self, job: Job, queue: deque[str]) -> None:
        self._job = job
        self._queue = queue
        self._path: str | None = None
        self._start()

    def ensure_busy(self, queues: list[deque[str]]) -> bool:
        if self._path is None and (longest := max(queues, key=len)):
            self._path = self._queue.popleft() if self._queue else longest.pop()
            try:
                self.connection.send(self._path)
            except OSError:  # it died while idle
                self._restart()
                self.connection.send(self._path)
        return self._path is not None

    def collect(self) -> tuple[str, Result]:
        path, self._path = self._path, None
        assert path is not None
        try:
            result, checksums = self.connection.recv()
        except (EOFError, OSError):
            code = self._restart() or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return path, Failure(f"the process that was reading it died ({cause})")
        self._job.disk.saw(checksums)
        return path, result

    def stop(self) -> None:
        self._process.kill()  # it holds nothing that needs saving
        self._process.join()
        self.connection.close()

    def _start(self) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._job, theirs, os.getpid()), daemon=True)
        self._process.start()
        theirs.close()

    def _restart(self) -> int | None:
        self._process.join(1)
        code: int | None = self._process.exitcode
        self.stop()
        self._start()
        return code


def _serve(job: Job, connection: Connection, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    tune_interpreter()
    project = project_on_disk(job.root, job.disk.source, tuple)
    for source in job.overlays:
        project.overlay(source)
    collector = Collector(project)
    try:
        while os.getppid() == parent:  # a forked worker holds both ends of its pipe, and would not see it close
            if connection.poll(1):
                known = len(job.disk.checksums)
                collector.prepare(path := connection.recv())
                result = survey_file(project, path, job.options, job.observations)
                connection.send((result, dict(islice(job.disk.checksums.items(), known, None))))
    except (EOFError, BrokenPipeError):
        pass
