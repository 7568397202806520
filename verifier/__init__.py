"""Runs two versions of a PyTorch program and says whether the new one's gradients are right.

The names in `__all__` are public; the submodules are not. Nothing here imports torch: the command's own is used.
"""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Sequence

from verifier.errors import VerifierError
from verifier.observations import Observation, Place
from verifier.options import READINGS, Assumption, Lines, Options
from verifier.report import Cause, ChangedLines, Ending, Inspection, Outcome, Problem, Report, TensorResult, Verdict
from verifier.session import Session
from verifier.versions import Version, resolve_versions

__path__ = pkgutil.extend_path(__path__, __name__)  # a user's own `verifier` folder stays importable

__all__ = [
    "READINGS",
    "Assumption",
    "Cause",
    "ChangedLines",
    "Ending",
    "Inspection",
    "Lines",
    "Observation",
    "Options",
    "Outcome",
    "Place",
    "Problem",
    "Report",
    "Session",
    "TensorResult",
    "Verdict",
    "VerifierError",
    "Version",
    "resolve_versions",
    "verify",
]


def verify(
    before: str | os.PathLike[str],
    after: str | os.PathLike[str],
    command: str | Sequence[str],
    options: Options | None = None,
) -> Report:
    """Runs `command` on each version, and compares the gradients.

    `before` and `after` are two files, or each a folder or a git revision. This executes the program, and is no
    sandbox. Raises `VerifierError` if the arguments are wrong; whatever the program does ends in a report.
    """
    old, new = resolve_versions(before, after)
    with Session(command, [old.root, new.root], options) as session:
        return session.verify(old, new)
