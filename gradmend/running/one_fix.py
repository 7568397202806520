"""Verifies one fix on made-up inputs, for the editor. It is a process of its own, so that it can be cancelled.

It reads a request as JSON, and writes a line of JSON for each step and for the verdict.
"""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gradmend.engine import Engine
from gradmend.errors import UsageError
from gradmend.files.reading import WriteError
from gradmend.running.attempt import Attempt, Verdicts
from gradmend.running.driven import Drivers
from gradmend.running.exercising import survey
from gradmend.running.loop import Status
from gradmend.running.trials import Trials
from gradmend.running.workspace import Workspace
from gradmend.settings import Overrides
from verifier import VerifierError
from verifier.exercising.exerciser import Exerciser


def main() -> None:
    def say(**fields: str) -> None:
        print(json.dumps(fields), flush=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runs are ended and their files removed
    try:
        status, message = verify_one(json.load(sys.stdin), lambda step: say(step=step))
    except (UsageError, VerifierError, WriteError) as error:
        status, message = Status.UNCONFIRMED, str(error)
    except KeyboardInterrupt:
        return
    say(status=status, message=message)


def verify_one(request: dict[str, Any], on_step: Callable[[str], None]) -> tuple[Status, str]:
    """The request has the finding's `path`, `code` and `start`, the fix's `title`, the `buffers` and the `python`."""
    engine = Engine([request["path"]], Overrides(unsafe_fixes=True), jobs=1)
    engine.disk.supplied.update({path: bytes.fromhex(data) for path, data in request["buffers"].items()})
    fitting = [
        replace(finding, fixes=(fix,))
        for finding in engine.checker.findings()
        for fix in finding.fixes
        if (finding.code, finding.span.start, fix.title) == (request["code"], request["start"], request["title"])
    ]
    if not fitting:
        return Status.UNCONFIRMED, "the file has changed since this fix was offered"
    workspace = Workspace(engine)
    on_step("importing torch and looking for inputs")
    with Exerciser([workspace.root], python=request["python"]) as exerciser:
        found = survey(engine, workspace, exerciser, fitting[:1], every_layer=False)
        if not found.sessions:
            reasons = (f"{entry.unit.name} could not be driven: {entry.reason}" for entry in found.entries)
            return Status.UNCONFIRMED, next(reasons, "it is in no function or class")
        on_step("running the code before and after the fix")
        original, drivers = workspace.version(), Drivers(engine, workspace, exerciser, found.witnesses())
        attempt = Attempt(engine, workspace, Trials(drivers.sessions, original, False), Verdicts(), None)
        if objection := attempt.try_alone(fitting[0]):
            return Status.REJECTED if objection.disproved else Status.UNCONFIRMED, objection.reason
        on_step("comparing the gradients")
        reports = drivers.reports(original, attempt.version, attempt.assumptions)
        judged = drivers.judge(attempt.accepted[0], reports, original, attempt.version)
    return judged.status, "{} {}".format(*judged.made_up) if judged.made_up else str(judged.reason)
