"""Calls a module twice, as a training loop would, to see what the first step leaves for the second."""

from __future__ import annotations

from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.guards import TRAINING
from codemods.analysis.facts.program import Function, Instance, members_of
from codemods.analysis.facts.trace import Operand, Step, Trace
from codemods.analysis.facts.values import Mapping, Sequence, Value, options
from codemods.analysis.interpreter import calls
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import recorder

_MOST_PARTS = 64
_MORE_BUDGET = 1_000  # few modules keep state, and a cut between its store and its read hides all of it


def run_twice(m: Machine, forward: Function) -> tuple[Trace, Step, Step]:
    """Both steps get the same arguments, so that they take the same branches."""
    values, budget, steps = forward.assumed or {}, m.budget + _MORE_BUDGET, []
    for _ in range(2):
        m.budget, m.guard, site, start = budget, TRAINING, m.site, m.time + 1
        returned = recorder.operands_of(m, "root", Argument(calls.enter(m, forward, values, site)))
        steps.append(Step(site, start, returned, _kept(m, next(iter(values.values())))))
    m.trace.called.add((forward.frame.source.path, forward.node.lineno))
    return m.trace, steps[0], steps[1]


def _kept(m: Machine, module: Value) -> dict[tuple[Instance, str], list[Operand]]:
    found: dict[tuple[Instance, str], list[Operand]] = {}
    parts = [module]
    for part in parts:
        held = members_of(part)
        inner = [*(held.items.values if isinstance(held, Sequence) else ())]
        inner += held.cells.values() if isinstance(held, Mapping) else ()
        for name, value in part.cells.items() if isinstance(part, Instance) else ():
            inner.append(value)
            if isinstance(part, Instance) and (operands := recorder.operands_of(m, "state", Argument(value))):
                found[part, str(name)] = operands
        new = (one for value in inner for _, one in options(value) if isinstance(one, Instance) and one not in parts)
        parts += list(dict.fromkeys(new))[: _MOST_PARTS - len(parts)]
    return found
