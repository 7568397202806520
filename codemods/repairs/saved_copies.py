"""Keeps a write away from a tensor that backward has saved."""

from __future__ import annotations

import ast

from codemods import faults
from codemods.analysis.facts.trace import Trace, Write
from codemods.analysis.queries import aliases, other_uses
from codemods.analysis.queries.saved_tensors import Spoiled
from codemods.analysis.table.layers import LAYERS
from codemods.findings import Effect, Fix, Guess, Rewrite
from codemods.repairs import in_place
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import SetArgument
from codemods.source.text import Source
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import last_name

_OWN_COPY = "give backward its own copy"


def _at_call(entry: Spoiled, write: Write) -> tuple[Source, Rewrite] | None:
    """Where the tensor is saved inside a layer or helper, clones it at this call, so that no other caller pays."""
    op, tensor = entry.op, entry.saved.tensor
    frame = op.site.common_frame(write.op.site)
    is_replayed = op.name == "module" and entry.saved.operand is not None and entry.saved.operand.expression is None
    call = op.site.within(frame) if frame is not None and (frame is not op.site.frame or is_replayed) else None
    if call is None or not isinstance(call.node, ast.Call) or call.source.is_stub:
        return None
    shared = aliases.sharing(tensor)
    inside = [
        m for one in shared for m in one.mentions if m.site.frame is not frame and m.site.within(call.frame) == call
    ]
    if any(m.stored and m.container is not None for m in inside) or write.op.site.within(call.frame) == call:
        return None  # the callee keeps it, or makes the write
    is_new = tensor.owner.origin is not None and tensor.owner.origin.site.within(call.frame) == call
    own = [m for one in shared for m in one.mentions if m.site.frame is frame and m.direct]
    if is_new:
        bound = [m for m in own if m.stored and m.site.statement is call.statement and m.time < write.time]
        is_result = bound and getattr(call.statement, "value", None) is call.node
        rewrite = builders.at_binding(call.source, bound[0].site.node, "clone") if is_result else None
        return (call.source, rewrite) if rewrite and len({m.site.node for m in bound}) == 1 else None
    given = [*call.node.args, *(keyword.value for keyword in call.node.keywords)]
    passed = {m.site.node for m in own if m.site.node in given and other_uses.may_be_tensor(m.held)}
    is_written = any(other.op.site.within(call.frame) == call for one in shared for other in one.writes)
    by_attribute = any(not isinstance(m.site.node, ast.Name | ast.arg) for m in inside)
    views = aliases.views_of(tensor.owner)
    comes_back = any(m.stored and m.site.statement is call.statement for view in views for m in view.mentions)
    comes_back &= not isinstance(call.statement, ast.AugAssign)  # that binds its own target again
    if len(passed) != 1 or is_written or by_attribute or comes_back:
        return None
    return call.source, builders.method(call.source, passed.pop(), "clone")


def _own_copy(entry: Spoiled) -> Rewrite | None:
    op, operand, site = entry.op, entry.saved.operand, entry.op.site
    if operand is not None:
        return builders.method(site.source, operand.expression, "clone") if operand.expression else None
    tensor = entry.saved.tensor
    if op.inside_container or not isinstance(site.node, ast.expr):
        return None
    if op.in_place and aliases.seen_elsewhere(aliases.sharing(tensor), op.time + 1, site.frame, site.statement, None):
        return None
    if op.name == "apply" or op.traits.cudnn_saves_result or (op.traits.outputs != "one"):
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
            if isinstance(at.statement, ast.Expr) and at.statement.value is at.node and not other.op.inside_container:
                return None
            if not _is_passed_on(other) and aliases.seen_elsewhere(shared, other.time, at.frame, at.statement, None):
                return None
    parameters = LAYERS[layer.library_class].parameters if layer is not None and layer.library_class else row.parameters
    return site.source, SetArgument(site.source.range_of(site.node), "inplace", "False", parameters.index("inplace"))


def _is_passed_on(write: Write) -> bool:
    """Whether its target comes straight from an unknown layer, with no name on the way."""
    made = write.target.owner.origin
    is_named = any(m.time < write.time for one in aliases.views_of(write.target.owner) for m in one.mentions)
    return made is not None and (made.calls_object or made.name == "module") and not is_named


def _off(module: NodeAt) -> Rewrite | None:
    row = LAYERS.get(last_name(module.source, getattr(module.node, "func", None)))
    if not isinstance(module.node, ast.Call):
        return None
    position = row.parameters.index("inplace") if row and "inplace" in row.parameters else None
    return SetArgument(module.source.range_of(module.node), "inplace", "False", position)


def keep_saved(trace: Trace, write: Write, found: list[Spoiled], proven: bool) -> Fix | None:
    site, name = write.op.site, in_place.name_of(write)
    effect = Effect.KEEPS if not proven else Effect.CORRECTS if write.untracked else Effect.REPAIRS
    guess = Guess.INTENT if write.untracked and write.target.owner.parameter else None
    if (switch := _switch_off(trace, write)) is not None:
        return fix("do not work in place", effect, *switch)
    private = name is not None and not write.untracked and aliases.is_private(write, name)
    if private and (rewrite := in_place.out_of_place(trace, write)):
        return fix("compute it out of place", effect, site.source, rewrite)
    copies = dict.fromkeys(_at_call(entry, write) or (entry.op.site.source, _own_copy(entry)) for entry in found)
    sources = {source for source, _ in copies}
    savers = [entry.op.site.within(site.frame) for entry in found]
    earlier = all(saver is None or saver.statement is not site.statement for saver in savers)
    nearby = sources == {site.source} and len(copies) == 1 and all(rewrite for _, rewrite in copies)
    in_loop = any(write.op.iterations != entry.op.iterations for entry in found)
    by_result = all(entry.saved.operand is None and entry.op.site.frame is site.frame for entry in found)
    at_write = private and earlier and not (nearby and (in_loop or by_result))
    if at_write and name and (rewrite := in_place.clone_first(write, name)):
        return fix("write to a clone", effect, site.source, rewrite)
    source = next(iter(copies))[0]
    return fix(_OWN_COPY, effect, source, *(r for s, r in copies if s is source), guess=guess)


def fixes_to_try(fault: faults.SavedWrite) -> list[Fix | None]:
    effect, saver, module = Effect.CORRECTS if fault.silent else Effect.REPAIRS, fault.saved, fault.module
    fixes = [fix("do not work in place", effect, module.source, _off(module), guess=Guess.FACT)] if module else []
    if saver is not None:
        parts = [saver.expression] if fault.saved_as == "output" else saver.operands()
        alike: dict[str, list[Rewrite | None]] = {}  # self-attention is given one tensor three times
        for part in filter(None, parts):
            alike.setdefault(ast.dump(part), []).append(builders.method(saver.source, part, "clone"))
        fixes += [fix(_OWN_COPY, effect, saver.source, *clones, guess=Guess.FACT) for clones in alike.values()]
    return [*fixes, *in_place.clones_to_try(fault.write, effect)]
