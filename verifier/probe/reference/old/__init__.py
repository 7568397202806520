"""Gives the spellings of old torch their old meanings, so that a port to today's torch can be verified.

What raises today is always excused. What still runs, and means something else, takes its old meaning only under the
reading "old-torch".
"""

from __future__ import annotations

from ...failures import optional
from ...isolation.imports import Importer
from ...observe import modes
from ..run import Reference
from . import classes, names, vision
from .excuses import Excuses
from .operations import OldOperations


def restore_old_torch(reference: Reference, plan: dict[str, str], importer: Importer) -> None:
    excuses = Excuses(plan, reference.sites, reference.faults)
    with optional("the old meanings of tensor operations"):
        modes.install(OldOperations(excuses, reference.cuts))
    with optional("removed names"):
        names.restore(excuses, importer)
        importer.when_imported("torchvision", lambda: vision.restore(excuses))
    with optional("the old meanings of torch's classes"):
        classes.restore(excuses)
