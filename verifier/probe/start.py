"""Sets the probe up in a new process. What needs torch waits until the program imports it."""

from __future__ import annotations

import os
import random
import re
import sys
import traceback
from types import TracebackType
from typing import Any

from .config import NEWEST_TORCH, OLDEST_TORCH, STOP_MARKER, Config
from .isolation.files import FileGuard
from .isolation.imports import Importer
from .log import Log
from .observe.lines import LineWatcher
from .sites import Sites


def start() -> None:
    config = Config.from_environment()
    if config is None:
        return
    if os.path.exists(os.path.join(config.output, STOP_MARKER)):
        os._exit(0)  # a later command of a shell script, whose training was cut short
    log, sites, guard = Log(config.output), Sites(config.root), FileGuard(config)
    seed = config.seed + _rank()
    random.seed(seed)
    guard.install()
    _report_errors(log, sites)
    importer = Importer(config, log)
    importer.install()
    importer.when_imported("numpy.random", lambda: _seed_numpy(seed))

    def attach() -> None:
        version = str(sys.modules["torch"].__version__)
        release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
        log.write("torch", version=version, too_old=release < OLDEST_TORCH, untried=release > NEWEST_TORCH)
        if release < OLDEST_TORCH:
            os._exit(1)
        from .observe.attach import attach_to_torch

        attach_to_torch(config, log, sites, guard, importer, seed)

    importer.when_imported("torch", attach)
    LineWatcher(config.watches, sites, log).install()


def _rank() -> int:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdigit() else 0


def _seed_numpy(seed: int) -> None:
    module: Any = sys.modules["numpy.random"]
    module.seed(seed % 2**32)
    module.bit_generator.randbits = random.Random(seed).getrandbits  # where `default_rng()` gets its entropy


def _report_errors(log: Log, sites: Sites) -> None:
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(trace)]
        if isinstance(error, SyntaxError) and error.filename:
            frames.append((error.filename, error.lineno or 1))
        stack = [(sites.path_of(name), line) for name, line in reversed(frames) if sites.path_of(name)]
        missing = getattr(error, "name", None) if isinstance(error, ModuleNotFoundError) else None
        log.write("error", type=kind.__name__, message=str(error)[:2000], stack=stack, missing=missing)
        previous(kind, error, trace)

    sys.excepthook = report
