"""What the verifier tells the probe about one run."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

VARIABLE = "GRADMEND_PROBE"  # names the file that holds the Config
STOP_MARKER = "stopped"  # made in the output folder once the last step has been taken
OLDEST_TORCH = (2, 5)  # in 2.3 a function mode does not see plain subscripts
NEWEST_TORCH = (2, 13)


class Config(NamedTuple):
    root: str  # the project's shadow
    area: str  # the shadow with the folders above it; links in here are broken before a write
    originals: list[str]  # the real trees, which must be neither imported from nor written to
    output: str
    steps: int
    seed: int
    cpu: bool
    reference: bool
    plan: dict[str, str]  # leniencies that an earlier reference run asked for, by the keys that it gave
    watches: dict[str, list[list[int]]]  # by file: id, line, column, end line, end column, whether columns matter

    @staticmethod
    def from_environment() -> Config | None:
        path = os.environ.get(VARIABLE)
        if not path or not os.path.exists(path):
            return None
        with open(path, encoding="utf-8") as file:
            return Config(**json.load(file))


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_installed(relative_path: str) -> bool:
    """A virtual environment inside the project is no part of it."""
    return "site-packages" in relative_path or "dist-packages" in relative_path
