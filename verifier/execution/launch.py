"""Starts a run. On Linux a server forks it, and has imported torch already where the command allows."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verifier.errors import VerifierError
from verifier.execution.command import forkable
from verifier.execution.output import Tail
from verifier.execution.processes import ProcessTree
from verifier.probe.config import NOT_STARTED, VARIABLE

BOOT = Path(__file__).resolve().parents[1] / "probe" / "boot"
HAS_SERVER = sys.platform == "linux"
# `sitecustomize` has made the package.
_SERVE = "import sys; from _gradmend_probe.forkserver import serve; serve(sys.argv[1:])"


@dataclass(frozen=True)
class Job:
    words: list[str]
    cwd: Path
    environment: dict[str, str]
    records: Path
    timeout: float
    mounts: dict[str, Any] | None = None
    lane: int = 0  # jobs in different lanes may run at the same time
    unit_code: bytes = b""  # of the file that it exercises, which the server parses once for all such jobs


class Launcher:
    def __init__(self, preloads: list[str] | None, trees: Sequence[Path], lanes: int = 1) -> None:
        """`preloads` are the modules to import before forking. No server imports from the `trees` of the versions."""
        self._preloads = preloads
        self._trees = trees
        self._lanes = lanes
        self._servers: dict[object, _Server | None] = {}
        self._starting = threading.Lock()
        self._is_closed = False

    def run(self, job: Job) -> tuple[int | None, bytes]:
        """The exit status, or None if the time ran out, and the end of the output."""
        with Tail(job.records / "output" if HAS_SERVER else None) as tail:
            status = self._run_served(job) if HAS_SERVER else _run_fresh(job, tail.writing)
        return status, tail.kept

    def close(self) -> None:
        self._is_closed = True
        for server in filter(None, list(self._servers.values())):
            server.close()
        self._servers.clear()

    def _run_served(self, job: Job) -> int | None:
        plain = forkable(job.words, job.environment.get("PATH")) if self._preloads else None
        if plain and (server := self._server(plain[0], self._preloads or [], self._outside_trees(job), job.cwd)):
            return server.run(job, plain[1])
        server = self._server(sys.executable, [], {**os.environ, "PYTHONPATH": str(BOOT)}, BOOT)
        if server is None:
            raise VerifierError(f"{sys.executable} cannot start gradmend's launcher")
        return server.run(job, None)

    def _outside_trees(self, job: Job) -> dict[str, str]:
        search = map(Path, job.environment["PYTHONPATH"].split(os.pathsep)[1:])
        kept = [path for path in search if path.is_absolute() and not any(map(path.is_relative_to, self._trees))]
        environment = {name: value for name, value in job.environment.items() if name not in (VARIABLE, "PWD")}
        return {**environment, "PYTHONPATH": os.pathsep.join(map(str, (BOOT, *kept)))}

    def _server(self, interpreter: str, preloads: list[str], environment: dict[str, str], cwd: Path) -> _Server | None:
        """None if it does not start. A fresh run will then show what is wrong."""
        key = (interpreter, *preloads, *sorted(environment.items()))
        with self._starting:
            if self._is_closed:
                raise VerifierError("the session has ended")
            if key not in self._servers or ((old := self._servers[key]) and not old.is_alive):
                # The folder may choose the interpreter, as it does under pyenv.
                self._servers[key] = server = _Server(interpreter, preloads, environment, cwd, self._lanes)
                if not all(server.reply(300, lane) == "ready" for lane in range(self._lanes)):
                    server.close()
                    self._servers[key] = None
            return self._servers[key]


class _Server:
    def __init__(self, python: str, preloads: list[str], environment: dict[str, str], cwd: Path, lanes: int) -> None:
        jobs, replies = [os.pipe() for _ in range(lanes)], [os.pipe() for _ in range(lanes)]
        theirs = [(job[0], reply[1]) for job, reply in zip(jobs, replies, strict=True)]
        self._jobs = [os.fdopen(writing, "wb") for _, writing in jobs]
        self._replies = [os.fdopen(reading, "rb", buffering=0) for reading, _ in replies]
        descriptors = [descriptor for pair in theirs for descriptor in pair]
        try:
            self._process = subprocess.Popen(
                [python, "-c", _SERVE, json.dumps(theirs), *preloads],
                cwd=cwd if cwd.is_dir() else None,
                env={name: value for name, value in environment.items() if name != VARIABLE},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, job: Job, arguments: list[str] | None) -> int | None:
        request = {
            "command": job.words,
            "arguments": arguments,
            "cwd": str(job.cwd),
            "environment": job.environment,
            "mounts": job.mounts,
            "unit_code": job.unit_code.decode("latin-1"),
            "records": str(job.records),
            "output": str(job.records / "output"),
        }
        with contextlib.suppress(BrokenPipeError, ValueError):  # another lane may have closed the server
            self._jobs[job.lane].write(json.dumps(request).encode() + b"\n")
            self._jobs[job.lane].flush()
        child = self.reply(60, job.lane)
        if not child:
            self.close()
            return -signal.SIGKILL
        ended = False

        def poll(seconds: float) -> int | None:
            nonlocal ended
            reply = self.reply(seconds, job.lane)
            ended = bool(reply)
            return None if reply is None else int(reply or -signal.SIGKILL)

        status = ProcessTree(int(child), job.records).wait(poll, job.timeout)
        if not ended and not self.reply(10, job.lane):
            self.close()
        return status

    def reply(self, seconds: float, lane: int) -> str | None:
        """None if there is none yet, and empty if the server has gone."""
        try:
            if not select.select([self._replies[lane]], [], [], seconds)[0]:
                return None
            return self._replies[lane].readline().decode(errors="replace").strip()
        except (OSError, ValueError):  # another thread has closed the server
            return ""

    def close(self) -> None:
        """At the end of its input it ends what is left of a run, and then itself."""
        for stream in self._jobs:
            with contextlib.suppress(BrokenPipeError):
                stream.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        self._process.wait()
        for replies in self._replies:
            replies.close()


def _run_fresh(job: Job, output: int) -> int | None:
    # cmd.exe reads its own command line, and knows nothing of the quoting that a list would get.
    words = f'{" ".join(job.words[:-1])} "{job.words[-1]}"' if job.words[:2] == ["cmd.exe", "/d"] else job.words
    try:
        process = subprocess.Popen(
            words,
            cwd=job.cwd,
            env=job.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        (job.records / NOT_STARTED).write_text(error.strerror or str(error), encoding="utf-8")
        return 127

    def poll(seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(seconds)
        return None

    tree = ProcessTree(process.pid, job.records)
    try:
        return tree.wait(poll, job.timeout)
    finally:
        tree.kill_daemons()
        process.kill()
        process.wait()
