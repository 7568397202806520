"""What is likely of graphs where nothing is proven.

A function's first tensor is its input, and has a graph, as it does anywhere after a model's first layer. So has the
result of calling an unknown object, which is what a model is. A graph passes through code that is not read.
"""

from __future__ import annotations

import ast

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.program import Frame, Instance, Use
from codemods.analysis.facts.trace import Backward, Marker, Op, Operand, Trace, Write
from codemods.analysis.facts.values import Kind, Tensor, whole_number
from codemods.analysis.queries import graph
from codemods.syntax.scopes import defaults_of

_CASTS = ("long", "int", "bool", "byte", "numpy")  # of data, and not of what a layer gave


def is_forward(trace: Trace) -> bool:
    """Whether it begins in a module's `forward`."""
    if trace.entry is None or getattr(trace.entry.node, "name", "") != "forward":
        return False
    receiver = next(iter((trace.entry.assumed or {}).values()), None)
    return isinstance(receiver, Instance) and receiver.library_class is not None


def is_trained(trace: Trace) -> bool:
    """Whether gradients are likely on where it starts, and what it returns goes into a loss."""
    if graph.records_gradients(trace):
        return True
    callers = trace.entry.callers if trace.entry and not trace.steps else None  # what an optimizer found is a result
    return callers is not None and callers.uses.isdisjoint({Use.WITHOUT_GRADIENTS, Use.FOR_ITS_EFFECT})


def is_only_evaluated(trace: Trace, op: Op) -> bool:
    """Whether no caller has gradients on, its function picks among finished results, or it is made to be exported."""
    applied = (op.custom.scope.bindings for op in trace.named("apply") if op.custom)
    if any("symbolic" in methods and "backward" not in methods for methods in applied):
        return True
    callers = trace.entry.callers if trace.entry else None
    if callers is None:
        return False
    if _picks_greedily(trace, op.site.frame) and Use.BEFORE_BACKWARD not in callers.uses:
        return True
    return not graph.records_gradients(trace) and callers.uses == {Use.WITHOUT_GRADIENTS}


def _picks_greedily(trace: Trace, frame: Frame) -> bool:
    """As the suppression of boxes does: by torchvision, or in a loop that takes them in the order of their scores.

    A `forward` that does so may well return a loss too.
    """
    orders = (op.result for op in trace.named("argsort") if op.result is not None)
    picks = [*trace.named("nms"), *(user for order in orders for user in order.users if user.name == "iterate")]
    return frame.scope.name != "forward" and any(pick.site.within(frame) for pick in picks)


def cache_of(trace: Trace, tensor: Tensor) -> str | None:
    """The optional argument of a `forward`, if that is an object from which the tensor was taken or copied.

    A caller passes such an object to carry state from one step of decoding to the next.
    """
    if trace.entry is None or not is_forward(trace):
        return None
    defaults = defaults_of(trace.entry.node)
    optional = {
        value: name
        for name, value in (trace.entry.assumed or {}).items()
        if isinstance(default := defaults.get(name), ast.Constant) and default.value is None
    }
    part, is_member = tensor.owner, False
    while part not in optional:
        made = part.origin
        if made is not None and made.operands and (made.name == "clone" or _calls_method(made)):
            part, is_member = made.operands[0].tensor.owner, is_member or made.name != "clone"
        elif part.holder is not None:
            is_member |= any(isinstance(key, str) and one is part for key, one in part.holder.members.items())
            part = part.holder
        else:
            return None
    return optional[part] if is_member and not part.is_tensor else None


def _calls_method(op: Op) -> bool:
    """Whether it calls an unknown method, whose receiver is then its first operand."""
    is_method = isinstance(getattr(op.site.node, "func", None), ast.Attribute)
    return op.name == "call" and is_method and op.operands[0].expression is None


def trains(trace: Trace) -> bool:
    """Whether it shows how the functions that it calls are used in training."""
    return is_forward(trace) or bool(trace.steps) or any(not event.assumed for event in trace.backwards)


def is_named_in_training(trace: Trace) -> bool:
    callers = None if trace.entry is None or graph.records_gradients(trace) else trace.entry.callers
    return callers is not None and Use.IN_TRAINING in callers.uses


def is_recorded(trace: Trace) -> bool:
    """Whether it is known to start with gradients on, or its callers in view all leave them on."""
    if graph.records_gradients(trace):
        return True
    callers = trace.entry.callers if trace.entry else None
    return callers is not None and bool(callers.uses) and Use.WITHOUT_GRADIENTS not in callers.uses


def _inputs(trace: Trace) -> set[Tensor]:
    """The first argument that is used as a tensor, with its items, unless that use shows it to be labels or a mask."""
    assumed = trace.entry.assumed if trace.entry else None
    if any(op.layer is not None and op.operands_for("weight") for op in trace.ops):
        return set()  # with layers of its own it may be a whole model, whose input is data
    for given in (assumed or {}).values():
        parts = [given] if isinstance(given, Tensor) and given.role == "argument" else []
        for part in parts:
            parts += [one for one in part.members.values() if isinstance(one, Tensor) and one.holder is part]
        if tensors := [part for part in parts if part.is_tensor or any(_takes_tensor(trace, op) for op in part.users)]:
            return {tensor for tensor in tensors if not _is_data(tensor)}
    return set()


def _takes_tensor(trace: Trace, op: Op) -> bool:
    """As `x * y` does, and whatever a module passes its input on to."""
    if op.name != "item" and is_forward(trace):
        return True
    return op.row is not None and op.result is not None and op.result.kind is Kind.TENSOR


def _is_data(tensor: Tensor) -> bool:
    if dtypes.is_integer(tensor.dtype):
        return True
    for op in (op for view in (tensor, *tensor.aliases) if view.owner is tensor for op in view.users):
        used_as = {operand.parameter for operand in op.operands if operand.tensor.owner is tensor}
        if used_as & {op.traits.index, op.traits.mask, "target"} or op.name in _CASTS:
            return True
    return _is_compared_with_id(tensor)


def _is_compared_with_id(tensor: Tensor) -> bool:
    """Activations are seldom equal to anything but 0 and 1, where labels and tokens have ids such as -100."""
    copies = [op.result for op in tensor.users if op.name == "clone" and op.result is not None]
    tests = (op for one in (tensor, *copies) for op in one.users if op.name in ("eq", "ne"))
    others = [op.arguments["other"].value for op in tests if "other" in op.arguments]
    return any(whole_number(other) not in (None, 0, 1) for other in others)


def is_cut_by_callers(trace: Trace, op: Op) -> bool:
    """Whether only the function's input would give it a graph, and every caller in view detaches that."""
    entry = trace.entry
    if entry is None or entry.callers is None or is_forward(trace):
        return False
    inputs = _inputs(trace)
    names = [name for name, value in (entry.assumed or {}).items() if value in inputs]
    return any(map(entry.callers.detach, names)) and op not in _with_graphs(trace, takes_graph=False)


def _with_graphs(trace: Trace, *, takes_graph: bool = True) -> set[Op | Tensor]:
    found: set[Op | Tensor] = set(_inputs(trace) if takes_graph else ())
    for op in trace.ops:
        if op.name == Marker.LEAF:  # a program that may have frozen it likely has
            is_likely = trace.entry is not None and op.result is not None and op.result.parameter
        elif op.name == "iterate" and all(operand.node is None for operand in op.operands):
            is_likely = False  # an argument that is unpacked is more often a tuple
        elif op.graph is None and op.recording and op.name != Marker.READ_GRAD:
            is_model = op.calls_object and op.site.frame.scope.name != "__init__"  # a constructor calls factories
            is_likely = is_model or any(
                _is_in(found, operand) for operand in op.operands if operand.parameter not in _flat(op)
            )
        else:
            is_likely = bool(op.graph)
        if is_likely or (op.previous is not None and op.previous in found):
            found.add(op)
    return found


def _flat(op: Op) -> tuple[str | None, ...]:
    return op.traits.index, op.traits.mask


def _is_in(found: set[Op | Tensor], operand: Operand) -> bool:
    if operand.graph is not None:
        return operand.graph
    return (operand.node or operand.tensor.root) in found


def has_graph(trace: Trace, operand: Operand) -> bool:
    return operand.graph is True or (operand.graph is None and _is_in(trace.derived(_with_graphs), operand))


def is_in_graph(trace: Trace, op: Op) -> bool:
    return op.graph is True or (op.graph is None and op in trace.derived(_with_graphs))


def follows(trace: Trace) -> graph.Follows:
    """The edges that the graph likely has."""
    return lambda op, operand: (op is None or op.graph is not False) and has_graph(trace, operand)


def walks(trace: Trace) -> dict[Backward, graph.Walk]:
    """What each backward pass likely runs through."""
    found = dict(trace.derived(graph.backward_walks))
    for event, sure in found.items():
        if sure.meets_unknown and event.inputs is None and (sure.reached or len(found) < 64):
            found[event] = graph.walk(event.roots, event.guard, follows(trace))
    return found


def reaches_loss(trace: Trace, op: Op) -> bool:
    return any(op in run.reached for run in trace.derived(walks).values())


def frees_buffers(trace: Trace, op: Op) -> bool:
    return op.frees_buffers or any(has_graph(trace, operand) for saved in op.saved for operand in saved.wanted_by)


def leaf_of(write: Write) -> Tensor | None:
    """The `weight` or `bias` of an unknown layer that the write goes to. Whatever built the layer, that is a leaf."""
    root, holder = write.target.root, write.target.root.holder
    if holder is None or holder.kind is not Kind.UNKNOWN or root.graph is not None or not write.op.recording:
        return None
    is_weight = any(getattr(read.site.node, "attr", "") in ("weight", "bias") for read in root.mentions[:1])
    return root if is_weight and holder.owner.role != "loaded" else None
