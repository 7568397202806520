from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Effect, Guess, Severity
from codemods.repairs.migration import guards, uses
from codemods.repairs.plan import fix
from codemods.rewrites import builders
from codemods.rewrites.kinds import Respell
from codemods.rules.base import Claim, Rule
from codemods.syntax import tree
from codemods.syntax.scopes import Scope

_GREY = frozenset({"MNIST", "FashionMNIST", "EMNIST", "KMNIST"})
_CIFARS = frozenset({"CIFAR10", "CIFAR100"})
_KEEP_CHANNELS = frozenset(
    """ToTensor Resize Scale Pad CenterCrop RandomCrop RandomResizedCrop RandomSizedCrop RandomHorizontalFlip
    RandomRotation RandomAffine""".split()
)
_FIELDS = {"train_data": "data", "test_data": "data", "train_labels": "targets", "test_labels": "targets"}


class OldDatasetUse(Rule):
    """`Normalize` once ignored the means that an image had no channel for, so many programs give MNIST three. That now
    raises. CIFAR's `train_data`, `test_labels` and their kin have become `data` and `targets`.

    Withheld: Dropping means that differ is unsafe, since another data set may share the transform. Nothing is reported
    unless the data set is made in the same file.
    """

    summary = "A data set of torchvision is normalised or read in a way that now raises."
    before = """
        from torchvision import datasets, transforms

        scaled = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))])
        digits = datasets.MNIST("data", transform=scaled)
    """
    after = before.replace("(0.5, 0.5, 0.5)", "(0.5,)")

    def check_file(self, modules: Modules, scope: Scope) -> Iterator[Claim]:
        for at, call in uses.calls(modules, scope, _GREY) if "Normalize" in scope.words else ():
            given = uses.argument(call, -1, "transform")
            for transform in uses.values(at, given) if given and _kind(at) in _GREY else ():
                yield from self._channels(transform, at) if transform else ()
        for at in uses.nodes(modules, scope, _FIELDS) if not _CIFARS.isdisjoint(scope.words) else ():
            if isinstance(node := at.node, ast.Attribute) and _is_cifar(at, node.value):
                end, new = at.source.range_of(node)[1], _FIELDS[node.attr]
                mend = fix(f"use `{new}`", Effect.REPAIRS, at.source, Respell((end - len(node.attr), end), new))
                if _is_missing(at, node) and not guards.allows_for_releases(at):
                    yield self.claim(Severity.ERROR, at.span, f"CIFAR's `{node.attr}` is now `{new}`", fixes=[mend])

    def _channels(self, transform: Resolved, dataset: Resolved) -> Iterator[Claim]:
        match transform.node:
            case ast.Call(_, [ast.List(steps)]) if _kind(transform) == "Compose":
                made = (uses.values(transform, step) for step in steps)
                step = next((held for held in made if len(held) > 1 or _kind(held[0]) not in _KEEP_CHANNELS), [None])
            case _:
                return
        if len(step) > 1 or not (at := step[0]) or not isinstance(at.node, ast.Call) or _kind(at) != "Normalize":
            return
        given = (uses.argument(at.node, position, name) for position, name in enumerate(("mean", "std")))
        lists = [one for one in given if isinstance(one, ast.Tuple | ast.List) and len(one.elts) > 1]
        if lists:
            forms = {ast.Tuple: "(__0,)", ast.List: "[__0]"}
            rewrites = [builders.template(at.source, one, forms[type(one)], one.elts[0]) for one in lists]
            guess = None if all(len(set(map(ast.dump, one.elts))) == 1 for one in lists) else Guess.FACT
            yield self.claim(
                Severity.ERROR,
                at.span,
                "these images have one channel, so `Normalize` raises with more",
                related=[(dataset, "they come from here")],
                fixes=[fix("keep the first channel", Effect.REPAIRS, at.source, *rewrites, guess=guess)],
                advice="Keep only the first of each, unless colour images use this transform too.",
            )


def _kind(at: Resolved | None) -> str:
    """The class of torchvision that this calls."""
    names = uses.names(at) if at and isinstance(at.node, ast.Call) else []
    return next((name.rpartition(".")[2] for name in names if name.startswith("torchvision.")), "")


def _is_cifar(at: Resolved, node: ast.expr) -> bool:
    return all(_kind(held) in _CIFARS for held in uses.values(at, node))


def _is_missing(at: Resolved, node: ast.Attribute) -> bool:
    """A program may add the old name itself before it reads it, as in `cifar.train_labels = cifar.targets`."""
    named = uses.nodes(at.modules, uses.file_of(at.around), {node.attr})
    others = (one for one in named if tree.dotted(one.node) == tree.dotted(node))
    order = ((tree.start_of(one.statement), isinstance(getattr(one.node, "ctx", None), ast.Store)) for one in others)
    return not min(order)[1]
