from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.facts.arguments import flag
from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.queries import graph
from codemods.analysis.triggers import when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs import no_grad, variables
from codemods.repairs.plan import fix
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree

_UNUSED, _ENCLOSED, _TRAINED, _BY_HAND = range(4)


class Volatile(Rule):
    """`volatile=True` once kept every operation on a tensor out of the graph. It is now ignored. An evaluation builds
    graphs that it never uses, and a bootstrap target, as in Q-learning, is differentiated along with the prediction.
    The statements in which the tensor meets a model go under `torch.no_grad()`. Detaching the input is no fix, since
    the model's own parameters start a new graph.

    Withheld: When the flag is not a constant, when the tensor leaves the function before it is used, or when one
    statement also computes something that needs its graph.
    """

    summary = "`volatile=True` is ignored, so a graph is built after all."
    triggers = when({"Variable"})
    before = """
        def evaluate(model, images):
            images = Variable(images, volatile=True)
            scores = model(images)
            return scores.argmax(1)
    """
    after = """
        def evaluate(model, images):
            with torch.no_grad():
                scores = model(images)
            return scores.argmax(1)
    """

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("Variable"):
            if variables.is_volatile(op) and variables.wrapped(op) is not None:
                yield self._judge(trace, op)

    def _judge(self, trace: Trace, op: Op) -> Claim:
        site, source = op.site, op.site.source
        plain, _ = variables.equivalent(op)
        tainted = graph.downstream([op], no_grad.spreads)
        starts = [user for user in tainted if no_grad.starts_graph(user, tainted)]
        runs = [run.reached for event, run in trace.derived(graph.possible_walks).items() if not event.assumed]
        own = [reached for reached in runs if tainted & reached.keys()]
        needed = set().union(*runs)
        if own and all(user in tainted for reached in own for user in reached if user.graph):
            starts = []  # the loss has no other graph, so the program only runs because the flag is ignored
        trains = any(user in needed for user in starts)
        obstacle = no_grad.obstacle_to(trace, op, starts, tainted, needed)
        effect = Effect.CORRECTS if trains else Effect.KEEPS
        if obstacle is not None:
            fixes = [fix("drop the flag, and keep building the graph", Effect.KEEPS, source, plain, guess=Guess.INTENT)]
        elif starts:
            statements = sorted(
                {at.statement for user in starts if (at := user.site.within(site.frame))}, key=tree.start_of
            )
            statements = statements if trains else no_grad.bridged(trace, op, statements, tainted, needed)
            bare, _ = variables.equivalent(op, statements)
            fixes = [fix("compute it under `torch.no_grad()`", effect, source, *no_grad.enclosed(op, statements, bare))]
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
