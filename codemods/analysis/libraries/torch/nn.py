"""torch.nn modules: making them, calling them, and their methods."""

from __future__ import annotations

import ast

from codemods.analysis.facts import dtypes, shapes
from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.guards import EVALUATING, TRAINING
from codemods.analysis.facts.program import Class, Instance, Method, Site
from codemods.analysis.facts.trace import Marker, ModuleFlag
from codemods.analysis.facts.values import (
    FALSE,
    NONE,
    TRUE,
    Cells,
    Const,
    Items,
    Mapping,
    Sequence,
    Tensor,
    Union,
    Value,
    options,
    plain,
    unknown,
)
from codemods.analysis.interpreter import attributes, containers
from codemods.analysis.libraries.registry import CALLED_METHODS, CLASSES, FUNCTIONS, models, register
from codemods.analysis.libraries.torch import layers, optim, weights
from codemods.analysis.libraries.torch.weights import RETURN_SELF
from codemods.analysis.machine import Machine, Model
from codemods.analysis.table.layers import CONTAINERS, LAYERS
from codemods.analysis.tensors import apply, recorder

_LISTINGS = frozenset({"parameters", "named_parameters", "modules", "named_modules", "children", "named_children"})
_CONTAINER_METHODS = frozenset({"append", "extend", "insert", "items", "values", "keys", "update"})
_METHODS = weights.RETURN_SELF.union(
    _LISTINGS,
    "__init__ forward train eval requires_grad_ zero_grad apply register_buffer register_parameter add_module "
    "register_forward_hook register_forward_pre_hook load_state_dict state_dict flatten_parameters".split(),
)
_KNOWN = (*LAYERS, *CONTAINERS, "Identity", "Module")

CALLED_METHODS.append("forward")


@register(CLASSES, "torch.nn.*", "torch.nn.Module", "*.PreTrainedModel", "*.ScriptModule")
class TorchModule(Model):
    def __init__(self, cls: Class | None, site: Site | None, library_class: str | None = None) -> None:
        super().__init__(cls, site, library_class)
        self.methods = _METHODS | _CONTAINER_METHODS if library_class in CONTAINERS else _METHODS
        self.hooks: Cells = {}  # by the method that registered them

    def construct(self, m: Machine, arguments: Arguments) -> None:
        first = arguments.value(0)
        if self.library_class in ("ModuleDict", "ParameterDict"):
            self.members = containers.mapping_from(m, first)
        elif self.library_class in CONTAINERS:
            if isinstance(first, Mapping):
                self.cells.update(first.cells)
                items = Items(tuple(first.cells.values()), not first.open)
            elif self.library_class == "Sequential":
                items = Items(tuple(value for value, _ in arguments.positional), not arguments.open)
            else:
                items = Items(()) if first is NONE else containers.contents(m, first)
            self.members = Sequence("list", items.values, items.exact)
        elif self.library_class in LAYERS:
            row = LAYERS[self.library_class]
            settings = self.settings = arguments.bind(row.parameters)
            if arguments.open:
                unsure = (*row.parameters, *(["batch_first"] if row.runs == "nn.attention" else []))
                settings.update({name: Argument(unknown()) for name in unsure if name not in settings})
            affine = flag(settings.get("affine") or settings.get("elementwise_affine"), True)
            for name in row.weights:
                present = flag(settings.get("bias"), True) if affine and name.startswith("bias") else affine
                self.cells[name] = NONE if present is False else weights.new_weight(m, present)
            sizes = [settings.get(name) for name in row.parameters[:2]]
            weight = self.cells.get("weight")
            if self.library_class in ("Linear", "Embedding") and isinstance(weight, Tensor):
                shape = [shapes.size_from(size.value if size else NONE, m.symbol) for size in sizes]
                weight.shape = tuple(reversed(shape) if self.library_class == "Linear" else shape)

    def attribute(self, m: Machine, name: str, expression: ast.expr | None) -> Value | None:
        if name == "training":
            return m.narrow(Union(((TRAINING, TRUE), (EVALUATING, FALSE))))
        if name == "module" and not self.open:  # wrappers for parallel training are looked through
            return self
        return super().attribute(m, name, expression)

    def refine(self, name: str, value: Value) -> Value:
        if name != "training" or isinstance(value, Const):
            return value
        return Union(((TRAINING, TRUE), (EVALUATING, FALSE)))  # whatever set it, it still tells the two modes apart

    def storing(self, m: Machine, name: str, value: Value) -> None:
        if name == "requires_grad" and value is FALSE and attributes.known_attribute(m, self, name) is None:
            event = ModuleFlag(m.now())
            event.module = self
            m.trace.module_flags.append(event)
        elif m.trace.optimizers and isinstance(value, TorchModule) and self.pending is None:
            if any(s.frame.receiver is self and s.frame.scope.name == "__init__" for s in m.site.stack()):
                return
            old = next((child for label, child in _children(self) if label == name), None)
            replaced = parameters_of(m, old) if isinstance(old, TorchModule) else []
            optim.note_replacement(m, replaced or parameters_of(m, self), parameters_of(m, value))

    def stored(self, m: Machine, value: Value) -> None:
        if isinstance(value, Tensor) and value.graph and not value.leaf:
            recorder.note(m, Marker.MEMBER, Argument(value))

    def is_a(self, dotted: str) -> bool | None:
        if dotted in (f"torch.nn.{self.library_class}", "torch.nn.Module"):
            return True
        return False if dotted.removeprefix("torch.nn.") in LAYERS and not self.open else None

    def call(self, m: Machine, arguments: Arguments) -> Value:
        forward = attributes.known_attribute(m, self, "forward")
        for hook in self._hooks("register_forward_pre_hook"):
            replaced = m.call(hook, Arguments.of(self, arguments.as_tuple()))
            if isinstance(replaced, Sequence) or (isinstance(replaced, Tensor) and replaced.is_tensor):
                inputs = replaced.items.values if isinstance(replaced, Sequence) else (replaced,)
                arguments = Arguments(list(map(Argument, inputs)), arguments.keywords)
        result = layers.run_forward(m, self, arguments) if forward is None else m.call(forward, arguments)
        for hook in self._hooks("register_forward_hook"):
            replaced = m.call(hook, Arguments.of(self, arguments.as_tuple(), result))
            result = result if replaced is NONE else replaced
        return result

    def _hooks(self, registration: str) -> tuple[Value, ...]:
        hooks = self.hooks.get(registration)
        return hooks.values if isinstance(hooks, Items) else ()

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value | None:
        name, members = method.name, self.members
        match name:
            case "__init__":
                self.construct(m, arguments)
            case "forward":
                attributes.known_attribute(m, self, "_modules")  # a constructor that has waited must run now
                return layers.run_forward(m, self, arguments)
            case _ if name in _LISTINGS:
                return _listing(m, self, name)
            case _ if name in _CONTAINER_METHODS and members is not None:
                if name == "append":
                    self.storing(m, "", arguments.value(0))
                return containers.call_method(m, Method(members, name), arguments)
            case "register_buffer" | "register_parameter" | "add_module":
                _register(m, self, arguments.value(0, "name"), arguments.all()[1].value if arguments.get(1) else NONE)
            case "register_forward_hook" | "register_forward_pre_hook":
                m.heap.store(self.hooks, name, Items((*self._hooks(name), arguments.value(0, "hook"))))
                return unknown()
            case "train" | "eval":
                mode = FALSE if name == "eval" else arguments.value(0, "mode", TRUE)
                for _, module in modules_of(m, self) if self.pending is None else [("", self)]:
                    m.heap.store(module.cells, "training", mode)
            case "requires_grad_":
                for weight in parameters_of(m, self):
                    recorder.make_leaf(m, weight, flag(arguments.get(0, "requires_grad"), True))
            case "zero_grad":
                optim.clear(m, parameters_of(m, self), complete=True)
            case "apply" if self.pending is None:
                for _, module in modules_of(m, self)[:12]:
                    m.call(arguments.value(0, "fn"), Arguments.of(module))
            case _ if name in RETURN_SELF:
                if name not in ("cuda", "cpu") and not all(dtypes.is_device(value) for value, _ in arguments.all()):
                    m.trace.mixed_precision = True
                m.trace.mixed_precision |= name in ("half", "double", "bfloat16")
            case _ if name != "apply":
                return None
        return self


@register(FUNCTIONS, "torch.nn.*", *(f"torch.nn.{name}" for name in _KNOWN))
def _create(m: Machine, dotted: str, arguments: Arguments) -> Value | None:
    name = dotted.rpartition(".")[2]
    if not name[:1].isupper():
        return None
    module = TorchModule(None, m.site, name)
    module.open = name not in _KNOWN
    module.construct(m, arguments)
    return module


@models("torch.*.DataParallel", "torch.*.DistributedDataParallel")
def parallelize(m: Machine, arguments: Arguments) -> Value | None:
    for _, module in options(arguments.value(0, "module")):
        if isinstance(module, TorchModule):
            module.is_wrapped = True
    return _wrap(m, arguments)


@models("torch.*.compile", "torch.*.script")
def _wrap(m: Machine, arguments: Arguments) -> Value | None:
    return arguments.value(0) if arguments.positional else None


@models("torch.*.weight_norm", "torch.*.spectral_norm", "torch.*.register_parametrization")
def _reparametrize(m: Machine, arguments: Arguments) -> Value | None:
    module = arguments.value(0)
    if not isinstance(module, Instance):
        return None
    module.open = True
    return module


@models("torch.nn.init.*")
def _initialise(m: Machine, arguments: Arguments) -> Value | None:
    if not arguments.positional:
        return None
    with m.gradient_mode(False):
        return apply.run(m, "uniform", Arguments(arguments.positional[:1]), in_place=True)


def _children(instance: Instance) -> list[tuple[str | None, Value]]:
    """Its members and attributes, less the many that are constants."""
    members, named = instance.members, list[tuple[object, Value]]()
    if isinstance(members, Sequence):
        named = [
            (position if members.items.exact else None, item) for position, item in enumerate(members.items.values)
        ]
    elif members is not None:
        named = list(members.cells.items())
    return [
        (None if name is None else str(name), option)
        for name, value in (*named, *instance.cells.items())
        if type(value) is not Const
        for _, option in options(value)
    ]


def _build_parts(m: Machine, instance: Instance) -> None:
    """Works out the attributes that are still waiting, and puts them in the order of the statements that set them."""
    if instance.pending is None or instance.cls is None:
        return
    for cls in reversed([one for one in instance.cls.ancestry or () if isinstance(one, Class)]):
        for name in cls.scope.attribute_bindings:
            if attributes.known_attribute(m, instance, name) and name in instance.cells:
                instance.cells[name] = instance.cells.pop(name)


def modules_of(m: Machine, instance: Instance) -> list[tuple[str | None, Instance]]:
    found: dict[Instance, str | None] = {instance: ""}
    pending = [instance]
    while pending:
        holder = pending.pop(0)
        if len(found) < 16:
            _build_parts(m, holder)
        for label, child in _children(holder):
            if isinstance(child, TorchModule) and child not in found:
                prefix = found[holder]
                found[child] = None if label is None or prefix is None else f"{prefix}.{label}".lstrip(".")
                pending.append(child)
    return [(name, module) for module, name in found.items()]


def parameters_of(m: Machine, instance: Instance) -> list[Tensor]:
    found: dict[Tensor, None] = {}
    for _, module in modules_of(m, instance):
        for _, child in _children(module):
            if isinstance(child, Tensor) and (child.parameter or weights.may_be_module(child)):
                found[child if child.parameter else weights.stand_in(m, child)] = None
    return list(found)


def _is_constructing(m: Machine) -> bool:
    return any(
        site.frame.scope.name == "__init__" or getattr(site.frame.receiver, "passes_over", None)
        for site in m.site.stack()
    )


def _listing(m: Machine, instance: Instance, name: str) -> Value:
    named: list[tuple[str | None, Value]]
    if name != "parameters" and instance.pending is not None and _is_constructing(m):
        return unknown()  # it is setting first values, for which no waiting part need be made
    if name.endswith("parameters"):
        named = [(None, weight) for weight in parameters_of(m, instance)]
    elif name.endswith("modules"):
        named = list(modules_of(m, instance))
    else:
        _build_parts(m, instance)
        named = [(label, child) for label, child in _children(instance) if isinstance(child, TorchModule)]
    if not named:
        return unknown()
    labelled = (Sequence("tuple", (plain() if label is None else Const(label), value)) for label, value in named)
    result = Sequence("iterator", tuple(labelled if name.startswith("named") else (value for _, value in named)), False)
    result.every = True
    return result


def _register(m: Machine, instance: Instance, name: Value, value: Value) -> None:
    members = instance.members
    if isinstance(members, Sequence) and not (isinstance(value, Tensor) and value.is_tensor):
        if isinstance(instance, Model):
            instance.storing(m, "", value)
        containers.extend(m, members, Items((value,)))
    if isinstance(name, Const) and isinstance(value, Tensor):
        target = ast.copy_location(ast.Attribute(ast.Name("self"), str(name.value)), m.node)
        m.mention(value, target, stored=True, container=instance)
    attributes.store(m, instance, str(name.value) if isinstance(name, Const) else f"<{m.time}>", value)


models("copy.deepcopy")(lambda m, arguments: _copy(m, arguments.value(0), {}))


def _copy(m: Machine, value: Value, copies: dict[Value, Value]) -> Value:
    if value in copies:
        return copies[value]
    if isinstance(value, Instance) and value.pending is None and type(value) in (Instance, TorchModule):
        twin = copies[value] = type(value)(value.cls, value.site, value.library_class)
        members = value.members and _copy(m, value.members, copies)
        twin.members = members if isinstance(members, Sequence) else None
        twin.settings, twin.open = value.settings, value.open
        twin.cells = {name: _copy(m, member, copies) for name, member in value.cells.items()}
    elif isinstance(value, Sequence):
        copies[value] = unknown()
        items = value.items
        copies[value] = Sequence(value.kind, tuple(_copy(m, item, copies) for item in items.values), items.exact)
    elif isinstance(value, Tensor) and value.parameter:
        copies[value] = weights.new_weight(m, value.graph)
    elif any(isinstance(one, Tensor) and weights.may_be_frozen(one) for _, one in options(value)):
        frozen = copies[value] = unknown()
        weights.stand_in(m, frozen).has_graph = None
    else:
        copies[value] = value if isinstance(value, Const | Class) else unknown()
    return copies[value]
