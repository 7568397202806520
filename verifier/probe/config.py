"""What the verifier tells the probe about one run."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

VARIABLE = "GRADMEND_PROBE"  # names the file that holds the Config
STOP_MARKER = "stopped"  # made in the output folder once the last step has been taken
NOT_STARTED = "not-started"  # made there, with the reason, if the command could not be executed
NOT_ISOLATED = "not-isolated"  # and this, if the kernel refused the overlay
OLDEST_TORCH = (2, 5)  # in 2.3 a function mode does not see plain subscripts
NEWEST_TORCH = (2, 16)


class Variation(NamedTuple):
    """How a run departs from the program as written, so that a difference between two others can be explained."""

    keyed_draws: bool = False  # a random draw depends on what is drawn, not on the draws before it
    unshared_lines: tuple[str, ...] = ()  # the lines that only one version has, which cannot key a draw
    splits: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = ()  # a fused shape, and the rows of its parts
    repeats: bool = False  # the clock is skewed, and the gradients are kept for other runs
    follows: str = ""  # the output folder of such a run, whose gradients replace this one's once they are recorded
    twins: tuple[tuple[int, int], ...] = ()  # the number of a tensor here, and in that run
    jitter: bool = False  # each weight starts one rounding step off
    unobserved: bool = False  # only its steps are counted, to see whether a crash is the program's own


class Config(NamedTuple):
    root: str  # where the program finds the project
    area: str  # the shadow with the folders above it; empty under an overlay
    originals: list[str]  # the real trees of all versions, the innermost first
    mirrors: dict[str, str]  # real folders outside the project, each with its twin in the shadow
    notebooks: list[str]  # within the project, those that the command names first
    output: str
    steps: int
    seed: int
    cpu: bool
    reference: bool
    plan: dict[str, str]  # leniencies that an earlier reference run asked for, by the keys that it gave
    watches: dict[str, list[list[int]]]  # by file: id, line, column, end line, end column, whether columns matter
    variation: Variation

    @staticmethod
    def from_environment() -> Config | None:
        path = os.environ.get(VARIABLE)
        if not path or not os.path.exists(path):
            return None
        with open(path, encoding="utf-8") as file:
            fields = json.load(file)
        return Config(**{**fields, "variation": Variation(*fields["variation"])})

    @property
    def is_stopped(self) -> bool:
        return os.path.exists(os.path.join(self.output, STOP_MARKER))


def is_under(path: str, folder: str) -> bool:
    return bool(folder) and (path == folder or path.startswith(folder.rstrip(os.sep) + os.sep))


def is_installed(relative_path: str) -> bool:
    """A virtual environment inside the project is no part of it."""
    return "site-packages" in relative_path or "dist-packages" in relative_path
