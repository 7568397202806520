from __future__ import annotations

import ast
from collections.abc import Iterator
from copy import copy

from codemods.analysis.facts.arguments import Argument, flag
from codemods.analysis.facts.program import Site
from codemods.analysis.facts.trace import Marker, Op, Trace
from codemods.analysis.facts.values import TRUE, Tensor
from codemods.analysis.modules import Modules
from codemods.analysis.queries import graph
from codemods.analysis.resolution import Resolved
from codemods.analysis.triggers import when
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.repairs import no_grad
from codemods.repairs.migration import imports, uses
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Remove
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.scopes import Scope


class IndirectVolatile(Rule):
    """`x.volatile = True` once kept all that was computed from `x` out of the graph, and so did a helper or a lambda
    that passed `volatile=True` on to `Variable`. Both are now ignored. The statements in which the tensor meets a model
    go under `torch.no_grad()`. A test of `x.volatile`, which is always false, becomes `not torch.is_grad_enabled()`.
    `Variable(x, volatile=True)` itself is GM403's.

    Withheld: When the tensor leaves the function before it is used, or when one statement also computes something that
    needs its graph.
    """

    summary = "`volatile` is set as an attribute or through a helper, and is ignored."
    triggers = when({"volatile", "volatile="})
    before = """
        def evaluate(model, images):
            images.volatile = True
            return model(images)
    """
    after = """
        def evaluate(model, images):
            with torch.no_grad():
                return model(images)
    """

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named(Marker.SET_VOLATILE):
            if _sets(op, True) and len(op.operands) == 1:
                tensor = op.operands[0].tensor
                users = [user for user in tensor.users if user.time > op.time and (user.row or user.name == "call")]
                yield from self._judge(trace, op, op.site, tensor, users)
        flags = [op for op in trace.named(Marker.SET_VOLATILE, "Variable") if _is_set(op)]
        for op in trace.named(Marker.SET_VOLATILE):
            if flags:  # until those are mended, it shows where their effect ended
                yield self.withdraw(op.site.span, 0)
            elif _sets(op, False) and all(o.tensor.is_tensor for o in op.operands):
                source = op.site.source
                fixes = [fix("remove it", Effect.KEEPS, source, Remove(source.range_of(op.site.statement)))]
                yield self.claim(Severity.HINT, op.site.span, "`volatile` is ignored", fixes=fixes, rank=-1)
        for op in trace.named("Variable"):
            given = op.arguments.get("volatile")
            if op.result and flag(given, False) and (site := _asking(op)):
                yield from self._judge(trace, op, site, op.result, [op])

    def _judge(self, trace: Trace, op: Op, site: Site, tensor: Tensor, first: list[Op]) -> Iterator[Claim]:
        tainted = graph.downstream(first, no_grad.spreads)
        starts = [user for user in tainted if no_grad.starts_graph(user, tainted)]
        runs = [run.reached for event, run in trace.derived(graph.possible_walks).items() if not event.assumed]
        own = [reached for reached in runs if tainted & reached.keys()]
        if not starts or (own and all(user in tainted for reached in own for user in reached if user.graph)):
            return  # or the loss has no other graph, and the program only runs because the flag is ignored
        flagged = copy(op)  # as if `Variable(x, volatile=True)` stood here
        flagged.site, flagged.result = site, tensor
        flagged.arguments = {"volatile": Argument(TRUE, ast.Constant(True))}
        needed = set().union(*runs)
        obstacle = no_grad.obstacle_to(trace, flagged, starts, tainted, needed)
        trains = any(user in needed for user in starts)
        mend = None if obstacle else _enclosed(op, site, starts, trains)
        yield self.claim(
            Severity.WARNING,
            site.span,
            f"`volatile` is ignored, so {'gradients flow into this branch' if trains else 'a graph is built here'}",
            related=[(min(starts, key=lambda user: user.time).site, "the graph starts here")],
            fixes=[mend],
            advice=f"{obstacle or ''} Put its uses under `torch.no_grad()` by hand.".lstrip(),
            rank=3 if obstacle else 1 + trains,
            dates="0.4",
        )

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at in uses.nodes(modules, scope, {"volatile"}) if "torch" in scope.packages else ():
            outer = uses.parent(at)
            is_negated = isinstance(outer, ast.UnaryOp) and isinstance(outer.op, ast.Not)
            is_tested = is_negated or getattr(outer, "test", None) is at.node
            if isinstance(at.node, ast.Attribute) and is_tested and _is_parameter(at, at.node.value):
                enabled, needed = imports.spelled(at, "torch.is_grad_enabled")
                rewrite = builders.template(
                    at.source, outer if is_negated else at.node, "not " * (not is_negated) + f"{enabled}()"
                )
                fixes = [
                    fix("ask for the gradient mode", Effect.CORRECTS, at.source, rewrite, *needed, guess=Guess.INTENT)
                ]
                advice = "Test `not torch.is_grad_enabled()`, once its callers use `torch.no_grad()`."
                yield self.claim(
                    Severity.HINT, at.span, "a tensor's `volatile` is always false", fixes=fixes, advice=advice
                )


def _is_parameter(at: Resolved, node: ast.expr) -> bool:
    """A global or `self` is likelier to hold options than to be a tensor."""
    return isinstance(node, ast.Name) and node.id in at.around.untyped_parameters


def _sets(op: Op, value: bool) -> bool:
    match op.site.statement:
        case ast.Assign([ast.Attribute(attr="volatile")], ast.Constant(given)):
            return given is value
    return False


def _is_set(op: Op) -> bool:
    return flag(op.arguments.get("volatile")) is not False if op.name == "Variable" else not _sets(op, False)


def _asking(op: Op) -> Site | None:
    """The call of a helper that wrote the flag out."""
    for site in op.site.stack():
        given = (
            [*site.node.args, *(word.value for word in site.node.keywords)] if isinstance(site.node, ast.Call) else []
        )
        if any(isinstance(one, ast.Constant) and one.value is True for one in given):
            return None if site is op.site else site
    return None


def _enclosed(op: Op, site: Site, starts: list[Op], trains: bool) -> Fix | None:
    statements = sorted({at.statement for user in starts if (at := user.site.within(site.frame))}, key=tree.start_of)
    flagged = copy(op)
    flagged.site = site
    rewrites = [rewrite for rewrite in no_grad.enclosed(flagged, statements, None) if rewrite]
    rewrites += [Remove(site.source.range_of(site.statement))] if op.name == Marker.SET_VOLATILE else []
    return fix(
        "compute it under `torch.no_grad()`", Effect.CORRECTS if trains else Effect.KEEPS, site.source, *rewrites
    )
