"""Tests whether made-up inputs are the cause of a fault, by trying to make it go away with others."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..reference import faults
from . import plans, shapes
from .plans import CALL, INIT, LAYER, OPTIMIZER
from .search import PATIENCE, Found, Search, is_usable
from .targets import Target
from .trials import Attempt, Result, Stage, Trials

MOST_VARIANTS = 24
CPU_SECONDS = 3.0  # for other values; a fault that is still in doubt by then is not reported
# No shape or dtype causes these, though one may hide them by taking the gradient away.
_OF_THE_GRAPH = {"saved-write", "view-write", "leaf-write", "grad-output-write", "lost-leaf", "early-step"}
_OF_THE_GRAPH |= {"stale-forward", "carried-state", "second-backward", "missing-create-graph", "unused-input"}
_CUTS = {"variable-cut", "rewrapped", "volatile"}
_OF_THE_LAYOUT = {"view-stride", "expanded-write", "overlapping-write"}
_SPELLINGS_OF_VALUES = ("[0]", ".data[0]", "cat", "target", "/=", "size", "gradient", "betas")  # others always raise

Fault = tuple[str, str, int]  # its kind, and the file and line of its first place


class Clearing:
    def __init__(
        self,
        target: Target,
        trials: Trials,
        search: Search,
        ignored: list[str],
        proven: list[list[Any]],
        is_outermost: bool,
    ) -> None:
        """The `ignored` kinds are facts, or are judged by their details. No other module holds an outermost one."""
        self._is_outermost = is_outermost
        self._on_inputs: set[str] = set()  # the kinds of fault that write to an input
        self._of_operands: set[str] = set()  # those that a made-up value may have a say in
        self._ignored = ignored
        self._proven = proven  # the lines at which reading has found a fault
        self._unsure: set[str] = set()
        self._deadline = 0.0
        self._target = target
        self._trials = trials
        self._search = search
        self._seen: set[Fault] = set()
        self._kept: set[Fault] = set()  # those that a fix can be held to, so that inputs which hide them are no gain
        faults.listeners.append(self._note)

    def clear(self, attempt: Attempt) -> tuple[Found, set[str]]:
        """The inputs with the fewest faults, and the kinds of fault that other inputs still might not show."""
        self._deadline = time.process_time() + CPU_SECONDS
        attempt, result, seen = self._expanding(attempt)
        unsure = self._unsure
        while True:
            for other, kinds in self._variants(attempt, seen):
                tried, left = self._run(other)
                ran, raised = self._places(tried.lines), self._places(tried.frames)
                gone = {fault for fault in seen - left if fault[0] in kinds and fault[1:] in ran - raised}
                if gone and left < seen and seen - left <= gone - self._kept and tried.stage is Stage.DONE:
                    attempt, result, seen = other, tried, left
                    break
                unsure |= {kind for kind, _, _ in gone}
            else:
                break
        result.has_gradient = True
        if not self._target.is_module and any(value in (LAYER, OPTIMIZER) for _, value in plans.holes(attempt.plan)):
            unsure |= {"early-step", "stale-forward", "leaf-write", "lost-leaf"}  # who owns what is made up too
        if self._target.is_module and "StandIn(" in plans.source_of(attempt.plan[INIT]):
            unsure |= {"index-dtype", "mask-dtype"}  # whatever a stand-in gives is a float
        return (attempt, result), unsure

    def _expanding(self, attempt: Attempt) -> tuple[Attempt, Result, set[Fault]]:
        """Inputs of one shape hide a write to an expansion. Where reading has a fault that they lack, try others."""
        result, seen = self._run(attempt)
        unshown = self._places(result.lines).intersection(map(tuple, self._proven)) - {fault[1:] for fault in seen}
        for plan in itertools.islice(shapes.unit_axes(attempt.plan), MOST_VARIANTS if unshown else 0):
            if time.process_time() > self._deadline:
                break
            tried, shown = self._run(other := attempt._replace(plan=plan))
            more = shown - seen
            if more and tried.stage is Stage.DONE and more <= {("expanded-write", *place) for place in unshown}:
                self._kept |= more
                return other, tried, shown
        return attempt, result, seen

    def _places(self, lines: Iterable[tuple[str, int]]) -> set[tuple[str | None, int]]:
        return {(self._trials.project.sites.path_of(name), line) for name, line in lines}

    def _variants(self, attempt: Attempt, seen: set[Fault]) -> Iterator[tuple[Attempt, set[str]]]:
        """Each with the kinds of fault that it can speak for."""
        kinds = {kind for kind, _, _ in seen}
        of_values = (kinds & self._of_operands) - _OF_THE_GRAPH - _CUTS - _OF_THE_LAYOUT
        if of_values - self._unsure:
            changed = (*shapes.whole_numbers(attempt.plan), *shapes.other_dtypes(attempt.plan))
            others = {repr(plan): plan for plan in changed if plan != attempt.plan}
            for plan in itertools.islice(others.values(), MOST_VARIANTS):
                if time.process_time() > self._deadline:
                    self._unsure |= of_values
                    break
                yield attempt._replace(plan=plan), of_values

            def changes_only_the_call(other: Attempt) -> bool:
                return not other.is_lenient and {**other.plan, CALL: attempt.plan[CALL]} == attempt.plan

            if of_values - self._unsure:
                strict = attempt._replace(is_lenient=False)
                plain, result = self._search.solve(strict, 2 * PATIENCE, changes_only_the_call)
                yield from [(plain, of_values)] if is_usable(result) else []
        if kinds & (_OF_THE_LAYOUT | of_values):
            for plan in (plan for plan in shapes.same_shapes(attempt.plan) if plan != attempt.plan):
                yield attempt._replace(plan=plan), kinds & (_OF_THE_LAYOUT | of_values)
        # A module's input has a graph. A function's, or what is wrapped in a `Variable`, may well be data.
        is_layer = (self._target.is_module and not self._target.method) or self._target.is_function_class
        needing_graph = kinds & (_CUTS if is_layer else _CUTS | _OF_THE_GRAPH)
        if self._is_outermost and self._target.is_module and self._trials.has_weights:  # a whole model's is data too
            needing_graph |= kinds & self._on_inputs
        if needing_graph and attempt.style.graph != "none":
            self._kept |= {fault for fault in seen if fault[0] not in _CUTS}
            yield attempt._replace(style=replace(attempt.style, graph="none")), needing_graph

    def _run(self, attempt: Attempt) -> tuple[Result, set[Fault]]:
        self._seen = set()
        return self._trials.run_driver(attempt), self._seen

    def _note(self, report: dict[str, Any]) -> None:
        place = next((stack[0] for stack in report["places"].values() if stack), None)
        if place and report["kind"] not in self._ignored:
            is_input = any(made.path.startswith(".gradmend/") for made in report["places"].get("born", ())[:1])
            self._on_inputs |= {report["kind"]} if is_input else set()
            spelling = report["details"].get("spelling")
            if not spelling or (spelling in _SPELLINGS_OF_VALUES and [place.path, place.line] not in self._proven):
                self._of_operands.add(report["kind"])
            self._seen.add(fault := (report["kind"], place.path, place.line))
            self._kept |= {fault} if report["details"].get("written") else set()
