"""Accelerate, and Lightning's Fabric. Both wrap a model, an optimizer or a loader in one that behaves the same."""

from __future__ import annotations

import ast

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.program import Method
from codemods.analysis.facts.values import NONE, External, Value
from codemods.analysis.libraries import training
from codemods.analysis.libraries.registry import models
from codemods.analysis.libraries.torch import autocast, nn
from codemods.analysis.machine import Machine, Model

_WRAP_EACH = ("prepare", "setup", "setup_optimizers", "setup_dataloaders")
_WRAP_ONE = ("prepare_model", "prepare_optimizer", "prepare_data_loader", "unwrap_model", "setup_module", "to_device")
_CLIP = ("clip_grad_norm_", "clip_grad_value_")
_KEEP_NOTHING = ("print", "log", "log_dict")


class Accelerator(Model):
    methods = (*_WRAP_EACH, *_WRAP_ONE, *_CLIP, *_KEEP_NOTHING, "backward", "autocast", "accumulate", "no_sync")

    def attribute(self, m: Machine, name: str, expression: ast.expr | None) -> Value | None:
        return External("torch.device()") if name == "device" else super().attribute(m, name, expression)

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value | None:
        name, given = method.name, arguments.positional
        if name in _WRAP_EACH or name in _WRAP_ONE:
            if arguments.open or not given or "scheduler" in arguments.keywords:
                return None
            for one in given if name not in ("unwrap_model", "to_device") else ():
                nn.parallelize(m, Arguments([one]))
            return given[0].value if len(given) == 1 or name in _WRAP_ONE else arguments.as_tuple()
        if name in _CLIP:
            return m.libraries.call(m, f"torch.nn.utils.{name}", arguments)
        if name == "backward":
            return training.backward(m, arguments)
        if name == "autocast":
            return autocast.Autocast(None, m.site)
        return NONE if name in _KEEP_NOTHING else External("accelerate.context()")


@models("accelerate.*.Accelerator", "lightning.*.Fabric", "lightning_fabric.*.Fabric")
def create(m: Machine, arguments: Arguments) -> Value:
    m.trace.mixed_precision = True  # the launcher can switch it on
    return Accelerator(None, m.site)
