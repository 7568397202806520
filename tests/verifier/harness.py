"""Runs programs given as text, all from one interpreter that has imported torch."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from verifier import Assumption, Inspection, Report, Session, Version

COMMAND = [os.environ.get("GRADMEND_TEST_PYTHON", sys.executable), "main.py"]  # to try another Python and torch
PRELUDE = """\
import torch, numpy as np, torch.nn.functional as F
from torch import nn, optim
from torch.autograd import Variable, grad
"""


def program(text: str) -> str:
    return PRELUDE + dedent(text).lstrip("\n")


def edited(text: str, *pairs: str) -> str:
    """The text with each old piece replaced by the new one that follows it."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


def line_of(text: str, piece: str) -> int:
    return text[: text.index(piece)].count("\n") + 1


def write_tree(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@dataclass
class Lab:
    session: Session
    root: Path

    def version(self, text: str) -> Version:
        return Version(self.root, {"main.py": text.encode()})

    def verify(self, before: str, after: str, assume: Sequence[str] = (), *, explore: bool = True) -> Report:
        assumptions = [Assumption.parse(reading) for reading in assume]
        return self.session.verify(self.version(before), self.version(after), assumptions, explore=explore)

    def inspect(self, text: str) -> Inspection:
        return self.session.inspect(self.version(text))


TRAINING = program("""
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        x = torch.randn(5, 3)
        loss = (model(x) - x[:, :1]).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
""")
CRASHING = edited(TRAINING, "    loss = (model(x) -", "    y = model(x).exp()\n    y += 1\n    loss = (y -")
MENDED = edited(CRASHING, "y += 1", "y = y + 1")
