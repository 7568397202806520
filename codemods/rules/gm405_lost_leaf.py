from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from codemods import faults
from codemods.analysis.facts.arguments import flag
from codemods.analysis.facts.heap import same
from codemods.analysis.facts.trace import Marker, Op, Trace
from codemods.analysis.queries import graph, other_uses, paths
from codemods.analysis.table.schema import Memory
from codemods.analysis.triggers import FLAGS, flows, when
from codemods.findings import Effect, Guess, Severity
from codemods.repairs import detach, leaves
from codemods.repairs.leaves import FLAG_LAST
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rules.base import Claim, Rule
from codemods.syntax import words
from codemods.syntax.scopes import Scope, targets_of

_MESSAGE = "this is computed from a leaf, and is not one itself"
_USES: dict[str, str] = {
    Marker.OPTIMISE: "an optimizer refuses it",
    Marker.READ_GRAD: "its `.grad` stays empty",
    Marker.MEMBER: "it is not among the module's parameters, and never learns",
}


class LostLeaf(Rule):
    """Scaling or converting a tensor after `requires_grad=True` gives a new tensor that is no leaf. The real leaf has
    no name, so an optimizer refuses the result, its `.grad` stays `None`, and a module does not list it as a
    parameter. The fix does the same arithmetic first and sets the flag, or applies `nn.Parameter`, last. Nor
    can the flag of a computed tensor be assigned or cleared. Where it is cleared, the fix detaches the tensor.

    Withheld: When the real leaf has a name of its own, so that either could be the one to train. It is unsafe in
    a helper that converts other values too, and for an attribute that other code assigns or writes, which a parameter
    refuses. Detaching a tensor whose flag is set is unsafe, since its graph may be wanted.
    """

    summary = "A tensor is converted or scaled after it was made a leaf, and then treated as one."
    triggers = when(FLAGS | {"Parameter"}, {"optim", "grad"}) + when(flows({"Parameter"}, into=[words.KEEPS]))
    triggers += when({"requires_grad", "requires_grad_"}, {"requires_grad="}, {"Add", "Mult", "clone"})
    before = """
        canvas = torch.randn(4, requires_grad=True) * 0.1
        optimizer = torch.optim.SGD([canvas], lr=0.3)
    """
    after = before.replace("torch.randn(4, requires_grad=True) * 0.1", "(torch.randn(4) * 0.1).requires_grad_()")

    def check(self, trace: Trace) -> Iterator[Claim]:
        yield from self._refused_flags(trace)
        for use in trace.named(*_USES):
            for operand in use.operands:
                tensor = operand.tensor
                chain = _chain(operand.node) if operand.graph and not tensor.leaf else None
                if not chain or any(user.name == "retain_grad" for user in tensor.users):
                    continue
                leaf = chain[-1].result
                assert leaf is not None
                anonymous = len([user for user in leaf.users if user.name not in (Marker.LEAF, "requires_grad")]) == 1
                anonymous &= leaf.origin is None or leaf.origin.name != "weight"  # its layer holds it
                anonymous &= all(m.time < chain[0].time for m in leaf.mentions) and not any(
                    m.container for m in leaf.mentions
                )
                if (not anonymous and use.name != Marker.OPTIMISE) or (
                    use.name == Marker.MEMBER and not leaf.parameter
                ):
                    continue
                certain = any(_copies(op) for op in chain[:-1])
                raises = use.name == Marker.OPTIMISE
                effect = Effect.REPAIRS if raises else Effect.CORRECTS
                if certain or any(op.name in ("to", "type", "type_as") and not _repeats(op) for op in chain):
                    flagged = leaves.flag_last(chain, effect) if anonymous else None
                    if flagged and _also_converts_others(trace, chain[0]):
                        flagged = replace(flagged, guess=Guess.FACT)
                    if flagged and use.name == Marker.MEMBER and _is_changed_elsewhere(use):
                        flagged = replace(flagged, guess=Guess.INTENT)
                    yield self.claim(
                        Severity.HINT if not certain else Severity.ERROR if raises else Severity.WARNING,
                        chain[0].site.span,
                        _MESSAGE if certain else "if this converts the leaf, the result is not a leaf",
                        related=[(use.site, _USES[use.name])],
                        fixes=[flagged],
                        advice="Give the optimizer the leaf, and compute this from it in each step.",
                        doubt=paths.doubt(trace, use, operand.guard, *chain),
                    )

    def _refused_flags(self, trace: Trace) -> Iterator[Claim]:
        """Only `requires_grad_(True)` passes on a tensor that is no leaf."""
        for op in trace.named("requires_grad"):
            wanted, is_call = flag(op.arguments["wanted"], None), isinstance(op.site.node, ast.Call)
            for operand in op.operands if wanted is False or not is_call else ():
                made = operand.tensor.origin
                if operand.graph and made and made.row and made.graph and not operand.tensor.leaf and _copies(made):
                    yield self.claim(
                        Severity.ERROR if graph.records_gradients(trace) else Severity.WARNING,
                        op.site.span,
                        "only a leaf's `requires_grad` can be changed, and this is computed from one",
                        related=[(made.site, "it gets its graph here")],
                        fixes=[detach.for_flag(op, wanted)],
                        advice="Detach it to make it a leaf, or leave the flag alone to keep its graph.",
                        assuming=trace,
                        doubt=paths.doubt(trace, op, made, operand.guard),
                    )

    def observed(self, fault: faults.LostLeaf) -> Iterator[Claim]:
        made = fault.made
        if made.expression is not None:
            rewrite = builders.template(made.source, made.node, "__0.detach().requires_grad_()", made.node)
            fixes = [fix(FLAG_LAST, Effect.CORRECTS, made.source, rewrite, guess=Guess.FACT)]
            related = [(fault.use, "it is treated as a leaf here")]
            yield self.claim(Severity.WARNING, made.span, _MESSAGE, related=related, fixes=fixes, observed=True)


def _chain(op: Op | None) -> list[Op] | None:
    """The operations from this one back to its one leaf, if each has no other input with a graph."""
    chain: list[Op] = []
    while op is not None and op.name != Marker.LEAF and len(chain) < 8:
        inputs = [operand for operand in op.operands if operand.graph]
        if len(inputs) != 1 or op.row is None or op.layer is not None or op.row.shape == "reduce":
            return None
        chain.append(op)
        op = inputs[0].node
    return [*chain, op] if chain and op is not None and op.name == Marker.LEAF else None


def _also_converts_others(trace: Trace, op: Op) -> bool:
    """Whether the same expression takes other values too, which a new leaf would cut off or make trainable."""
    results = (run.result for run in other_uses.runs_at(trace, op) if run.name == op.name and run.result)
    others = (
        result
        for result in results
        if result is not op.result and result.origin and result.origin.site.frame is not op.site.frame
    )
    return not all(_chain(result.origin) and any(user.name in _USES for user in result.users) for result in others)


def _is_changed_elsewhere(store: Op) -> bool:
    """Whether the file also assigns a tensor to that attribute, or writes to it, which a parameter refuses."""
    site = store.site
    names = {target.attr for target in targets_of(site.statement) if isinstance(target, ast.Attribute)}
    others = (one for scope in Scope.of(site.source, site.source.tree).descendants() for one in scope.statements)
    changed = (part for statement in others if statement is not site.statement for part in _changed_by(statement))
    return any(isinstance(part, ast.Attribute) and part.attr in names for part in changed)


def _changed_by(statement: ast.stmt) -> list[ast.expr]:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(target, method))) if method.endswith("_"):
            targets = [target]
        case ast.Assign([ast.Attribute()], ast.Constant(None)):
            targets = []
        case ast.Assign([ast.Attribute()], value) if "Parameter" in words.Words([value]).features:
            targets = []
        case _:
            targets = list(targets_of(statement))
    return [target.value if isinstance(target, ast.Subscript) else target for target in targets]


def _copies(op: Op) -> bool:
    """Whether the result is known to be another tensor than the input."""
    result = op.result
    if op.row is None or result is None or op.row.memory is not Memory.CONVERTED:
        return True
    if op.name == "cuda":
        return not any(_may_be_on_device(operand.node) for operand in op.operands)
    return result.may_alias is None and result.parent is None


def _repeats(conversion: Op) -> bool:
    """Whether the leaf's data was last converted in just this way, or made on that device."""
    wanted = [given.value for name, given in conversion.arguments.items() if name != "input"]
    op = conversion.operands[0].node if conversion.operands else None
    while op is not None and op.operands and op.name in (Marker.LEAF, "Parameter"):
        op = op.operands[0].node
    earlier = op.arguments.items() if op is not None else ()
    made = [given.value for name, given in earlier if name == "device" or (op and op.name == "to" and name != "input")]
    return len(made) == len(wanted) > 0 and all(map(same, made, wanted))


def _may_be_on_device(op: Op | None, depth: int = 8) -> bool:
    """Whether the value was moved or placed before, so that `.cuda()` may return it as it is."""
    if op is None or not depth:
        return False
    placed = op.name in ("cuda", "to", "type", "type_as") or "device" in op.arguments
    return placed or (op.name != "cpu" and any(_may_be_on_device(o.node, depth - 1) for o in op.operands[:2]))
