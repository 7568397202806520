import io
import json
import sys
from dataclasses import dataclass

import pytest

from gradmend.__main__ import run


@dataclass
class Done:
    status: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()


class Folder:
    """A project in the working folder, and the command line, called in this process."""

    def __init__(self, path, capture, monkeypatch):
        self.path = path
        self._capture = capture
        self._monkeypatch = monkeypatch

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, name):
        return (self.path / name).read_bytes().decode()

    def run(self, *arguments, stdin=b""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = run(list(arguments))
        captured = self._capture.readouterr()
        return Done(status, captured.out, captured.err.decode())

    def findings(self, *arguments):
        return json.loads(self.run("check", "--format", "json", *arguments).out)["findings"]

    def found(self, *arguments):
        """The path and code of each finding."""
        return [f"{finding['path']} {finding['code']}" for finding in self.findings(*arguments)]


@pytest.fixture
def folder(tmp_path, capsysbinary, monkeypatch):
    path = tmp_path.resolve() / "project"
    path.mkdir()
    monkeypatch.chdir(path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("FORCE_COLOR", "NO_COLOR", "GRADMEND_DEBUG"):
        monkeypatch.delenv(name, raising=False)
    return Folder(path, capsysbinary, monkeypatch)
