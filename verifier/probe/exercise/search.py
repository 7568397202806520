"""Looks for a plan that the unit accepts: best first, where the best is the one that got furthest."""

from __future__ import annotations

import itertools
import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from . import plans, shapes
from .choices import Choices
from .plans import CALL, INIT, Plan
from .targets import Target
from .template import Style
from .trials import MOST_WEIGHTS, Attempt, Result, Stage, TooLarge, TooSlow, Trials

MOST_TRIALS = 400
CPU_SECONDS = 3.0  # of the whole search, or as long as this many of its slowest trial take:
SLOW_TRIALS = 12
LATEST = 8.0  # CPU seconds, past which a slow unit gets no more time
FEW_WEIGHTS = 300_000  # a unit with more is first tried with smaller sizes
PATIENCE = 40  # moves from one failure, before those from a lesser one get their turn
MOST_FLAGS = 24
LARGEST_FOR_SLOW = 400_000  # elements of the inputs of a unit with many weights: two images of 256 by 256
_OF_SHAPES = re.compile(r"conv|linear|pool|norm|mm|matmul|permute|interpolate")  # no leniency is for these

Found = tuple[Attempt, Result]
Move = tuple[Attempt, bool]  # and whether it is sure to be needed, though it may get no further


@dataclass
class _Node:
    result: Result
    moves: Iterator[Move]
    effort: int  # spent on it, and on the failures before it that got just as far


class Search:
    def __init__(self, target: Target, trials: Trials, choices: Choices) -> None:
        self._target = target
        self._trials = trials
        self._choices = choices
        self._started = self._deadline = 0.0
        self._excused: set[object] = set()  # the failures that the leniencies were tried on

    def first(self) -> Found:
        """The plan that got furthest."""
        style = Style(graph="all" if self._target.is_function_class else "first")
        start = Attempt(self._choices.first_plan(), style, is_lenient=not self._target.is_module)
        self._trials.most_weights = FEW_WEIGHTS
        found = self.solve(start, MOST_TRIALS)
        self._trials.most_weights = MOST_WEIGHTS
        if isinstance(found[1].error, TooLarge):
            smaller = found[0]._replace(plan=self._choices.smaller(found[0].plan))
            tried = self.solve(smaller, MOST_TRIALS // 4) if smaller != found[0] else found
            found = tried if is_usable(tried[1]) else self.solve(found[0], MOST_TRIALS)
        if found[1].stage is Stage.BUILD and self._target.method and not self._target.is_module:
            self._target.skips_init = True
            found = self.solve(start._replace(plan=plans.empty()), MOST_TRIALS)
        elif not is_usable(found[1]) and (plan := self._choices.without_models(start.plan)) != start.plan:
            tried = self.solve(start._replace(plan=plan), MOST_TRIALS)
            found = tried if is_usable(tried[1]) else found
        return found

    def reaching(self, found: Found, filename: str, wanted: set[int]) -> Iterator[Found]:
        """Further plans, each of which runs a wanted line that none before it did."""
        seen, bases, left = set(found[1].lines), [found[0]], MOST_FLAGS
        for base in bases:
            for plan in self._choices.flags(base.plan, {line for line in wanted if (filename, line) not in seen}):
                missing = {(filename, line) for line in wanted} - seen
                if not missing or not (left := left - 1):
                    return
                attempt, result = self.solve(base._replace(plan=plan), PATIENCE)
                if is_usable(result) and result.lines - seen:
                    bases.append(attempt)
                    seen |= result.lines
                    yield from [(attempt, result)] if result.lines & missing else []

    def solve(self, start: Attempt, most: int, allows: Callable[[Attempt], bool] = lambda _: True) -> Found:
        self._started = time.process_time()
        self._deadline = self._started + CPU_SECONDS
        self._excused.clear()
        best = self._try(start)
        nodes, tried, signatures = [_Node(best[1], self._moves(*best), 0)], {repr(best[0])}, {best[1].signature}
        while nodes and best[1].stage is not Stage.DONE and len(tried) < most and time.process_time() < self._deadline:
            node = min(
                reversed(nodes), key=lambda n: (n.effort // PATIENCE, *(-x for x in _rank(n.result)), n.effort // 8)
            )
            attempt, is_sure = next(node.moves, (None, False))
            if attempt is None:
                nodes.remove(node)
                if is_usable(best[1]) or isinstance(best[1].error, (TooLarge, TooSlow)):
                    break
            elif repr(attempt) not in tried and allows(attempt) and _is_affordable(attempt, node.result):
                tried.add(repr(attempt))
                attempt, result = found = self._try(attempt)
                if isinstance(result.error, TooLarge) and self._trials.most_weights == FEW_WEIGHTS:
                    return found
                if isinstance(result.error, TooSlow):  # the search's own doing
                    break
                is_sure = is_sure or (result.lacking is not None and _rank(result) >= _rank(node.result))
                is_further = _rank(result) > _rank(node.result)
                is_other = _rank(result) >= _rank(node.result) and result.signature not in signatures
                if is_further or is_sure or is_other:
                    signatures.add(result.signature)
                    nodes.append(_Node(result, self._moves(*found), 0 if is_further or is_sure else node.effort + 12))
                node.effort += 1
                best = found if _rank(result) > _rank(best[1]) or (is_sure and node.result is best[1]) else best
        return best

    def _try(self, attempt: Attempt) -> Found:
        started = time.process_time()
        if not attempt.plan[CALL]:
            result = self._trials.run(attempt, only_builds=True)
            if result.stage is Stage.BUILD:
                return attempt, result
            attempt = attempt._replace(plan=self._choices.with_call(attempt.plan, self._trials.unit))
        result = self._trials.run(attempt)
        needed = self._started + (time.process_time() - started) * SLOW_TRIALS
        self._deadline = max(self._deadline, min(needed, LATEST))
        style = attempt.style
        if result.own_steps and (style.graph != "none" or not style.own_steps):  # what it trains on is data
            return self._try(attempt._replace(style=replace(style, graph="none", own_steps=result.own_steps)))
        if result.is_empty and not (style.own_steps or style.scores_inputs or self._target.is_module):
            return self._try(attempt._replace(style=replace(style, scores_inputs=True)))
        return attempt, result

    def _moves(self, attempt: Attempt, result: Result) -> Iterator[Move]:
        plan, error, style = attempt.plan, result.error, attempt.style

        def each(found: Iterator[Plan], is_sure: bool = False) -> Iterator[Move]:
            return ((attempt._replace(plan=other), is_sure) for other in found)

        if result.is_uninitialised:
            yield attempt._replace(style=replace(style, initialises=True)), True
        elif result.stage is Stage.GRADIENTS and not result.has_gradient:
            yield attempt._replace(style=replace(style, graph="all")), False
        elif error is None:
            yield from each(shapes.other_ranges(plan))
            yield from each(itertools.islice(shapes.other_sizes(plan), 0 if is_usable(result) else 6))
        elif not isinstance(error, (TooLarge, TooSlow)):
            yield from each(self._choices.completed(plan, result), True)
            yield from each(self._choices.extended(plan, result), True)
            yield from each(itertools.islice(shapes.by_operation(plan, result), 4))
            failure = (type(error), *result.frames[:1], re.sub(r"\d", "", str(error)))
            if not (result.failed and _OF_SHAPES.search(result.failed.name)) and failure not in self._excused:
                self._excused.add(failure)
                yield attempt._replace(is_lenient=True), False
            others = self._other_plans(plan, result)
            if result.is_slow_to_build:  # so what keeps the unit that is built comes first
                yield from each(iter(sorted(itertools.islice(others, PATIENCE), key=lambda p: p[INIT] != plan[INIT])))
            yield from each(others)
            yield attempt._replace(style=replace(style, graph="none")), False

    def _other_plans(self, plan: Plan, result: Result) -> Iterator[Plan]:
        values, numbers = self._choices.alternatives(plan, result), shapes.by_numbers(plan, result)
        ranks, sizes = shapes.other_ranks(plan, result), shapes.other_sizes(plan)
        if result.stage is Stage.BUILD:
            turns = [(values, 4), (numbers, 1), (sizes, 1)]
        elif result.failed and not isinstance(result.error, TypeError):
            operation, dtypes = shapes.by_operation(plan, result), shapes.other_dtypes(plan)
            turns = [(operation, 4), (numbers, 3), (ranks, 3), (sizes, 2), (values, 2), (dtypes, 1)]
        else:
            turns = [(values, 3), (ranks, 3), (numbers, 1), (sizes, 1)]
        while found := [other for source, count in turns for other in itertools.islice(source, count)]:
            yield from found


def is_usable(result: Result) -> bool:
    return result.stage >= Stage.GRADIENTS


def _is_affordable(attempt: Attempt, before: Result) -> bool:
    elements = sum(math.prod(array.shape) for _, array in plans.arrays(attempt.plan))
    return not before.is_slow_to_build or elements <= LARGEST_FOR_SLOW


def _rank(result: Result) -> tuple[int, int]:
    return result.stage, result.progress if result.stage < Stage.VALUES else int(result.has_gradient)
