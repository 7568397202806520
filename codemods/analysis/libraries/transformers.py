"""Hugging Face Transformers: its models, what they return, and `Trainer`."""

from __future__ import annotations

import ast
import re

from codemods.analysis.facts.arguments import Arguments, flag
from codemods.analysis.facts.program import Method
from codemods.analysis.facts.values import NONE, Sequence, Tensor, Value, options, unknown
from codemods.analysis.interpreter import attributes
from codemods.analysis.libraries import accelerate, training
from codemods.analysis.libraries.registry import CLASSES, FUNCTIONS, RESULT_FIELDS, register
from codemods.analysis.libraries.torch import weights
from codemods.analysis.machine import Machine, Native

_MODEL = re.compile(r"(?!TF|Flax)[A-Z]\w*(Model|For[A-Z]\w+|ModelWith\w+)")
_TRAINERS = ("transformers.*.Trainer", "transformers.*.Seq2SeqTrainer", "trl.*.SFTTrainer")

RESULT_FIELDS.update(
    "loss logits last_hidden_state pooler_output hidden_states attentions start_logits end_logits".split()
)
training.STEPS.update(("compute_loss", "training_step"))


@register(CLASSES, *_TRAINERS)
class Trainer(training.Trainable):
    methods = ("__init__", "train", "training_step", "compute_loss", "_prepare_inputs")

    def construct(self, m: Machine, arguments: Arguments) -> None:
        if (model := arguments.value(0, "model")) is not NONE:
            self.cells["model"] = model

    def attribute(self, m: Machine, name: str, expression: ast.expr | None) -> Value | None:
        if name == "accelerator":
            return self.cells.setdefault(name, accelerate.Accelerator(None, m.site))
        return super().attribute(m, name, expression)

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value | None:
        model, inputs = arguments.value(0, "model"), arguments.value(1, "inputs")
        match method.name:
            case "__init__":
                self.construct(m, arguments)
            case "train":
                self.train(m)
            case "_prepare_inputs":
                return arguments.value(0, "inputs")
            case name if flag(arguments.get(2, "return_outputs")) is False or name == "training_step":
                return training.run_stub(m, f"transformers._{name}", self, model, inputs, Native(training.loss_in))
            case _:
                return None
        return unknown()

    def train(self, m: Machine, batches: Value = NONE) -> None:
        model = attributes.read(m, self, "model")
        for _, one in options(model):
            if isinstance(one, Tensor):
                weights.stand_in(m, one)
        parameters = m.each(model, lambda one: m.call(Method(one, "parameters"), Arguments()))
        optimizer = m.libraries.call(m, "torch.optim.AdamW", Arguments.of(parameters))
        training.run_stub(m, "transformers._train", self, model, training.loader(m, batches), optimizer)


@register(FUNCTIONS, *_TRAINERS)
def _trainer(m: Machine, dotted: str, arguments: Arguments) -> Value:
    trainer = Trainer(None, m.site)
    trainer.construct(m, arguments)
    return trainer


@register(FUNCTIONS, "transformers.**")
def _call(m: Machine, dotted: str, arguments: Arguments) -> Value | None:
    name = dotted.removesuffix(".from_pretrained").removesuffix(".from_config").rpartition(".")[2]
    if "Output" in name and arguments.keywords and not arguments.positional and not arguments.open:
        return _output(arguments)
    return weights.trainable(m, arguments) if _MODEL.fullmatch(name) and "Collator" not in name else None


def _output(arguments: Arguments) -> Value:
    """A position counts only the fields that are not None."""
    fields = sorted(arguments.keywords.items(), key=lambda field: field[1].value is NONE)
    output = Sequence("tuple", tuple(given.value for _, given in fields), False)
    output.names = tuple(name for name, _ in fields)
    return output
