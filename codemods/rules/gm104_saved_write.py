from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from codemods.analysis.facts.guards import possible
from codemods.analysis.facts.trace import Backward, Op, Saved, Trace, Write
from codemods.analysis.queries import aliases, graph
from codemods.analysis.table.operations import LAYERS
from codemods.analysis.table.schema import Memory
from codemods.findings import Effect, Fix, Guess, Rewrite, Severity
from codemods.repairs import in_place
from codemods.rewrites import builders
from codemods.rewrites.kinds import SetArgument
from codemods.rules.base import Claim, Rule, fix, is_run_by_torch
from codemods.rules.seen import Seen, Spot
from codemods.source.text import Source
from codemods.syntax import tree

_OWN_COPY = "give backward its own copy"


@dataclass(frozen=True)
class Spoiled:
    op: Op
    saved: Saved
    backward: Backward
    certain: bool


class SavedWrite(Rule):
    """Many operations save an input or their result for backward: `relu`, `sigmoid`, `exp` and `softmax` their
    result, and a product both factors. A later write to that tensor, or to any view of it, makes backward raise.
    A write through `.data` hides the error, and the gradient is then computed from values that the loss never saw.
    The write goes out of place where nothing else reads its target and the dtype stays. Otherwise the operation gets
    a copy of its own to save, and the write still reaches everything that it reached.

    Withheld: When the saved tensor is a layer's own weight, or lies in the middle of an `nn.Sequential`. It is unsafe
    for a write through `.data` to a parameter, which can be deliberate.
    """

    code = "GM104"
    name = "saved-write"
    summary = "A write changes a tensor that a pending backward pass needs."
    observes = ("saved-write",)
    before = """
        gate = torch.sigmoid(nn.Linear(4, 4)(torch.randn(2, 4)))
        gate[gate < 0.5] = 0
        gate.sum().backward()
    """
    after = before.replace("(2, 4)))", "(2, 4))).clone()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        for write, found in _spoiled_by_write(trace).items():
            found = [entry for entry in found if entry.certain] or found
            proven = found[0].certain and (is_run_by_torch(trace) or not found[0].backward.assumed)
            silent = write.untracked
            what = "its result" if found[0].saved.operand is None else "it"
            message = f"this write changes {in_place.written(write)}, which backward still needs"
            yield self.claim(
                Severity.HINT if not proven else Severity.WARNING if silent else Severity.ERROR,
                write.op.site.span,
                message if proven else f"{message} if it has a graph",
                related=[(entry.op.site, f"{_label(entry.op)} saved {what} here") for entry in found[:3]],
                fixes=[self._fix(trace, write, found, proven)],
                advice="Make the write after backward, or clone the tensor before it is saved.",
                assuming=trace if found[0].backward.assumed else None,
            )

    def _fix(self, trace: Trace, write: Write, found: list[Spoiled], proven: bool) -> Fix | None:
        site, name = write.op.site, in_place.name_of(write)
        effect = Effect.KEEPS if not proven else Effect.CORRECTS if write.untracked else Effect.REPAIRS
        guess = Guess.INTENT if write.untracked and write.target.owner.parameter else None
        if (switch := _switch_off(trace, write)) is not None:
            return fix("do not work in place", effect, *switch)
        private = name is not None and not write.untracked and aliases.is_private(write, name)
        if private and (rewrite := in_place.out_of_place(trace, write)):
            return fix("compute it out of place", effect, site.source, rewrite)
        copies = {(entry.op.site.source, _own_copy(entry)): None for entry in found}
        sources = {source for source, _ in copies}
        savers = [entry.op.site.within(site.frame) for entry in found]
        earlier = all(saver is None or saver.statement is not site.statement for saver in savers)
        nearby = sources == {site.source} and len(copies) == 1 and all(rewrite for _, rewrite in copies)
        in_loop = any(write.op.passes != entry.op.passes for entry in found)
        by_result = all(entry.saved.operand is None and entry.op.site.frame is site.frame for entry in found)
        at_write = private and earlier and not (nearby and (in_loop or by_result))
        if at_write and name and (rewrite := in_place.clone_first(write, name)):
            return fix("write to a clone", effect, site.source, rewrite)
        source = found[0].op.site.source
        return fix(_OWN_COPY, effect, source, *(r for s, r in copies if s is source), guess=guess)

    def observed(self, seen: Seen) -> Iterator[Claim]:
        write, saver, module = seen.at("write"), seen.at("saved"), seen.at("module")
        if write is None:
            return
        silent = bool(seen.details.get("silent"))
        effect, guess = (Effect.CORRECTS if silent else Effect.REPAIRS), Guess.FACT
        fixes = (
            [] if module is None else [fix("do not work in place", effect, module.source, _off(module), guess=guess)]
        )
        if saver is not None:
            parts = [saver.expression] if seen.details.get("saved_as") == "output" else saver.operands()
            fixes += [
                fix(_OWN_COPY, effect, saver.source, builders.method(saver.source, part, "clone"), guess=guess)
                for part in parts
                if part is not None
            ]
        yield self.claim(
            Severity.WARNING if silent else Severity.ERROR,
            write.span,
            f"this write changes {tree.quoted(write.source, in_place.target_of(write))}, which backward still needs",
            related=[(saver, f"`{seen.details.get('operation', 'this')}` saved it here")],
            fixes=[*fixes, *in_place.clones_to_try(write, effect)],
            advice="Make the write after backward, or clone the tensor before it is saved.",
            observed=True,
        )


def _label(op: Op) -> str:
    return f"`{op.layer.library_class if op.layer else op.name}`"


def _spoiled_by_write(trace: Trace) -> dict[Write, list[Spoiled]]:
    found: dict[Write, list[Spoiled]] = {}
    if not trace.writes or not trace.backwards:
        return found
    by_owner: dict[object, list[Write]] = {}
    for write in trace.writes:
        if not (write.leaf and write.op.recording) and not aliases.linked_by(write.target, Memory.EXPANDED):
            by_owner.setdefault(write.target.owner, []).append(write)
    retried: set[Op] = set()
    for event, sure in trace.derived(graph.passes).items():
        run = trace.derived(graph.possible_passes)[event] if event.assumed else sure
        for op in run.reached:
            for saved in op.saved if op not in retried else ():
                certain = saved.certain and op in sure.reached
                if not certain and not (event.assumed and saved.operand is None and saved.tensor.certain):
                    continue
                for write in by_owner.get(saved.tensor.owner, ()):
                    if (
                        op.time < write.time < event.time
                        and _spoils(write, op, saved, event)
                        and run.reaches(op, write.guard)
                    ):
                        found.setdefault(write, []).append(Spoiled(op, saved, event, certain))
                        break
        if not event.assumed and event.retains is not True:
            retried |= {op for op in sure.reached if possible(op.guard | event.guard) and event.guard == op.guard}
    return found


def _spoils(write: Write, op: Op, saved: Saved, event: Backward) -> bool:
    if write.op is op and saved.operand is None:
        return False
    if op.passes != event.passes and graph.comes_from_gradient(write.sources):
        return False  # a step by hand, after a forward pass outside the loop or in its last pass, is GM201's or GM203's
    hidden = any(one.link is Memory.UNTRACKED for one in saved.tensor.lineage())
    if not write.untracked and not hidden:
        return True
    # No error is raised, so the harm depends on the two really overlapping.
    whole = [all(one.region is None for one in tensor.lineage()) for tensor in (write.target, saved.tensor)]
    return write.untracked and any(whole)


def _own_copy(entry: Spoiled) -> Rewrite | None:
    op, operand, site = entry.op, entry.saved.operand, entry.op.site
    if operand is not None:
        return builders.method(site.source, operand.expression, "clone") if operand.expression else None
    tensor = entry.saved.tensor
    if op.hidden or not isinstance(site.node, ast.expr):
        return None
    if op.in_place and aliases.seen_elsewhere(aliases.sharing(tensor), op.time + 1, site.frame, site.statement, None):
        return None
    if op.name in ("nn.lstm", "apply") or (op.row is not None and op.row.outputs != "one"):
        binding = aliases.binding_of(tensor, site.frame)
        return binding and builders.at_binding(site.source, binding.site.node, "clone")
    return builders.method(site.source, site.node, "clone")


def _switch_off(trace: Trace, write: Write) -> tuple[Source, Rewrite] | None:
    """Turns `inplace=True` off, unless some call relies on its input being changed."""
    layer, row = write.op.layer, write.op.row
    site = layer.site if layer is not None else write.op.site
    flag = (layer.settings if layer is not None else write.op.arguments).get("inplace")
    if site is None or row is None or flag is None or flag.expression is None or not isinstance(site.node, ast.Call):
        return None
    for other in trace.writes:
        made_at = other.op.layer.site if other.op.layer else other.op.site
        at = other.op.site
        if made_at is not None and made_at.node is site.node:
            shared = aliases.sharing(other.target)
            if isinstance(at.statement, ast.Expr) and at.statement.value is at.node and not other.op.hidden:
                return None
            if aliases.seen_elsewhere(shared, other.time, at.frame, at.statement, None):
                return None
    parameters = LAYERS[layer.library_class].parameters if layer is not None and layer.library_class else row.parameters
    return site.source, SetArgument(site.source.range_of(site.node), "inplace", "False", parameters.index("inplace"))


def _off(module: Spot) -> Rewrite | None:
    name = getattr(module.node, "func", None)
    row = LAYERS.get((tree.dotted(name) or "").rpartition(".")[2])
    if not isinstance(module.node, ast.Call):
        return None
    position = row.parameters.index("inplace") if row and "inplace" in row.parameters else None
    return SetArgument(module.source.range_of(module.node), "inplace", "False", position)
