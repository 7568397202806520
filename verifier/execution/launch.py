"""Starts a run: as a fork of an interpreter that has imported torch already, where the command allows, or afresh."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from verifier.execution.command import forkable
from verifier.execution.processes import ProcessTree
from verifier.probe.config import VARIABLE

PROBE = Path(__file__).resolve().parents[1] / "probe"
_SERVE = (
    "import sys; from _gradmend_probe.forkserver import serve; serve(sys.argv[1:])"  # `sitecustomize` made the package
)


@dataclass(frozen=True)
class Job:
    words: list[str]
    cwd: Path
    environment: dict[str, str]
    records: Path
    output: Path
    timeout: float


class Launcher:
    def __init__(self, preloads: list[str] | None) -> None:
        """`preloads` are the modules to import before forking; None never forks."""
        self._preloads = preloads if sys.platform == "linux" else None
        self._server: subprocess.Popen[bytes] | None = None

    def run(self, job: Job) -> int | None:
        """The exit status, or None if the time ran out. Raises OSError if the command cannot be started."""
        plain = forkable(job.words, job.cwd) if self._preloads else None
        if plain is not None and (self._server or self._start_server(plain[0], job)):
            return self._run_forked(job, plain[1])
        return _run_fresh(job)

    def close(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            with contextlib.suppress(OSError):
                os.killpg(server.pid, signal.SIGKILL)
            server.communicate()

    def _start_server(self, interpreter: str, job: Job) -> bool:
        self._server = subprocess.Popen(
            [interpreter, "-c", _SERVE, *(self._preloads or ())],
            cwd=job.cwd,  # which may choose the interpreter, as it does under pyenv
            env={name: value for name, value in job.environment.items() if name != VARIABLE},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        if self._reply(max(job.timeout, 60)) != "ready":  # a fresh run will show what is wrong
            self.close()
            self._preloads = None
        return self._server is not None

    def _run_forked(self, job: Job, arguments: list[str]) -> int | None:
        assert self._server is not None and self._server.stdin is not None
        request = {
            "command": job.words,
            "arguments": arguments,
            "cwd": str(job.cwd),
            "environment": job.environment,
            "output": str(job.output),
        }
        with contextlib.suppress(BrokenPipeError):
            self._server.stdin.write(json.dumps(request).encode() + b"\n")
        child = self._reply(60)
        if not child:
            self.close()
            return _run_fresh(job)
        ended = False

        def poll(seconds: float) -> int | None:
            nonlocal ended
            reply = self._reply(seconds)
            ended = bool(reply)
            return None if reply is None else int(reply or -signal.SIGKILL)

        status = ProcessTree(int(child), job.records).wait(poll, job.timeout)
        if not ended and not self._reply(10):
            self.close()
        return status

    def _reply(self, seconds: float) -> str | None:
        """None if there is none yet, and empty if the server has gone."""
        assert self._server is not None and self._server.stdout is not None
        if not select.select([self._server.stdout], [], [], seconds)[0]:
            return None
        return self._server.stdout.readline().decode(errors="replace").strip()


def _run_fresh(job: Job) -> int | None:
    with job.output.open("ab") as output:
        process = subprocess.Popen(
            job.words,
            cwd=job.cwd,
            env=job.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def poll(seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(seconds)
        return None

    try:
        return ProcessTree(process.pid, job.records).wait(poll, job.timeout)
    finally:
        process.kill()
        process.wait()
