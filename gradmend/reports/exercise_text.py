"""What `--exercise` adds to a report: how many units were driven, and why each of the others was not."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gradmend.terminal.output import Line, counted
from gradmend.terminal.places import shown_path
from verifier.exercising.exerciser import Exercised


def exercised_text(entries: Sequence[Exercised], root: Path) -> Iterator[Line]:
    idle = [entry for entry in entries if not entry.ran]
    if idle:
        yield [("Not driven:", "bold")]
    for entry in idle:
        yield [f"  {_path(entry, root)}:{entry.unit.line}: {entry.unit.name}: {entry.reason}"]
    yield [f"Exercised {len(entries) - len(idle):,} of {counted(len(entries), 'unit')} on made-up inputs."]


def call_lines(title: str, calls: Iterable[str]) -> Iterator[Line]:
    if distinct := list(dict.fromkeys(calls)):
        yield [(f"{title}:", "bold")]
        yield from ([f"  {call}"] for call in distinct)


def saved_lines(files: Sequence[Path]) -> Iterator[Line]:
    if files:
        yield [f"Saved {counted(len(files), 'test')} in {shown_path(str(files[0].parent))}."]


def exercised_json(entries: Sequence[Exercised], root: Path) -> list[dict[str, object]]:
    return [
        {"name": e.unit.name, "path": _path(e, root), "line": e.unit.line, "ran": e.ran, "reason": e.reason}
        for e in entries
    ]


def _path(entry: Exercised, root: Path) -> str:
    return shown_path(os.path.join(root, entry.unit.path)).replace(os.sep, "/")
