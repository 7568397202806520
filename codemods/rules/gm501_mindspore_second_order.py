from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis import syntax
from codemods.analysis.trace import Op, Trace
from codemods.findings import Effect, Fix, Guess, Severity
from codemods.rewrites import choices
from codemods.rules.base import Claim, Rule, fix

_PARTS = {
    "log_softmax": ("log_softmax",),
    "LogSoftmax": ("log_softmax",),
    "nll_loss": ("nll",),
    "NLLLoss": ("nll",),
    "cross_entropy": ("log_softmax", "nll"),
    "CrossEntropyLoss": ("log_softmax", "nll"),
}
_HELPERS = {
    "log_softmax": (
        "def plain_log_softmax(logits, axis=-1):\n"
        "\tshifted = logits - mindspore.ops.stop_gradient(logits.max(axis=axis, keepdims=True))\n"
        "\treturn shifted - shifted.exp().sum(axis=axis, keepdims=True).log()\n\n"
    ),
    "nll": (
        "def plain_nll_loss(log_probs, labels):\n"
        "\tchosen = mindspore.ops.one_hot(labels, log_probs.shape[-1]).astype(log_probs.dtype)\n"
        "\treturn -(log_probs * chosen).sum(axis=-1).mean()\n\n"
    ),
}


class MindsporeSecondOrder(Rule):
    """MindSpore has no derivative for the gradient of its log-softmax or of its negative log-likelihood, so a function
    of a gradient cannot be differentiated when either is in the loss. The same loss runs when it is spelled out with
    `exp`, `log`, `sum` and a one-hot product.

    Withheld: When the loss has class weights or any other option. Otherwise it is unsafe, because the plain form takes
    two-dimensional scores and class numbers, and ignores no label.
    """

    code = "GM501"
    name = "mindspore-second-order"
    summary = "MindSpore's log-softmax or NLL loss is differentiated twice."
    before = """
        import mindspore


        def loss(scores):
            return mindspore.ops.log_softmax(scores).sum()


        def sharpness(scores):
            return mindspore.grad(loss)(scores).square().sum()


        mindspore.grad(sharpness)(mindspore.ops.ones((2, 3)))
    """
    after = before.replace("mindspore.ops.log_softmax", "plain_log_softmax").replace(
        "def loss(", _HELPERS["log_softmax"].replace("\t", "    ").replace("\n ", "\n         ") + "\n        def loss("
    )

    def check(self, trace: Trace) -> Iterator[Claim]:
        for name, parts in _PARTS.items():
            for op in trace.named(f"mindspore.{name}"):
                yield self.claim(
                    Severity.ERROR,
                    op.site.span,
                    f"MindSpore cannot differentiate `{name}` twice",
                    fixes=[_spelled_out(op, parts)],
                    advice="Write the loss with `exp`, `log`, `sum` and a one-hot product.",
                )


def _spelled_out(op: Op, parts: tuple[str, ...]) -> Fix | None:
    source, call = op.site.source, op.site.node
    given = [argument.expression for argument in op.arguments.values() if argument.expression is not None]
    options = [name for name in op.arguments if not name.startswith("#") and name not in ("axis", "dim")]
    if not isinstance(call, ast.Call) or options or not 1 <= len(given) <= 2 or ("nll" in parts and len(given) != 2):
        return None
    if "nll" not in parts:
        text = f"plain_log_softmax({', '.join(f'__{n}' for n in range(len(given)))})"
    else:
        text = f"plain_nll_loss({'plain_log_softmax(__0)' if 'log_softmax' in parts else '__0'}, __1)"
    top = syntax.in_block(source.tree.body, call)
    assert top is not None
    first = next(s for s in source.tree.body if s is top or not isinstance(s, ast.Import | ast.ImportFrom | ast.Expr))
    imported = any(
        isinstance(s, ast.Import) and any(a.name == "mindspore" and not a.asname for a in s.names)
        for s in source.tree.body
    )
    missing = [_HELPERS[part] for part in parts if _HELPERS[part].partition("(")[0] not in source.text]
    code = "\n".join([*([] if imported else ["import mindspore\n\n"]), *missing])
    helpers = [choices.beside(source, first, code)] if code else []
    rewrite = choices.template(source, call, text, *given)
    return fix("spell the loss out", Effect.REPAIRS, source, *helpers, rewrite, guess=Guess.FACT)
