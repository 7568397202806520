"""Lightning, under its present name and as pytorch_lightning. Fabric is in accelerate.py, whose methods it has."""

from __future__ import annotations

import ast

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.heap import join
from codemods.analysis.facts.program import Class, Method, Site
from codemods.analysis.facts.values import (
    FALSE,
    NONE,
    TRUE,
    Const,
    External,
    Mapping,
    Sequence,
    Tensor,
    Value,
    options,
    unknown,
)
from codemods.analysis.interpreter import attributes, names
from codemods.analysis.libraries import training
from codemods.analysis.libraries.registry import CLASSES, models, register
from codemods.analysis.libraries.torch.nn import TorchModule
from codemods.analysis.libraries.torch.optim import TorchOptimizer
from codemods.analysis.machine import Machine, Model, Native
from codemods.analysis.tensors import recorder

_PACKAGES = ("lightning", "pytorch_lightning")
# The hooks of the stub's loop, and the methods that keep no graph of what they are given.
_IDLE = frozenset(
    """on_train_batch_start on_train_batch_end on_before_zero_grad on_after_backward on_before_optimizer_step log
    log_dict print save_hyperparameters""".split()
)
_OWN = {"backward", "manual_backward", "optimizers", "toggle_optimizer", "untoggle_optimizer", "freeze", "unfreeze"}

training.STEPS.add("training_step")


@register(CLASSES, "*.LightningModule")
class LightningModule(TorchModule, training.Trainable):
    def __init__(self, cls: Class | None, site: Site | None, library_class: str | None = None) -> None:
        super().__init__(cls, site, library_class)
        self.methods = {*self.methods, *_IDLE, *_OWN}
        self._optimizers: tuple[Value, ...] | None = None  # empty if they are not known
        self._paused: list[Tensor] = []

    def attribute(self, m: Machine, name: str, expression: ast.expr | None) -> Value | None:
        if name == "automatic_optimization":
            calls_backward = self.cls is not None and "manual_backward" in self.cls.scope.words
            return unknown() if calls_backward else TRUE  # code that is not read has switched it off
        return External("torch.device()") if name == "device" else super().attribute(m, name, expression)

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value | None:
        match method.name:
            case "backward" | "manual_backward":
                return training.backward(m, arguments)
            case "optimizers":
                found = self.optimizers(m)
                return found[0] if len(found) == 1 else Sequence("list", found) if found else unknown()
            case "toggle_optimizer":
                self._toggle(m, arguments.value(0, "optimizer"))
            case "untoggle_optimizer":
                while self._paused:
                    recorder.make_leaf(m, self._paused.pop(), True)
            case "freeze" | "unfreeze":
                wanted = Arguments.of(TRUE if method.name == "unfreeze" else FALSE)
                super().call_method(m, Method(self, "requires_grad_"), wanted)
            case name if name not in _IDLE:
                return super().call_method(m, method, arguments)
        return NONE

    def optimizers(self, m: Machine) -> tuple[Value, ...]:
        if self._optimizers is None:
            self._optimizers, configure = (), attributes.known_attribute(m, self, "configure_optimizers")
            with names.evaluate_at_definition(m, m.frame, m.statement):
                made = (
                    [(guard, _listed(one)) for guard, one in options(m.call(configure, Arguments()))]
                    if configure
                    else []
                )
            if len({len(found) for _, found in made}) == 1:
                self._optimizers = tuple(join([(g, found[at]) for g, found in made]) for at in range(len(made[0][1])))
        return self._optimizers

    def _toggle(self, m: Machine, active: Value) -> None:
        """The other optimizers' parameters want no gradient until `untoggle_optimizer`."""
        known = [one for one in self.optimizers(m) if isinstance(one, TorchOptimizer) and one.record]
        owned = {one: one.record.leaves for one in known if one.record}
        own = owned.get(active) if isinstance(active, TorchOptimizer) else None
        for leaf in {leaf: None for leaves in owned.values() for leaf in leaves} if len(self.optimizers(m)) > 1 else ():
            if leaf.graph and leaf not in (own or ()):
                self._paused.append(recorder.make_leaf(m, leaf, None if own is None else False))

    def train(self, m: Machine, batches: Value = NONE) -> None:
        optimizers = Sequence("list", self.optimizers(m) or (unknown(),))
        training.run_stub(m, "lightning._fit", self, training.loader(m, batches), optimizers, Native(training.loss_in))


def _listed(made: Value) -> tuple[Value, ...]:
    """The optimizers in any of the forms that `configure_optimizers` may return."""
    if isinstance(made, Mapping):
        return (made.cells["optimizer"],) if "optimizer" in made.cells else ()
    if not isinstance(made, Sequence):
        return (made,) if all(isinstance(one, TorchOptimizer) for _, one in options(made)) else ()
    items = made.items.values if made.items.exact else ()
    if items and isinstance(items[0], Sequence):  # the optimizers, then the schedulers
        return _listed(items[0])
    return tuple(item.cells.get("optimizer") or unknown() if isinstance(item, Mapping) else item for item in items)


class Trainer(Model):
    methods = ("fit",)

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value | None:
        module = arguments.value(0, "model")
        if not isinstance(module, LightningModule):
            return None
        for hook in ("setup", "on_fit_start", "on_train_start", "on_train_epoch_start"):
            if found := attributes.known_attribute(m, module, hook):
                m.call(found, Arguments.of(Const("fit")))
        module.train(m, arguments.value(1, "train_dataloaders"))
        return NONE


@models(*(f"{package}.*.Trainer" for package in _PACKAGES))
def _trainer(m: Machine, arguments: Arguments) -> Value | None:
    m.trace.mixed_precision |= arguments.open or "precision" in arguments.keywords
    return Trainer(None, m.site)
