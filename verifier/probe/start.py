"""Sets the probe up in a new process. What needs torch waits until the program imports it."""

from __future__ import annotations

import os
import random
import re
import sys
from typing import Any

from .config import NEWEST_TORCH, OLDEST_TORCH, Config
from .failures import ProgramErrors, optional, own_work, report_to
from .isolation.files import FileGuard, move_across_mounts
from .isolation.imports import Importer
from .log import Log
from .observe.lines import LineWatcher
from .observe.printed import record_printing, skew_clock
from .sites import Sites


def start() -> None:
    config = Config.from_environment()
    if config is None:
        return
    if config.is_stopped:
        os._exit(0)  # a later command of a shell script, whose training was cut short
    log = Log(config.output)
    report_to(log)
    _install(config, log)


@own_work
def _install(config: Config, log: Log) -> None:
    sites, importer = Sites(config.root), Importer(config, log)
    guard = FileGuard(config) if config.area else None
    seed = config.seed + _rank()
    random.seed(seed)
    _seed_own_generators(seed, sites)
    if guard:
        guard.install()
    else:
        move_across_mounts()
    errors = ProgramErrors(config, log, sites)
    errors.install()
    importer.install()
    record_printing(config.root, log, sites, importer.when_imported)
    if config.variation.repeats:
        skew_clock(sites)
        sys.settrace(lambda *_: None)  # as the new version has one, in case the program can tell

    def attach() -> None:
        version = str(sys.modules["torch"].__version__)
        release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
        log.write("torch", version=version, too_old=release < OLDEST_TORCH, untried=release > NEWEST_TORCH)
        if release < OLDEST_TORCH:
            os._exit(1)
        from .attach import attach_to_torch

        attach_to_torch(config, log, sites, guard, importer, seed)

    def locate_cells() -> None:
        from . import notebook

        notebook.locate_cells(config, errors)

    importer.when_imported("numpy.random", lambda: _seed_numpy(seed))
    importer.when_imported("torch", attach)
    importer.when_imported("IPython.core.interactiveshell", locate_cells)
    importer.when_imported("_pytest.runner", lambda: _report_failed_tests(errors))
    LineWatcher(config.watches, sites, log).install()


def _rank() -> int:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdigit() else 0


def _seed_own_generators(seed: int, sites: Sites) -> None:
    """A `random.Random()` of the project's would take its seed from the system."""
    construct, seeds = random.Random.__init__, random.Random(seed)

    def construct_seeded(self: random.Random, x: Any = None) -> None:
        is_own = x is None and sites.path_of(sys._getframe(1).f_code.co_filename)
        construct(self, seeds.getrandbits(64) if is_own else x)

    setattr(random.Random, "__init__", construct_seeded)  # noqa: B010  (a type checker refuses the assignment)


def _seed_numpy(seed: int) -> None:
    module: Any = sys.modules["numpy.random"]
    module.seed(seed % 2**32)
    with optional("seeding NumPy's default_rng()"):
        module.bit_generator.randbits = random.Random(seed).getrandbits  # where it gets its entropy


def _report_failed_tests(errors: ProgramErrors) -> None:
    """pytest catches every error, so none reaches `sys.excepthook`."""
    with optional("naming the error of a failed test"):
        runner: Any = sys.modules["_pytest.runner"]
        is_failure = runner.check_interactive_exception

        def check(call: Any, report: Any) -> Any:
            failed = is_failure(call, report)
            if failed:
                errors.report(call.excinfo.value)
            return failed

        runner.check_interactive_exception = check
