"""A verdict and its evidence as JSON."""

from __future__ import annotations

import json
from dataclasses import asdict

from verifier import READINGS, Observation, Report


def verdict_json(report: Report, **more: object) -> str:
    document = {"version": 1, **asdict(report), **more}
    document["faults"] = [_fault(fault) for fault in report.faults]
    document["remaining"] = [_fault(fault) for fault in report.remaining]
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _fault(fault: Observation) -> dict[str, object]:
    return {
        "kind": fault.kind,
        "message": fault.message,
        "reading": fault.reading and {"name": fault.reading, "meaning": READINGS[fault.reading]},
        "places": {role: [asdict(place) for place in stack] for role, stack in fault.places.items()},
        "library": {role: asdict(place) for role, place in fault.library.items()},
        "details": dict(fault.details),
    }
