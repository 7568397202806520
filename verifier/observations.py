"""What a reference run saw."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

# The first role of each kind is the place that a message points at.
_KINDS = {
    "saved-write": ("write", "this write changes a tensor that a backward pass still needs"),
    "expanded-write": ("write", "this writes to an expanded tensor, whose copies share their memory"),
    "grad-output-write": ("write", "a custom backward writes to its incoming gradient or to a saved tensor"),
    "overlapping-write": ("write", "this write reads memory that it overwrites"),
    "view-write": ("write", "this writes through a view that autograd does not allow to change"),
    "leaf-write": ("write", "this changes a leaf while gradients are recorded"),
    "stale-forward": ("made", "this value is computed once and backpropagated in several steps"),
    "carried-state": ("made", "this value carries its graph into the next step"),
    "second-backward": ("second", "this backward pass needs a graph that an earlier one freed"),
    "early-step": ("step", "this step changes weights that a later backward pass needs"),
    "missing-create-graph": ("grad", "this gradient reaches a loss, but has no graph"),
    "unused-input": ("grad", "the output does not depend on one of these inputs"),
    "wrong-backward": ("method", "finite differences disagree with this hand-written backward"),
    "index-dtype": ("use", "this index is not int64"),
    "mask-dtype": ("use", "this mask is used as if it were of another dtype"),
    "view-stride": ("use", "the strides cannot give this view"),
    "variable-cut": ("call", "Variable() cuts the graph of its argument"),
    "volatile": ("call", "volatile=True is ignored"),
    "removed-spelling": ("use", "this spelling was removed from torch"),
    "changed-meaning": ("use", "this meant something else in an older torch"),
    "lost-leaf": ("made", "this tensor is trained, but is no longer a leaf"),
    "rewrapped": ("call", "torch.tensor() drops the graphs of its parts"),
    "variable-no-graph": ("call", "the argument of this Variable() never carried a graph"),
    "inference-tensor": ("use", "this needs to save a tensor that was made under inference_mode"),
}
# The kinds of gradient health. A program may mean any of them, so the reference run leaves them as they are unless
# they raise or a reading is assumed.
HEALTH = {
    "graph-cut": ("cut", "the loss, or a term of it, loses its graph here"),
    "unregistered-layers": ("assignment", "the layers in this list or dict are not among the module's parameters"),
    "stale-optimizer": ("replacement", "this layer is put in after the optimizer was built"),
    "uncleared-gradient": ("step", "this step also uses the gradients of the one before"),
    "wiped-gradient": ("clearing", "this clears gradients that no step has used"),
    "idle-clip": ("clip", "no step uses the gradients that this clips"),
    "scaled-clip": ("clip", "this clips gradients that are still scaled"),
    "false-freeze": ("assignment", "this freezes nothing"),
    "reentrant-checkpoint": ("call", "the layers in this checkpoint get no gradient"),
    "nan-gradient": ("operation", "a gradient first becomes NaN or infinite because of this"),
    "kept-graph": ("total", "this total keeps the graph of every term"),
    "idle-parameters": ("made", "these parameters get no gradient, or are in no optimizer"),
}
_KINDS |= HEALTH
LIFETIME_FAULTS = ("stale-forward", "carried-state", "second-backward")


@dataclass(frozen=True)
class Place:
    """A position as the interpreter reports it: lines from 1, columns in UTF-8 bytes (none before Python 3.11)."""

    path: str  # within the project, with forward slashes
    line: int
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True)
class Observation:
    """A fault or a fact. Each role in `places` has a stack of the project's own frames, innermost first.

    Kinds, with their roles [and details]. A role is absent where it is not known. `silent` says that torch raises
    nothing, and `owned` that an optimizer owns the leaf or some of the leaves below.

    saved-write: write, saved, born (the call that made the written storage), module (where the torch.nn module that
        wrote was constructed) [saved_as "input" or "output", operation, argument (position or keyword), silent]
    expanded-write: write, view
    grad-output-write, overlapping-write: write
    view-write: write, view, born [of "leaf", "split" or "function" (the output of a custom one), parameter,
        source_has_graph, owned; of a leaf also as below]
    leaf-write: write, born [parameter, source_has_graph, owned, trained (a parameter, owned, or it has a gradient),
        in_forward (under a module's call), view_reaches_loss (the written view itself goes into a loss)]
    stale-forward: made, use, backward [owned, stepped, silent, mirrored (it is compared with a fresh copy of itself),
        other_path (its leaves also get a gradient by another way)]
    carried-state: made, use, backward [owned, stepped, silent]
    second-backward: first, second
    early-step: step, backward, saved [silent]
    missing-create-graph: grad, backward [the details of a cut; of_parameters (with respect to those, not to data)]
    variable-cut: call [the details of a cut; written]
    rewrapped: call [the details of a cut; single (one tensor, not a list)]
        The details of a cut: silent, reaches_loss, only_path (it is a term of the loss by itself), is_target (it is
        compared with a value that has a graph), residual (added to or compared with one), weighs (it scales one),
        new_leaf (the copy is trained or its gradient read), owned, has_optimizer, starved (a leaf below gets no
        gradient at all)
    unused-input: grad
    wrong-backward: method [by_design (it looks like a surrogate)]. Only for a unit that is exercised.
    index-dtype: use, division (an integer `/` that gave it a fraction), overflow (arithmetic that its dtype could not
        hold) [dtype, operation, argument, whole, silent]
    mask-dtype: use [dtype, operation, argument, silent]
    view-stride: use
    volatile: call [reaches_loss]
    removed-spelling: use [spelling, such as ".data[0]" or "numpy.float"; dtype, of a target that is an integer]
    changed-meaning: use [spelling]. It is left as written unless the reading "old-torch" or "trusted" is assumed.
    lost-leaf: made, use [parameter (it was assigned to a module, which did not register it)]
    variable-no-graph: call. A fact: no call from this place had an argument with a graph.
    inference-tensor: use, made

    Gradient health. These are `harmless` unless they raise or their reading is assumed:

    graph-cut: cut, backward [how ("item", "detach", "data", "no-grad" or "operation"), term (the rest of the loss has
        a graph), silent, direct (the run can follow the value without the cut)]
    unregistered-layers: assignment [container (the class of torch.nn that could hold them)]
    stale-optimizer: replacement, optimizer [stepped (before the replacement)]
    uncleared-gradient: step, backward
    wiped-gradient: clearing, step, backward
    idle-clip, scaled-clip: clip, step
    false-freeze: assignment [of_module]
    reentrant-checkpoint: call [silent]
    nan-gradient: operation, source (of an infinity that it turned into NaN), backward [stage ("backward", "forward"
        or "data"), nan (and not only infinite), node (autograd's name for it), number (of the pass)]
    kept-graph: total
    idle-parameters: made, cut [name, lacks ("gradient" or "optimizer"), whole_optimizer (nothing learns at all)]

    Where a fault has readings, `details["reading"]` is the one that the reference run took. It is "as-written" for a
    cut that nothing shows to be an accident.
    """

    kind: str
    places: Mapping[str, tuple[Place, ...]]
    details: Mapping[str, str | int | bool | None] = field(default_factory=dict)
    harmless: bool = False  # a fact, or something that the reference run left as it is
    library: Mapping[str, Place] = field(default_factory=dict)  # by role: the line of another package that did it

    @property
    def main_role(self) -> str:
        return _KINDS[self.kind][0]

    @property
    def place(self) -> Place | None:
        stacks = (self.places.get(self.main_role, ()), *self.places.values())
        return next((stack[0] for stack in stacks if stack), None)

    @property
    def message(self) -> str:
        return _KINDS[self.kind][1]

    @property
    def reading(self) -> str | None:
        reading = self.details.get("reading")
        return reading if isinstance(reading, str) else None
