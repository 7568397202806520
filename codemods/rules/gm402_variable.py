from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.facts.trace import Op, Trace
from codemods.analysis.modules import Modules
from codemods.analysis.queries import detaches
from codemods.analysis.resolution import Resolved
from codemods.analysis.triggers import when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs import variables
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Remove
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_UP_TO_CALLERS, _NO_GRAPH, _UNKNOWN, _ACCIDENT, _RELIED_ON = range(5)
_OUTDATED = "`Variable` is no longer needed"


class Variable(Rule):
    """Tensors have been variables since torch 0.4, but `Variable(x)` is not the identity: it shares `x`'s memory and
    drops its graph. It becomes `x` where `x` has no graph or is a loader's batch, and `x.detach()` otherwise, with
    `.requires_grad_()` where the flag was set. The cut is an accident, and is removed, only when backward raises
    because of it, when it keeps every gradient from parameters that an optimizer steps, or when it makes a term of the
    loss a constant. `type(x) == Variable` is never true any more, and becomes an `isinstance` test. The import goes
    once nothing uses it, in any file. `Variable(x).clone()` is left to GM401, and `volatile=True` to GM403.

    Withheld: When `Variable` is called with `*args` or `**kwargs`, or the name is bound to a wrapper that does so.
    """

    summary = "`Variable(...)` is outdated, and may cut a graph by accident."
    triggers = when({"Variable"})
    before = """
        def penalty_input(mixed):
            noise = Variable(torch.randn(4, 8))
            return Variable(mixed, requires_grad=True), noise
    """
    after = """
        def penalty_input(mixed):
            noise = torch.randn(4, 8)
            return mixed.detach().requires_grad_(), noise
    """

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        source, message = scope.source, "`Variable` is imported and not used"
        for statement, alias in variables.unused_imports(modules, scope):
            rewrite = Remove(source.range_of(statement), alias.asname or alias.name)
            yield self.claim(
                Severity.HINT,
                source.span_of(alias),
                message,
                fixes=[fix("remove the import", Effect.KEEPS, source, rewrite, respells=True)],
            )

    def check(self, trace: Trace) -> Iterator[Claim]:
        for op in trace.named("Variable"):
            if variables.wrapped(op) is None:
                yield from self._unreadable(op)
            elif variables.is_volatile(op) or variables.clone_of(op):
                yield self.withdraw(op.site.span, settled=True)
            else:
                yield self._judge(trace, op)

    def check_call(self, call: Resolved, node: ast.Call, name: str) -> Iterator[Claim]:
        match tree.parent_of(call.source, node) if name == "builtins.type" and len(node.args) == 1 else None:
            case ast.Compare(left, [ast.Eq() | ast.Is()], [right]) as test if left is node:
                if any(kind.startswith("torch.") and kind.endswith(".Variable") for kind in call.names_of(right)):
                    torch, imports = builders.torch_name(call.source)
                    rewrite = builders.template(call.source, test, f"isinstance(__0, {torch}.Tensor)", node.args[0])
                    yield self.claim(
                        Severity.WARNING,
                        call.source.span_of(test),
                        "no tensor has the type `Variable` any more, so this is always false",
                        fixes=[fix("test with `isinstance`", Effect.CORRECTS, call.source, *imports, rewrite)],
                    )

    def _unreadable(self, op: Op) -> Iterator[Claim]:
        advice = "Its arguments cannot be seen. Replace it by hand with `.detach()` and `.requires_grad_()`."
        yield self.claim(Severity.HINT, op.site.span, _OUTDATED, advice=advice)
        caller = op.site.frame.caller
        if caller is not None and isinstance(caller.node, ast.Call) and tree.dotted(caller.node.func) == "Variable":
            advice = "The wrapper does more than `Variable`, so replace it by hand with what it does."
            related = [(op.site, "the wrapper calls `Variable` here")]
            yield self.claim(Severity.HINT, caller.span, "this `Variable` is a wrapper", related=related, advice=advice)

    def _judge(self, trace: Trace, op: Op) -> Claim:
        site, expression = op.site, variables.wrapped(op)
        assert expression is not None
        same, cuts = variables.equivalent(op)
        keep = fix("use `.detach()`" if cuts else "drop `Variable`", Effect.KEEPS, site.source, same)
        if not any(operand.graph for operand in op.operands):
            rank = _NO_GRAPH if not cuts else _UP_TO_CALLERS if variables.is_up_to_callers(trace, op) else _UNKNOWN
            settled = not cuts or variables.needs_own_object(op)
            return self.claim(Severity.HINT, site.span, _OUTDATED, fixes=[keep], rank=rank, settled=settled)
        name = tree.quoted(site.source, expression, "its argument")
        relied_on = detaches.reliance(trace, op) is not None
        accident = None if relied_on else variables.accident(trace, op)
        effect = Effect.REPAIRS if accident and accident.raises else Effect.CORRECTS
        bare = builders.template(site.source, site.node, "__0", expression)
        attach = fix(
            "keep the graph", effect, site.source, bare, guess=None if accident else Guess.INTENT, reading="attached"
        )
        if accident is None:
            message = f"this detaches {name}, which its spelling does not show"
            return self.claim(
                Severity.HINT,
                site.span,
                message,
                fixes=[keep, attach],
                rank=_RELIED_ON if trace.entry is None else _UNKNOWN,
                settled=relied_on,
            )
        return self.claim(
            Severity.ERROR if accident.raises else Severity.WARNING,
            site.span,
            f"`Variable` detaches {name}, and cuts the graph",
            related=[(accident.backward.site, accident.reason)],
            fixes=[attach, keep],
            rank=_ACCIDENT,
        )

    def observed(self, fault: faults.VariableCut | faults.VariableNoGraph) -> Iterator[Claim]:
        call = fault.call
        if isinstance(fault, faults.VariableCut):
            if not fault.written and (cut := variables.observed_cut(fault)):
                yield self.claim(cut[0], call.span, cut[1], fixes=[cut[2]], observed=True)
        elif isinstance(call.node, ast.Call) and len(call.node.args) == 1 and not call.node.keywords:
            drop = variables.observed_unwrapping(call, "drop `Variable`", Effect.KEEPS)
            yield from [self.claim(Severity.HINT, call.span, _OUTDATED, fixes=[drop], observed=True)] if drop else []
