from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from codemods.analysis.modules import Modules
from codemods.findings import Effect, Fix, Guess, Severity, Span
from codemods.repairs.migration import functions
from codemods.repairs.plan import fix
from codemods.rules.base import Claim, Rule
from codemods.syntax.places import NodeAt
from codemods.syntax.scopes import Scope

_STEPS = "Make its methods static, give `forward` the constructor's arguments, and call `.apply`."


class LegacyFunction(Rule):
    """An `autograd.Function` was once instantiated and then called. Since torch 1.5 that raises. Its methods become
    static and take a context. The constructor's arguments follow the inputs of `forward`, its statements move there,
    and `backward` returns `None` for each. Every `Fn(a)(x)` in the project becomes `Fn.apply(x, a)`. An
    instance with arguments that is kept for later becomes a lambda, so save the model's state dict and not the model.

    Withheld: When the program reads an attribute of the instance, or passes it to code that is not in view. Also when
    the class has properties or special methods, or takes `*args` beside a constructor's arguments.
    """

    summary = "An old-style `autograd.Function` is called as an instance."
    dating = True
    before = """
        class Reverse(torch.autograd.Function):
            def __init__(self, scale):
                self.scale = scale

            def forward(self, x):
                return x.view_as(x)

            def backward(self, grad):
                return -self.scale * grad


        features = Reverse(0.1)(features)
    """
    after = """
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, scale):
                ctx.scale = scale
                return x.view_as(x)

            @staticmethod
            def backward(ctx, grad):
                return -ctx.scale * grad, None


        features = Reverse.apply(features, 0.1)
    """

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        scopes = scope.descendants() if not scope.words.isdisjoint({"Function", "InplaceFunction"}) else []
        classes = [functions.OldFunction(cls) for cls in scopes if functions.is_function(modules, cls)]
        old = [function for function in classes if not function.is_static]
        names = functions.called_twice(scope).union(function.cls.name for function in classes)
        made = [*functions.instances(modules, scope, names), *_elsewhere(modules, scope, old)]
        joint: dict[Scope, Fix | None] = {}
        for function in old:
            claim = self._class(function, [one for one in made if one.function.cls.key == function.cls.key])
            if function.has_state and claim.finding:
                joint[function.cls] = next(iter(claim.finding.fixes), None)
            yield claim
        for instance in (one for one in made if one.calls):
            function, source = instance.function, instance.at.source
            is_stuck = not function.is_static and function.has_state and function.obstacle is not None
            alone = None if is_stuck else fix("call `.apply`", Effect.REPAIRS, source, instance.rewrite)
            is_joint = function.cls in joint and (source is scope.source or joint[function.cls] is None)
            claim = self._call(instance, joint[function.cls] if is_joint else alone)
            yield replace(claim, rank=claim.rank + (function.cls in joint))  # the class's own file knows all its uses

    def _call(self, instance: functions.Instance, mend: Fix | None) -> Claim:
        at, function = instance.at, instance.function
        is_direct = instance.calls[0].func is instance.made
        return self.claim(
            Severity.ERROR,
            at.source.span_of(instance.calls[0]) if is_direct else at.span,
            f"`{function.cls.name}` is an autograd Function, and calling an instance of one raises",
            related=[(NodeAt(at.source, call), "it is called here") for call in instance.calls],
            fixes=[mend],
            advice=_STEPS,
            dates=None if function.is_static else "1.1",  # static methods had long been the documented way
        )

    def _class(self, function: functions.OldFunction, made: list[functions.Instance]) -> Claim:
        """Through `.apply` it works as it is, unless it needs its constructor. Its calls then change along with it."""
        source, forward = function.cls.source, function.methods["forward"]
        start, is_broken = source.range_of(forward)[0], function.has_state and any(one.calls for one in made)
        obstacle = function.obstacle
        if obstacle is None and not all(one.rewrite for one in made):
            obstacle = "An instance of it is used for more than calls."
        guess = Guess.FACT if function.has_state and not is_broken else None  # its users are not in view
        calls = [one.rewrite for one in made if is_broken and one.at.source is source]
        rewrites = [None] if obstacle else [*function.conversion(), *calls]
        effect = Effect.REPAIRS if is_broken else Effect.KEEPS
        return self.claim(
            Severity.ERROR if is_broken else Severity.HINT,
            Span(source.path, start, source.text.index("(", start)),
            f"`{function.cls.name}` is an old-style autograd Function",
            fixes=[fix("make its methods static", effect, source, *rewrites, guess=guess)],
            advice=f"{obstacle or 'No call of it is in view.'} {_STEPS}",
        )


def _elsewhere(modules: Modules, scope: Scope, old: list[functions.OldFunction]) -> Iterator[functions.Instance]:
    """A package's `__init__` or a star import may pass a class on."""
    paths, seen = [scope.source.path] if old else [], {scope.source.path}
    for path in paths:
        for importer in (other for other in modules.project.importers(path) if other not in seen):
            seen.add(importer)
            if (other := modules.scope(importer)) is not None:
                yield from functions.instances(modules, other, {function.cls.name for function in old})
                paths += [importer] if importer.endswith("__init__.py") or "*" in other.bindings else []
