"""torch.nn modules: making them, calling them, and their methods."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codemods.analysis.facts import dtypes, memory, shapes
from codemods.analysis.facts.values import (
    FALSE,
    NONE,
    TRUE,
    Argument,
    Arguments,
    Class,
    Const,
    Instance,
    Items,
    Mapping,
    Method,
    Sequence,
    Tensor,
    Value,
    flag,
    options,
    plain,
    tensors_in,
    unknown,
)
from codemods.analysis.interpreter import attributes, calls, containers
from codemods.analysis.libraries.torch import distributions, optim, unknown_modules
from codemods.analysis.machine import Machine
from codemods.analysis.table.operations import CONTAINERS, LAYER_OUTPUTS, LAYERS, OPERATIONS
from codemods.analysis.table.schema import Layer
from codemods.analysis.tensors import apply

RETURN_SELF = frozenset({"to", "cuda", "cpu", "float", "double", "half", "bfloat16", "type", "share_memory"})
_LISTINGS = frozenset({"parameters", "named_parameters", "modules", "named_modules", "children", "named_children"})
_CONTAINER_METHODS = frozenset({"append", "extend", "insert", "items", "values", "keys", "update"})
_METHODS = frozenset(
    "__init__ forward train eval requires_grad_ zero_grad apply register_buffer register_parameter add_module "
    "register_forward_hook register_forward_pre_hook load_state_dict state_dict flatten_parameters".split()
)
_OPTIMIZER_METHODS = frozenset({"__init__", "step", "zero_grad", "add_param_group", "scale"})
_OTHER_MODELS = {
    "optimizer": _OPTIMIZER_METHODS,
    "LBFGS": _OPTIMIZER_METHODS,
    "scaler": _OPTIMIZER_METHODS,
    "context": frozenset({"save_for_backward"}),
    "distribution": frozenset({"log_prob", "entropy", "sample", "rsample"}),
    "recording": frozenset[str](),
    "loader": frozenset[str](),
    "dataset": frozenset[str](),
    "Function": frozenset({"save_for_backward"}),
}


def is_module(value: Value) -> bool:
    return isinstance(value, Instance) and value.model is not None and value.model not in _OTHER_MODELS


def has_method(instance: Instance, name: str) -> bool:
    if instance.model in _OTHER_MODELS:
        return name in _OTHER_MODELS[instance.model]
    if instance.model in CONTAINERS and name in _CONTAINER_METHODS:
        return True
    return name in _METHODS or name in RETURN_SELF or name in _LISTINGS


def create(m: Machine, name: str, arguments: Arguments) -> Instance:
    known = name in LAYERS or name in CONTAINERS or name in ("Identity", "Module")
    instance = Instance(None, name if known else "Module", m.site)
    instance.open = not known
    set_up(m, instance, arguments)
    return instance


def new_weight(m: Machine, wanted: bool | None = True) -> Tensor:
    weight = apply.result_of(apply.record(m, "weight", []))
    weight.dtype, weight.parameter, weight.contiguous = "float32", True, True
    return apply.make_leaf(m, weight, None if m.unsure_weights else wanted)


def set_up(m: Machine, instance: Instance, arguments: Arguments) -> None:
    first = arguments.value(0)
    if instance.model == "optimizer":
        optim.set_up(m, instance, arguments)
    elif instance.model in ("ModuleDict", "ParameterDict"):
        instance.cells["<members>"] = containers.mapping_from(m, first)
    elif instance.model in CONTAINERS:
        if isinstance(first, Mapping):
            instance.cells.update(first.cells)
            items = Items(tuple(first.cells.values()), not first.open)
        elif instance.model == "Sequential":
            items = Items(tuple(value for value, _ in arguments.positional), not arguments.open)
        else:
            items = Items(()) if first is NONE else containers.contents(m, first)
        instance.cells["<members>"] = Sequence("list", items.values, items.exact)
    elif instance.model in LAYERS:
        row = LAYERS[instance.model]
        settings = instance.settings = arguments.bind(row.parameters)
        if arguments.open:
            settings.update({name: Argument(unknown()) for name in row.parameters if name not in settings})
        affine = flag(settings.get("affine") or settings.get("elementwise_affine"), True)
        for name in row.weights:
            present = flag(settings.get("bias"), True) if affine and name.startswith("bias") else affine
            instance.cells[name] = NONE if present is False else new_weight(m, present)
        sizes = [settings.get(name) for name in row.parameters[:2]]
        weight = instance.cells.get("weight")
        if instance.model in ("Linear", "Embedding") and isinstance(weight, Tensor):
            shape = [shapes.size_from(size.value if size else NONE, m.symbol) for size in sizes]
            weight.shape = tuple(reversed(shape) if instance.model == "Linear" else shape)


def note_member(m: Machine, instance: Instance, value: Value) -> None:
    if is_module(instance) and isinstance(value, Tensor) and value.graph and not value.leaf:
        apply.record(m, "member", apply.operands_of(m, "input", Argument(value)))


def call_instance(m: Machine, instance: Instance, arguments: Arguments) -> Value:
    own = attributes.known_attribute(m, instance, "__call__")
    if own is None and m.differentiating:  # a MindSpore cell
        own = attributes.known_attribute(m, instance, "construct")
    if own is not None:
        return calls.call(m, own, arguments)
    forward = attributes.known_attribute(m, instance, "forward")
    if instance.model == "Function" or (forward is None and not is_module(instance)):
        return calls.unfollowed(m, arguments)
    for hook in _hooks(instance, "register_forward_pre_hook"):
        replaced = calls.call(m, hook, Arguments.of(instance, _inputs(arguments)))
        if isinstance(replaced, Sequence) or (isinstance(replaced, Tensor) and replaced.certain):
            inputs = replaced.items.values if isinstance(replaced, Sequence) else (replaced,)
            arguments = Arguments(list(map(Argument, inputs)), arguments.keywords)
    result = _run_torch_forward(m, instance, arguments) if forward is None else calls.call(m, forward, arguments)
    for hook in _hooks(instance, "register_forward_hook"):
        replaced = calls.call(m, hook, Arguments.of(instance, _inputs(arguments), result))
        result = result if replaced is NONE else replaced
    return result


def _hooks(instance: Instance, registration: str) -> tuple[Value, ...]:
    hooks = instance.cells.get(f"<{registration}>")
    return hooks.values if isinstance(hooks, Items) else ()


def _inputs(arguments: Arguments) -> Sequence:
    return Sequence("tuple", tuple(value for value, _ in arguments.positional))


def _run_torch_forward(m: Machine, instance: Instance, arguments: Arguments) -> Value:
    given, members = arguments.get(0, "input"), instance.cells.get("<members>")
    if given is not None and instance.model == "Identity":
        return given.value
    if given is not None and instance.model == "Sequential" and isinstance(members, Sequence):
        return _run_sequence(m, members.items, given)
    if instance.model in LAYERS and (instance.cls is None or instance.settings):
        return _run_layer(m, instance, LAYERS[instance.model], arguments)
    return _unknown_forward(m, arguments)


def _unknown_forward(m: Machine, arguments: Arguments) -> Tensor:
    result = apply.opaque(m, arguments.all(), pure=True)
    assert result.origin is not None
    result.origin.stateful = True
    result.has_graph = result.origin.graph = False if m.recording is False else None
    return result


def _run_sequence(m: Machine, members: Items, given: Argument) -> Value:
    if not members.values and not members.exact:
        return _unknown_forward(m, Arguments([given]))
    first_op = len(m.trace.ops)
    for member in members.values:
        for op in m.trace.ops[first_op:]:
            op.hidden |= op.site.frame is m.frame
        first_op = len(m.trace.ops)
        value = m.each(member, lambda one, given=given: calls.call(m, one, Arguments([given])))  # type: ignore[misc]
        given = Argument(value, given.expression if value is given.value else None)
    return given.value


def _run_layer(m: Machine, instance: Instance, row: Layer, arguments: Arguments) -> Value:
    operation = OPERATIONS[row.runs]
    bound = {
        name: Argument(argument.value)
        for name, argument in instance.settings.items()
        if name in ("reduction", "reduce", "dim", "start_dim", "end_dim")
    }
    if "dropout" in operation.name:
        bound["training"] = Argument(instance.cells.get("training", TRUE))
        bound["p"] = Argument(instance.settings.get("p", Argument(TRUE)).value)
    if row.name == "Flatten":
        bound.setdefault("start_dim", Argument(Const(1)))
    weights = [instance.cells.get(name, NONE) for name in row.weights]
    if weights:
        bound["weight"] = Argument(weights[0])
        bound["bias"] = Argument(Sequence("tuple", tuple(weights[1:])))
    names = operation.parameters if operation.compares or operation.shape == "loss" else ("input", "hx", "value")
    bound |= arguments.bind(names)
    bound.setdefault(names[0], bound.get("query") or Argument(unknown()))
    if instance.settings.get("max_norm", Argument(NONE)).value is not NONE:
        recording, m.recording = m.recording, False
        apply.apply(m, OPERATIONS["fill"], {"input": bound["weight"]}, in_place=True)
        m.recording = recording
    first_op = len(m.trace.ops)
    in_place = flag(instance.settings.get("inplace"))
    result = apply.apply(m, operation, bound, in_place=in_place is True)
    for op in m.trace.ops[first_op:]:
        op.layer, op.stateful = instance, row.stateful
    if in_place is None and isinstance(result, Tensor):
        for _, source in tensors_in(bound[names[0]].value):
            memory.may_alias(result, source)
    return _outputs(row, result)


def _outputs(row: Layer, result: Value) -> Value:
    if row.name not in LAYER_OUTPUTS or not isinstance(result, Tensor) or result.origin is None:
        return result
    states = tuple(apply.result_of(result.origin) for _ in range(LAYER_OUTPUTS[row.name]))
    result.contiguous = None
    return Sequence("tuple", (result, states[0] if len(states) == 1 else Sequence("tuple", states)))


def _children(instance: Instance) -> Iterator[tuple[str | None, Value]]:
    for name, value in list(instance.cells.items()):
        if name != "<members>":
            yield from ((str(name), option) for _, option in options(value))
        elif isinstance(value, Sequence):
            for position, item in enumerate(value.items.values):
                yield from ((str(position) if value.items.exact else None, option) for _, option in options(item))
        elif isinstance(value, Mapping):
            yield from ((str(key), option) for key, item in value.cells.items() for _, option in options(item))


def modules_of(m: Machine, instance: Instance) -> list[tuple[str | None, Instance]]:
    found: dict[Instance, str | None] = {instance: ""}
    pending = [instance]
    while pending:
        holder = pending.pop(0)
        if holder.pending is not None and holder.cls is not None and len(found) < 16:
            for name in holder.cls.scope.attribute_bindings:
                attributes.known_attribute(m, holder, name)
        for label, child in _children(holder):
            if isinstance(child, Instance) and is_module(child) and child not in found:
                prefix = found[holder]
                found[child] = None if label is None or prefix is None else f"{prefix}.{label}".lstrip(".")
                pending.append(child)
    return [(name, module) for module, name in found.items()]


def parameters_of(m: Machine, instance: Instance) -> list[Tensor]:
    found: dict[Tensor, None] = {}
    for _, module in modules_of(m, instance):
        for _, child in _children(module):
            if isinstance(child, Tensor) and (child.parameter or unknown_modules.may_be_module(child)):
                found[child if child.parameter else unknown_modules.stand_in(m, child)] = None
    return list(found)


def _listing(m: Machine, instance: Instance, name: str) -> Value:
    named: list[tuple[str | None, Value]]
    if name.endswith("parameters"):
        named = [(None, weight) for weight in parameters_of(m, instance)]
    elif name.endswith("modules"):
        named = list(modules_of(m, instance))
    else:
        named = [(label, child) for label, child in _children(instance) if is_module(child)]
    if not named:
        return unknown()
    labelled = (Sequence("tuple", (plain() if label is None else Const(label), value)) for label, value in named)
    result = Sequence("iterator", tuple(labelled if name.startswith("named") else (value for _, value in named)), False)
    result.every = True
    return result


def call_method(m: Machine, instance: Instance, method: Method, arguments: Arguments) -> Value:
    name = method.name
    if instance.model in ("optimizer", "LBFGS", "scaler"):
        return optim.call_method(m, instance, name, method.expression, arguments)
    if instance.model == "distribution":
        return distributions.call_method(m, instance, name, arguments)
    members = instance.cells.get("<members>")
    match name:
        case "save_for_backward":
            instance.cells["saved_tensors"] = _inputs(arguments)
        case "__init__":
            set_up(m, instance, arguments)
        case "forward":
            return _run_torch_forward(m, instance, arguments)
        case _ if name in _LISTINGS:
            return _listing(m, instance, name)
        case _ if name in _CONTAINER_METHODS and members is not None:
            return containers.call_method(m, Method(members, name), arguments)
        case "register_buffer" | "register_parameter" | "add_module":
            _register(m, instance, arguments.value(0, "name"), arguments.all()[1].value if arguments.get(1) else NONE)
        case "register_forward_hook" | "register_forward_pre_hook":
            m.heap.store(instance.cells, f"<{name}>", Items((*_hooks(instance, name), arguments.value(0, "hook"))))
            return unknown()
        case "train" | "eval":
            mode = FALSE if name == "eval" else arguments.value(0, "mode", TRUE)
            for _, module in modules_of(m, instance) if instance.pending is None else [("", instance)]:
                m.heap.store(module.cells, "training", mode)
        case "requires_grad_":
            for weight in parameters_of(m, instance):
                apply.make_leaf(m, weight, flag(arguments.get(0, "requires_grad"), True))
        case "zero_grad":
            optim.clear(m, parameters_of(m, instance), complete=True)
        case "apply" if instance.pending is None:
            for _, module in modules_of(m, instance)[:12]:
                calls.call(m, arguments.value(0, "fn"), Arguments.of(module))
        case _ if name in RETURN_SELF:
            if name not in ("cuda", "cpu") and not all(dtypes.is_device(value) for value, _ in arguments.all()):
                m.trace.mixed_precision = True
            m.trace.mixed_precision |= name in ("half", "double", "bfloat16")
        case _ if name != "apply":
            return calls.unfollowed(m, arguments)
    return instance


def _register(m: Machine, instance: Instance, name: Value, value: Value) -> None:
    members = instance.cells.get("<members>")
    if isinstance(members, Sequence) and not isinstance(value, Tensor):
        containers.extend(m, members, Items((value,)))
    if isinstance(name, Const) and isinstance(value, Tensor):
        target = ast.copy_location(ast.Attribute(ast.Name("self"), str(name.value)), m.node)
        m.mention(value, target, stored=True, container=instance)
    attributes.store(m, instance, str(name.value) if isinstance(name, Const) else f"<{m.time}>", value)


def copy_of(m: Machine, value: Value, copies: dict[Value, Value]) -> Value:
    """As `copy.deepcopy` makes it."""
    if value in copies:
        return copies[value]
    if isinstance(value, Instance) and value.pending is None and value.optimizer is None:
        twin = copies[value] = Instance(value.cls, value.model, value.site)
        twin.settings, twin.open = value.settings, value.open
        twin.cells = {name: copy_of(m, member, copies) for name, member in value.cells.items()}
    elif isinstance(value, Sequence):
        copies[value] = unknown()
        items = value.items
        copies[value] = Sequence(value.kind, tuple(copy_of(m, item, copies) for item in items.values), items.exact)
    elif isinstance(value, Tensor) and value.parameter:
        copies[value] = new_weight(m, value.graph)
    else:
        copies[value] = value if isinstance(value, Const | Class) else unknown()
    return copies[value]
