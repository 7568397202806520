from __future__ import annotations

from collections.abc import Iterator

from codemods.analysis.facts.trace import Trace
from codemods.analysis.facts.values import NONE
from codemods.analysis.triggers import when
from codemods.findings import Severity
from codemods.repairs import plain_losses
from codemods.repairs.plain_losses import HELPERS
from codemods.rules.base import Claim, Rule

_PARTS = {
    "log_softmax": ("log_softmax",),
    "LogSoftmax": ("log_softmax",),
    "nll_loss": ("nll",),
    "NLLLoss": ("nll",),
    "cross_entropy": ("log_softmax", "nll"),
    "CrossEntropyLoss": ("log_softmax", "nll"),
}
_WEIGHTS = frozenset({"weight", "#2", "module weight", "module #0"})


class MindsporeSecondOrder(Rule):
    """MindSpore has no derivative for the gradient of its log-softmax or of its negative log-likelihood, so a function
    of a gradient cannot be differentiated when either is in the loss. The same loss runs when it is spelled out with
    `exp`, `log`, `sum` and a one-hot product. A loss with class weights takes another route, and is not reported.
    So does one with soft targets or scores of three dimensions, which is reported because shapes are not followed.

    Withheld: When the call has any option but a known axis or reduction. Otherwise it is unsafe, because the plain
    form counts the labels that MindSpore ignores (-100) in its mean.
    """

    summary = "MindSpore's log-softmax or NLL loss is differentiated twice."
    triggers = when({"mindspore"})
    before = """
        import mindspore


        def loss(scores):
            return mindspore.ops.log_softmax(scores).sum()


        def sharpness(scores):
            return mindspore.grad(loss)(scores).square().sum()


        mindspore.grad(sharpness)(mindspore.ops.ones((2, 3)))
    """
    after = before.replace("mindspore.ops.log_softmax", "plain_log_softmax").replace(
        "def loss(", HELPERS["log_softmax"].replace("\t", "    ").replace("\n ", "\n         ") + "\n        def loss("
    )

    def check(self, trace: Trace) -> Iterator[Claim]:
        for name, parts in _PARTS.items():
            for op in trace.named(f"mindspore.{name}"):
                weights = (op.arguments[key].value for key in _WEIGHTS & op.arguments.keys())
                if "nll" in parts and any(weight is not NONE for weight in weights):
                    continue
                yield self.claim(
                    Severity.ERROR,
                    op.site.span,
                    f"MindSpore cannot differentiate `{name}` twice",
                    fixes=[plain_losses.spelled_out(op, parts)],
                    advice="Write the loss with `exp`, `log`, `sum` and a one-hot product.",
                )
