from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts.arguments import flag
from codemods.analysis.facts.trace import Op, Operand, Trace
from codemods.analysis.modules import Modules
from codemods.analysis.queries import graph
from codemods.findings import Effect, Guess, Rewrite, Severity
from codemods.repairs import variables
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule, fix
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_UNUSED, _ENCLOSED, _TRAINED, _BY_HAND = range(4)


class Volatile(Rule):
    """`volatile=True` once kept every operation on a tensor out of the graph. It is now ignored. An evaluation builds
    graphs that it never uses, and a bootstrap target, as in Q-learning, is differentiated along with the prediction.
    The statements in which the tensor meets a model go under `torch.no_grad()`. Detaching the input is no fix, since
    the model's own parameters start a new graph.

    Withheld: When the flag is not a constant, when the tensor leaves the function before it is used, or when one
    statement also computes something that needs its graph.
    """

    code = "GM403"
    name = "volatile"
    summary = "`volatile=True` is ignored, so a graph is built after all."
    before = """
        def evaluate(model, images):
            images = Variable(images, volatile=True)
            scores = model(images)
            return scores.argmax(1)
    """
    after = """
        def evaluate(model, images):
            images = images.detach()
            with torch.no_grad():
                scores = model(images)
            return scores.argmax(1)
    """

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        return variables.unused_import(self, modules, scope)

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("Variable"):
            if variables.is_volatile(op) and variables.wrapped(op) is not None:
                yield self._judge(trace, op)

    def _judge(self, trace: Trace, op: Op) -> Claim:
        site, source = op.site, op.site.source
        plain, _ = variables.equivalent(op)
        tainted = graph.downstream([op], _spreads)
        starts = [user for user in tainted if _starts_graph(user, tainted)]
        runs = [run.reached for event, run in trace.derived(graph.possible_passes).items() if not event.assumed]
        own = [reached for reached in runs if tainted & reached.keys()]
        needed = set().union(*runs)
        if own and all(user in tainted for reached in own for user in reached if user.graph):
            starts = []  # the loss has no other graph, so the program only runs because the flag is ignored
        trains = any(user in needed for user in starts)
        obstacle = _obstacle(trace, op, starts, tainted, needed)
        effect = Effect.CORRECTS if trains else Effect.KEEPS
        if obstacle is not None:
            fixes = [fix("drop the flag, and keep building the graph", Effect.KEEPS, source, plain, guess=Guess.INTENT)]
        elif starts:
            statements = sorted(
                {at.statement for user in starts if (at := user.site.within(site.frame))}, key=tree.start_of
            )
            fixes = [fix("compute it under `torch.no_grad()`", effect, source, *_enclosed(op, statements, plain))]
            fixes += [fix("drop the flag, and keep the graph", Effect.KEEPS, source, plain)] if trains else []
        else:
            fixes = [fix("drop the flag", Effect.KEEPS, source, plain)]
        harm = (
            "gradients flow into this branch"
            if trains
            else "a graph is built here"
            if starts or obstacle
            else "it does nothing"
        )
        return self.claim(
            Severity.WARNING if starts and flag(op.arguments["volatile"]) is not False else Severity.HINT,
            site.span,
            f"`volatile` is ignored, so {harm}",
            related=[(min(starts, key=lambda user: user.time).site if starts else None, "the graph starts here")],
            fixes=fixes,
            advice=f"{obstacle} Put its uses under `torch.no_grad()` by hand.",
            rank=_BY_HAND + bool(starts) if obstacle else _TRAINED if trains else _ENCLOSED if starts else _UNUSED,
        )


def _spreads(op: Op, operand: Operand) -> bool:
    """`.data`, a new `Variable` and `x.volatile = False` each ended the flag's reach."""
    ended = any(user.name == "set volatile" and user.time < op.time for user in operand.tensor.users)
    return not ended and op.name not in ("data", "Variable", "item", "numpy")


def _starts_graph(op: Op, tainted: set[Op]) -> bool:
    if (
        op.graph is False
        or not op.recording
        or (any(o.node in tainted and o.graph for o in op.operands) and op.layer is None)
    ):
        return False
    weights = any(o.graph is not False and o.tensor.root.leaf and o.node not in tainted for o in op.operands)
    return weights or (op.name == "call" and op.stateful and not _has_other_graph(op, tainted))


def _has_other_graph(op: Op, tainted: set[Op]) -> bool:
    return any(
        o.node is not None and o.node not in tainted and o.graph is not False and o.node.name != "leaf"
        for o in op.operands
    )


def _obstacle(trace: Trace, op: Op, starts: list[Op], tainted: set[Op], needed: set[Op]) -> str | None:
    frame, result = op.site.frame, op.result
    if not isinstance(op.arguments["volatile"].expression, ast.Constant):
        return "The flag is not a constant."
    if trace.speculative:
        return "Its uses are not in view."
    kept = result is not None and (result.returned or any(m.stored and m.container for m in result.mentions))
    sites = [user.site.within(frame) for user in starts]
    if (kept and not starts) or None in sites:
        return "It is used outside this function."
    statements = {site.statement for site in sites if site}
    for other in (other for other in trace.ops if other.time > op.time and other.is_in_pass_of(op)):
        at = other.site.within(frame)
        if (
            at is not None
            and at.statement in statements
            and other in needed
            and other.name != "leaf"
            and (
                (other not in tainted and other.graph is not False)
                or (_has_other_graph(other, tainted) and other.layer is None and other.site.frame is frame)
            )
        ):
            return "A statement that uses it also computes something that needs its graph."
    if any(
        at.statement in statements
        for event in trace.backwards
        if (at := event.site.within(frame)) and not event.assumed
    ):
        return "A statement that uses it also runs backward."
    return (
        None
        if all(isinstance(s, ast.Assign | ast.AugAssign | ast.Expr | ast.Return) for s in statements)
        else "It is used in a header."
    )


def _enclosed(op: Op, statements: list[ast.stmt], plain: Rewrite | None) -> list[Rewrite | None]:
    source = op.site.source
    runs: list[list[ast.stmt]] = []
    for statement in statements:
        block = tree.block_of(source, statement)
        if runs and statement in block[1:] and block[block.index(statement) - 1] is runs[-1][-1]:
            runs[-1].append(statement)
        else:
            runs.append([statement])
    rewrites: list[Rewrite | None] = [r for run in runs for r in builders.without_recording(source, run[0], run[-1])]
    # Inside the new block the flag is dropped by the next pass, which finds that it does nothing.
    return [*dict.fromkeys(rewrites), *([] if op.site.statement in statements else [plain])]
