"""Reports faults and facts, once for each kind and set of places. `verifier.Observation` lists the kinds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..log import Log
from ..sites import Site

Choices = dict[str, list[dict[str, str]]]

ALWAYS = ""  # the choice of a fault that has only one reading
ONE_THREAD = "run it in one thread; DataParallel does so with one device, as under CUDA_VISIBLE_DEVICES=0"
_LATEST = {"starved"}  # details that a later step may take back
listeners: list[Callable[[dict[str, Any]], None]] = []  # told of every report, repeated or not


class Faults:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._known: dict[Any, dict[str, Any]] = {}
        self._muted = False
        self._unreliable: set[tuple[str, Site]] = set()

    def report(
        self,
        kind: str,
        places: dict[str, Site | None],
        choices: Choices | None = None,
        **details: str | int | bool | None,
    ) -> None:
        """`choices` has, for each reading, the ways to take it, each as entries of the plan."""
        stacks = {role: site.stack for role, site in places.items() if site is not None}
        library = {role: site.library for role, site in places.items() if site and site.library and role != "backward"}
        identity = (kind, *stacks.items(), *library.items())
        old = self._known.get(identity)
        new = {"number": len(self._known), "kind": kind, "places": stacks, "details": details, "choices": choices or {}}
        new["library"] = library
        for listener in listeners:
            listener(new)
        if old is not None:
            new = _merged(old, new)
        if new != old:
            self._known[identity] = new
            self._log.write("fault", **new)

    def mark_unreliable(self, reason: str, site: Site, advice: str | None = None) -> None:
        """The run goes on in order to find further faults, but its numbers from here on are no reference."""
        if (reason, site) not in self._unreliable:
            self._unreliable.add((reason, site))
            self._log.write("unreliable", reason=reason, place=site.stack[:1], advice=advice)

    def mute(self) -> None:
        """From here on the program may print a value that a right version would have computed anew."""
        if not self._muted:
            self._muted = True
            self._log.write("muted")


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    details = dict(old["details"])
    for name, value in new["details"].items():
        if name in _LATEST or name not in details:
            details[name] = value
        elif isinstance(value, bool):
            details[name] = (details[name] and value) if name in ("silent", "whole") else (details[name] or value)
    choices = dict(old["choices"])
    for reading, ways in new["choices"].items():
        choices[reading] = [{**before, **way} for before, way in zip(choices.get(reading, ways), ways)]
    return {**old, "details": details, "choices": choices}
