from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods import faults
from codemods.analysis.declared import layers as declared
from codemods.analysis.facts.trace import Trace
from codemods.analysis.modules import Modules
from codemods.analysis.table.layers import LAYERS
from codemods.analysis.triggers import BACKWARD, when
from codemods.findings import Severity
from codemods.repairs.training import parameters
from codemods.rules.base import Claim, Rule
from codemods.source.text import Source
from codemods.syntax import tree
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import Scope

_FLAG = "requires_grad"
_MISSPELT = frozenset(
    "require_grad required_grad requires_grads require_grads requires_gradient requiresGrad requires_grad_".split()
)
_LISTINGS = ("children", "modules", "named_children", "named_modules")
_OF_PARAMETERS = ("parameters", "named_parameters")


class FalseFreeze(Rule):
    """`requires_grad` is a flag of tensors. Assigned on a module, it only adds an attribute that torch never reads,
    and so does a misspelling such as `require_grad` on a parameter. The layer goes on getting gradients, and learns if
    an optimizer has it. A module whose own code reads the attribute is left alone, as is one whose parameters are
    frozen properly too.

    Withheld: It is always unsafe, since the results so far came from a layer that was trained.
    """

    summary = "An assignment that is meant to freeze a layer freezes nothing."
    triggers = when(BACKWARD)
    before = """
        encoder = nn.Linear(4, 4)
        encoder.requires_grad = False
    """
    after = before.replace("requires_grad = False", "requires_grad_(False)")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for inner in scope.descendants():
            for statement in inner.statements:
                match statement:
                    case ast.Assign([ast.Attribute(holder, name) as target], value) if _may_freeze(name, value):
                        place = NodeAt(scope.source, target)
                        if [tree.dotted(holder)] == inner.parameters[:1] and (cls := declared.class_of(inner)):
                            if isinstance(value, ast.Constant) and declared.class_has_weights(modules, cls):
                                yield from self._unless_meant(place, of_module=True)
                        elif _is_module(modules, inner, holder):
                            yield from self._unless_meant(place, of_module=True)
                        elif name != _FLAG:  # it does no harm on a tensor that wants no gradient anyway
                            matters = _is_parameter(modules, inner, holder)
                            yield from self._unless_meant(place, of_module=False, matters=matters)

    def check(self, trace: Trace) -> Iterator[Claim]:
        for event in trace.module_flags:
            module, site = event.module, event.site
            row = LAYERS.get(module.library_class or "")
            has_weights = module.cls is not None or module.members is not None or (row is not None and row.weights)
            is_read = module.cls is not None and _reads_own(module.cls.frame.source, _FLAG)
            if has_weights and not is_read and any(not one.assumed for one in trace.backwards):
                yield from self._unless_meant(NodeAt(site.source, site.node), of_module=True)

    def observed(self, fault: faults.FalseFreeze) -> Iterator[Claim]:
        target = fault.assignment
        if not (isinstance(target.node, ast.Attribute) and _is_read(target.source, target.node)):
            yield self._claim(target, of_module=fault.of_module, observed=True)

    def _unless_meant(self, target: NodeAt, *, of_module: bool, matters: bool = True) -> Iterator[Claim]:
        node = target.node
        if isinstance(node, ast.Attribute) and not _is_read(target.source, node) and not _is_frozen_too(target, node):
            yield self._claim(target, of_module=of_module, observed=False, matters=matters)

    def _claim(self, target: NodeAt, *, of_module: bool, observed: bool, matters: bool = True) -> Claim:
        what = "a module has no such flag" if of_module else "the flag is spelt `requires_grad`"
        return self.claim(
            Severity.WARNING if matters else Severity.HINT,
            target.span,
            f"this freezes nothing: {what}",
            fixes=[parameters.freeze(target, of_module=of_module)],
            advice="Call `requires_grad_(False)` on it.",
            observed=observed,
        )


def _may_freeze(name: str, value: ast.expr) -> bool:
    flag = value.value if isinstance(value, ast.Constant) else None
    return flag is False if name == _FLAG else name in _MISSPELT and flag is not True


def _is_listed_by(scope: Scope, node: ast.expr, methods: tuple[str, ...]) -> bool:
    """Whether it is the variable of a loop over what one of these methods gives."""
    loops = (s for s in scope.bindings.get(tree.dotted(node) or "", ()) if isinstance(s, ast.For))
    innermost = [loop for loop in loops if tree.contains(loop, node)][-1:]
    return any(getattr(part, "attr", "") in methods for loop in innermost for part in ast.walk(loop.iter))


def _is_parameter(modules: Modules, scope: Scope, node: ast.expr) -> bool:
    if getattr(node, "attr", "") in ("weight", "bias") or _is_listed_by(scope, node, _OF_PARAMETERS):
        return True
    return any(declared.is_parameter(modules, holder, value) for holder, value in declared.values_of(scope, node))


def _is_module(modules: Modules, scope: Scope, node: ast.expr) -> bool:
    if _is_parameter(modules, scope, node):
        return False
    calls = {f"{tree.dotted(node)}.{method}" for method in (*_LISTINGS, *_OF_PARAMETERS, "eval", "load_state_dict")}
    if calls & scope.own_words.calls or _is_listed_by(scope, node, _LISTINGS):
        return True
    made = [(holder, value) for holder, value in declared.values_of(scope, node) if isinstance(value, ast.Call)]
    return any(declared.has_weights(modules, *pair) or declared.is_container(modules, *pair) for pair in made)


def _reads_own(source: Source, name: str) -> bool:
    methods = (scope for scope in Scope.of(source, source.tree).descendants() if declared.class_of(scope))
    return any(
        f"{receiver}.{name}" in method.own_words.reads for method in methods for receiver in method.parameters[:1]
    )


def _is_read(source: Source, target: ast.Attribute) -> bool:
    if target.attr in (_FLAG, "requires_grad_"):
        return _reads_own(source, target.attr) or bool(tree.reads([source.tree], [tree.dotted(target) or ""]))
    nodes = (node for node in ast.walk(source.tree) if isinstance(node, ast.Attribute) and node.attr == target.attr)
    return any(isinstance(node.ctx, ast.Load) for node in nodes)


def _is_frozen_too(place: NodeAt, target: ast.Attribute) -> bool:
    """Whether the same function freezes its parameters, or those of a module around it."""
    chain = f"{tree.dotted(target.value)}."
    for node in ast.walk(place.scope):
        match node:
            case ast.For(_, ast.Call(ast.Attribute(owner, "parameters" | "named_parameters"))):
                if not any(
                    getattr(part, "attr", "") in (_FLAG, "requires_grad_") and part is not target
                    for part in ast.walk(node)
                ):
                    continue
            case ast.Call(ast.Attribute(owner, "requires_grad_")):
                pass
            case ast.Assign([ast.Attribute(ast.Attribute(owner, "weight"), "requires_grad")]):
                pass
            case _:
                continue
        if chain.startswith(f"{tree.dotted(owner)}."):
            return True
    return False
