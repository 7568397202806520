"""What a run of the program saw, as the rules receive it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Place:
    """A position as the interpreter reports it: lines from 1, columns in UTF-8 bytes (none before Python 3.11)."""

    path: str
    line: int
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None


@dataclass(frozen=True)
class Observation:
    """A fault or a fact. Each role in `places` has a stack of the project's own frames, innermost first."""

    kind: str
    places: Mapping[str, tuple[Place, ...]]
    details: Mapping[str, str | int | bool | None] = field(default_factory=dict)
