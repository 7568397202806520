"""Records the small files that the project's code wrote, such as a table of metrics, as if it had printed them."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import sys
from typing import Any

from ..log import Log
from ..sites import Sites
from .printed import true_caller

MOST_FILES = 50
LARGEST_FILE = 2**18  # bytes


class WrittenFiles:
    def __init__(self, root: str, log: Log, sites: Sites) -> None:
        self._root = root
        self._log = log
        self._sites = sites
        self._places: dict[str, tuple[str, int]] = {}  # for each file, the line that opened it
        sys.addaudithook(self._audit)

    def record(self) -> None:
        streams = [value for value in gc.get_objects() if type(value) is io.TextIOWrapper] if self._places else []
        for stream in streams:  # a run that is stopped closes none
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        for path, place in self._places.items():
            with contextlib.suppress(OSError, ValueError):  # it is gone, or it is no text
                if os.path.isfile(path) and os.path.getsize(path) <= LARGEST_FILE:
                    self._log.write("written", place=place, text=_text_of(path).replace(self._root + os.sep, ""))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not arguments[2] & os.O_WRONLY or len(self._places) >= MOST_FILES:
            return
        caller = true_caller(sys._getframe().f_back)
        path = caller and self._sites.path_of(caller.f_code.co_filename)
        if caller and path and isinstance(arguments[0], (str, os.PathLike)):
            file = os.path.abspath(arguments[0])
            if os.path.dirname(file) == self._log.folder:  # a record of the probe's own
                return
            if arguments[2] & os.O_TRUNC or not os.path.exists(file) or file.startswith(self._root + os.sep):
                self._places.setdefault(file, (path, caller.f_lineno))  # a log elsewhere grows from run to run


def _text_of(path: str) -> str:
    if path.endswith(".npy") and "numpy" in sys.modules:
        return "\n".join(map(str, sys.modules["numpy"].load(path).ravel().tolist()))
    with open(path, encoding="utf-8") as file:
        return file.read()
