"""Follows values that lose their graphs, to name the line behind a loss or a term that teaches nothing."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..observe.passes import Pass
from ..observe.tensors import ByIdentity, is_accumulator, nodes_under
from ..reference.call import Call
from ..reference.faults import Choices
from ..reference.graph import node_of, note_of
from ..sites import Site
from .check import Check, Context, choice, key_of

KIND = "graph-cut"
TURNS_EXAMINED = 2  # for each place: finding the leaves below a cut takes a walk of the graph
MOST_NUMBERS = 32
_DROPPING = {"detach": "detach", "data": "data", "item": "item", "__float__": "item", "tolist": "item"}
_ADDING = {"add", "add_", "__radd__", "__iadd__", "sub", "sub_", "__rsub__", "__isub__"}
_LINEAR = _ADDING | {"mul", "mul_", "__rmul__", "div", "div_", "neg", "sum", "mean", "to", "float", "squeeze", "view"}


class Cut:
    def __init__(self, site: Site, how: str, of_leaves: bool = False) -> None:
        self.site = site
        self.how = how  # "detach", "data", "item", "no-grad" or "operation"
        self.leaves: ByIdentity[bool] = ByIdentity()
        self.turns: set[int] = set()
        self.source: Any = None  # the node of the single number that it last cut off
        # An evaluation is no cut, nor is `weight.data` in an initialisation, until training takes up its result.
        self.is_used = how != "no-grad" and not (of_leaves and how in ("detach", "data"))
        self.can_be_excused = how in ("detach", "data") or (how == "no-grad" and not torch.is_inference_mode_enabled())


class Term(NamedTuple):
    cut: Cut
    joint: Site | None = None  # where a number was added
    factor: float = 1.0


class Cuts(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts: dict[Site, Cut] = {}
        self._recent: list[Cut] = []  # since the last pass, as all of these are
        self._constants: ByIdentity[frozenset[Cut]] = ByIdentity()
        self._terms: ByIdentity[frozenset[Term]] = ByIdentity()
        self._numbers: dict[Cut, tuple[float, Tensor]] = {}
        self._function: Call | None = None  # a custom one that is running, in which nothing is recorded
        self._factors: dict[tuple[Site, Cut], tuple[float, float]] = {}

    def behind(self, parameters: list[Tensor]) -> Site | None:
        cuts = (cut for cut in self._cuts.values() if cut.is_used and any(p in cut.leaves for p in parameters))
        return next((cut.site for cut in cuts), None)

    def before_call(self, call: Call) -> None:
        if call.name == "apply" and self._function is None:
            self._function = call
        action = self.context.plan.get(key_of(KIND, call.site)) if self.context.plan else None
        if action is None:
            return
        if call.name in _DROPPING:
            call.function = lambda tensor: tensor
        elif action == "excuse":
            torch.set_grad_enabled(True)  # the end of the program's own block sets it back
            call.recording = True
        else:
            origin, factor = action.split()
            for cut, (_, source) in self._numbers.items():
                if cut.site.key == origin and isinstance(call.args[1], float):
                    call.set_argument(1, "other", float(factor) * source.reshape(()))

    def after_call(self, call: Call, result: Any) -> None:
        if self._function is not None and not (self._function.has_run or self._function.error):
            return
        self._function = None
        attached = [tensor for tensor in call.inputs if tensor.requires_grad]
        if not call.site.stack or self.context.memory.stepping or not (attached or self._constants):
            return
        outputs = call.outputs(result)
        if call.name.endswith("_like") or call.name.startswith("new"):
            return
        inputs = call.inputs[:1] if call.is_loss else call.inputs  # a target is meant to be constant
        cuts = frozenset().union(*(self._constants.get(tensor) or () for tensor in inputs))
        if call.recording and any(output.requires_grad for output in outputs):
            self._join(call, attached, outputs, cuts)
            return
        if attached and not call.targets and (cut := self._cut(call, attached, outputs, cuts)):
            cuts |= {cut}
            if cut.how == "item" and isinstance(result, float) and len(self._numbers) < MOST_NUMBERS:
                note = note_of(attached[0])
                if not (note and (note.was_root or note.freed_by)):  # it has had a pass of its own
                    self._numbers[cut] = (result, attached[0])
        for output in outputs if cuts else ():
            self._constants[output] = cuts

    def _cut(self, call: Call, attached: list[Tensor], outputs: list[Tensor], earlier: frozenset[Cut]) -> Cut | None:
        if not call.recording:
            how = "no-grad" if outputs else None
        else:
            how = _DROPPING.get(call.name) or ("operation" if outputs and call.name != "tensor" else None)
        if how is None:
            return None
        cut = next((cut for cut in earlier if cut.how == how == "no-grad"), None)
        if cut is None:
            of_leaves = all(node_of(tensor) is None for tensor in attached)
            cut = self._cuts.get(call.site) or self._cuts.setdefault(call.site, Cut(call.site, how, of_leaves))
            cut.source = node_of(attached[0]) if attached[0].numel() == 1 else None
        if cut not in self._recent:
            self._recent.append(cut)
        is_new = len(cut.turns) < TURNS_EXAMINED and self.context.passes not in cut.turns
        cut.turns.update([self.context.passes] if is_new else ())
        below = nodes_under(map(node_of, attached)) if is_new else []
        leaves = [node.variable for node in below if is_accumulator(node)]
        for leaf in (*leaves, *(tensor for tensor in attached if node_of(tensor) is None)):
            cut.leaves[leaf] = True
        return cut

    def _join(self, call: Call, attached: list[Tensor], outputs: list[Tensor], cuts: frozenset[Cut]) -> None:
        for cut in cuts:
            cut.is_used = True
        if call.name not in _LINEAR or (len(attached) > 1 and call.name not in _ADDING):
            return
        terms = frozenset().union(*(self._terms.get(tensor) or () for tensor in attached))
        if call.name in _ADDING and all(tensor.numel() == 1 for tensor in call.inputs):
            terms |= {Term(cut) for cut in cuts if cut.how != "operation"}
            if len(call.args) > 1 and isinstance(call.args[1], float):
                terms |= self._multiples(call.site, call.args[1])
        for output in outputs if terms else ():
            self._terms[output] = terms

    def _multiples(self, joint: Site, number: float) -> set[Term]:
        """A float has no mark. It comes from a tensor if it is that very float, or twice the same multiple of it."""
        found = set()
        for cut, (value, _) in self._numbers.items():
            if not (value and number and math.isfinite(value) and math.isfinite(number)):
                continue
            factor, (old_factor, old_value) = number / value, self._factors.get((joint, cut), (0.0, value))
            self._factors[joint, cut] = (factor, value)
            if number is value or (value != old_value and math.isclose(factor, old_factor, rel_tol=1e-12)):
                found.add(Term(cut, joint, float(f"{factor:.12g}")))
        return found

    def before_pass(self, request: Pass, nodes: list[Any], leaves: list[Tensor]) -> None:
        terms = [term for root in request.roots for term in self._terms.get(root) or ()]
        for cut, joint, factor in terms:
            if cut.source in nodes:  # an offset of a value that is trained all the same
                continue
            if joint is not None:
                choices = choice("keep-graph", KIND, joint, f"{cut.site.key} {factor!r}")
            else:
                choices = choice("keep-graph", KIND, cut.site) if cut.how == "data" else {}
            self._report(cut, request, choices, term=True, silent=True)
        if request.accumulates and all(_is_bare_leaf(root) for root in request.roots):
            self._blame(request, silent=True)

    def after_pass(self, request: Pass, leaves: list[Tensor]) -> None:
        if request.error is not None and not all(root.requires_grad for root in request.roots):
            self._blame(request, silent=False)
        for cut in self._recent:
            cut.source = None
        self._recent, self._numbers, self._constants, self._terms = [], {}, ByIdentity(), ByIdentity()

    def _blame(self, request: Pass, *, silent: bool) -> None:
        carried = {cut for root in request.roots for cut in self._constants.get(root) or ()}
        # What has been through a float or an array carries no mark, so the latest such cut is taken.
        exported = [cut for cut in self._recent if cut.how in ("item", "detach", "data")][-1:]
        cuts, owned = [cut for cut in self._recent if cut in carried] or exported, self.context.owned()
        cuts = [cut for cut in cuts if any(id(leaf) in owned for leaf, _ in cut.leaves.items())] or cuts
        cuts = [cut for cut in cuts if cut.how != "operation"] or cuts[:1]
        for cut in cuts:
            cut.is_used = True
            is_sole = len(cuts) == 1 and cut in carried and cut.can_be_excused and not silent
            self._report(cut, request, choice("keep-graph", KIND, cut.site) if is_sole else {}, False, silent)

    def _report(self, cut: Cut, request: Pass, choices: Choices, term: bool, silent: bool) -> None:
        places: dict[str, Site | None] = {"cut": cut.site, "backward": request.site}
        self.context.faults.report(KIND, places, choices, how=cut.how, term=term, silent=silent, direct=bool(choices))


def _is_bare_leaf(root: Tensor) -> bool:
    """A loss that was given `requires_grad` to end the error."""
    return root.requires_grad and root.is_leaf and not isinstance(root, nn.Parameter)
