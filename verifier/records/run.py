"""One run of the command, with everything that its processes recorded."""

from __future__ import annotations

import os
import re
import signal
import textwrap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from verifier.observations import Place
from verifier.records.recording import Recording, read_recording
from verifier.report import Ending, Outcome

OUTPUT_CHARACTERS = 8000
OUTPUT_LINES = 20
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_PROBE_FRAME = re.compile(
    r'^  File "[^"]*[/\\]verifier[/\\]probe[/\\].*\n(?:    .*\n)*', re.MULTILINE
)  # in a traceback
_SIGNALS = {128 + number: -number for number in (signal.SIGABRT, signal.SIGSEGV, signal.SIGTERM, 9)}  # as shells say


@dataclass(frozen=True)
class Run:
    processes: list[Recording]
    status: int | None
    output: str
    folder: Path  # of its records
    not_started: str | None = None  # why the command could not be started

    @staticmethod
    def read(records: Path, output: bytes, status: int | None, root: Path) -> Run:
        processes = [read_recording(file) for file in sorted(records.glob("*.events"))]
        return Run(processes, status, _tail(output).replace(f"{root}{os.sep}", ""), records)

    @property
    def trainers(self) -> list[Recording]:
        """The processes that computed gradients, or else those that used torch, in the same order for every run."""
        found = [process for process in self.processes if process.passes]
        return sorted(found or (process for process in self.processes if process.has_ended), key=lambda p: p.rank)

    def events(self, name: str) -> list[dict[str, Any]]:
        return [event for process in self.processes for _, event in process.others if event["event"] == name]

    @cached_property
    def errors(self) -> list[dict[str, Any]]:
        """Those in the project's code come first, before that of a launcher which only passes them on."""
        return sorted(self.events("error"), key=lambda error: not error["stack"])

    @cached_property
    def outcome(self) -> Outcome:
        errors = self.errors
        ending = self._ending(bool(errors))
        error = errors[0] if errors and ending is Ending.RAISED else None
        return Outcome(
            ending,
            _SIGNALS.get(self.status or 0, self.status),
            _headline(error) if error else self.not_started,
            Place(*error["stack"][0]) if error and error["stack"] else None,
            max((process.steps for process in self.processes), default=0),
            max((process.passes for process in self.processes), default=0),
            self.output,
            bool(error) and any(error["autograd"] for error in errors),
        )

    def _ending(self, has_error: bool) -> Ending:
        if self.not_started:
            return Ending.NOT_STARTED
        if self.status is None:
            return Ending.TIMED_OUT
        if has_error and (self.status or self._a_trainer_raised()):  # a pipe or a later command may hide the status
            return Ending.RAISED
        if self.events("stopped"):
            return Ending.STOPPED
        if self.status < 0 or self.status in _SIGNALS:
            return Ending.KILLED
        return Ending.RAISED if self.status else Ending.FINISHED

    def _a_trainer_raised(self) -> bool:
        for process in self.processes:
            names = {event["event"] for _, event in process.others}
            if "error" in names and ("torch" in names or process.passes):
                return True
        return False


def _headline(error: dict[str, Any]) -> str:
    sentence = textwrap.shorten(re.split(r"\n|(?<=\.) ", error["message"].strip())[0], 200, placeholder="...")
    return f"{error['type']}: {sentence}" if sentence else str(error["type"])


def _tail(output: bytes) -> str:
    text = _COLOURS.sub("", _PROBE_FRAME.sub("", output.decode(errors="replace")))[-OUTPUT_CHARACTERS:]
    return "\n".join(
        line.rsplit("\r", 1)[-1] for line in text.rstrip().replace("\r\n", "\n").split("\n")[-OUTPUT_LINES:]
    )
