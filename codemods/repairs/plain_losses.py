"""Spells MindSpore's log-softmax and NLL out in operations that it can differentiate twice."""

from __future__ import annotations

import ast

from codemods.analysis.facts.trace import Op
from codemods.analysis.facts.values import Const, whole_number
from codemods.findings import Effect, Fix, Guess
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_AXES = ("axis", "dim")
_REDUCTIONS: dict[object, str] = {"mean": "", "sum": ', "sum"', "none": ', "none"'}
HELPERS = {
    "log_softmax": (
        "def plain_log_softmax(logits, axis=-1):\n"
        "\tshifted = logits - mindspore.ops.stop_gradient(logits.max(axis=axis, keepdims=True))\n"
        "\treturn shifted - shifted.exp().sum(axis=axis, keepdims=True).log()\n\n"
    ),
    "nll": (
        'def plain_nll_loss(log_probs, labels, reduction="mean"):\n'
        "\tif labels.ndim < log_probs.ndim:\n"
        "\t\tlabels = mindspore.ops.one_hot(labels, log_probs.shape[1], axis=1)\n"
        "\t# Axes are kept and then indexed: MindSpore's second derivative is wrong where a sum drops one.\n"
        "\tlosses = -(log_probs * labels.astype(log_probs.dtype)).sum(axis=1, keepdims=True)\n"
        '\tif reduction == "none":\n'
        "\t\treturn losses[:, 0]\n"
        "\ttotal = losses.sum(axis=tuple(range(losses.ndim)), keepdims=True)[(0,) * losses.ndim]\n"
        '\treturn total if reduction == "sum" else total / losses.size\n\n'
    ),
}


def _template(op: Op, parts: tuple[str, ...]) -> tuple[str, list[ast.expr]] | None:
    """The plain form of the call, and the expressions that fill it."""
    call = op.site.node
    if not isinstance(call, ast.Call) or any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    given, keywords = list(call.args), {keyword.arg: keyword.value for keyword in call.keywords}
    options = {name.removeprefix("module "): one.value for name, one in op.arguments.items() if name[0] != "#"}
    if None in keywords:
        return None
    if "nll" in parts:
        reduction = options.pop("reduction", Const("mean"))
        suffix = _REDUCTIONS.get(reduction.value) if isinstance(reduction, Const) else None
        if options or suffix is None or len(given) != 2:
            return None
        return f"plain_nll_loss({'plain_log_softmax(__0, 1)' if 'log_softmax' in parts else '__0'}, __1{suffix})", given
    if not options.keys() <= {"#0", *_AXES} or not given or len(given) + len(options) > 2:
        return None
    given += keywords.values()
    filling = [f"__{position}" for position in range(len(given))]
    if options and not keywords:  # the axis was given to the module
        axis = whole_number(next(iter(options.values())))
        if axis is None:
            return None
        filling.append(str(axis))
    return f"plain_log_softmax({', '.join(filling)})", given


def spelled_out(op: Op, parts: tuple[str, ...]) -> Fix | None:
    source, call = op.site.source, op.site.node
    plain = _template(op, parts)
    if plain is None:
        return None
    top = tree.in_block(source.tree.body, call)
    assert top is not None
    first = next(s for s in source.tree.body if s is top or not isinstance(s, ast.Import | ast.ImportFrom | ast.Expr))
    imported = any(
        isinstance(s, ast.Import) and any(a.name == "mindspore" and not a.asname for a in s.names)
        for s in source.tree.body
    )
    defined = Scope.of(source, source.tree).bindings
    missing = [HELPERS[part] for part in parts if HELPERS[part][4:].partition("(")[0] not in defined]
    code = "\n".join([*([] if imported else ["import mindspore\n\n"]), *missing])
    helpers = [builders.beside(source, first, code)] if code else []
    rewrite = builders.template(source, call, plain[0], *plain[1])
    return fix("spell the loss out", Effect.REPAIRS, source, *helpers, rewrite, guess=Guess.FACT)
