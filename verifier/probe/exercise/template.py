"""Writes a plan as a pytest file, which needs only torch and the project."""

from __future__ import annotations

import ast
import builtins
import keyword
from dataclasses import dataclass

from . import plans
from .plans import ATTRIBUTES, CALL, GLOBALS, INIT, OPTIMIZER, Plan
from .targets import Target

# By the name that each defines, with the others that it needs.
HELPERS = {
    "LEAVES": "LEAVES = []",
    "WEIGHTS": "WEIGHTS = []",
    "with_graph": '''
def with_graph(tensor):
    """As an earlier layer would pass it: it has a graph, and is no leaf."""
    LEAVES.append(tensor.requires_grad_())
    return tensor.clone()
''',
    "Settings": '''
class Settings(dict):
    """Settings, by key or by attribute."""

    __setattr__ = dict.__setitem__

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]
''',
    "StandIn": '''
class StandIn(torch.nn.Module):
    """Stands in for a layer or a model. It keeps the shape, and saves neither its input nor its output."""

    expansion = 1

    def __init__(self, *args, results=1, **kwargs):
        super().__init__()
        self.weight, self.results = torch.nn.Parameter(torch.ones(())), results
        WEIGHTS.append(self.weight)

    def forward(self, x=None, *args, **kwargs):
        if not isinstance(x, torch.Tensor):
            return [self(part) for part in x] if isinstance(x, list) else StandIn()
        outputs = tuple(x.clone() * self.weight for _ in range(self.results))
        return outputs if self.results > 1 else outputs[0]
''',
    "Batches": '''
class Batches(list):
    """A few batches."""

    dataset = property(lambda self: self)
    batch_size = 2
''',
    "score": '''
def score(value):
    """One number that depends on every number in a result."""
    if isinstance(value, (int, float)) or hasattr(value, "__array__"):
        flat = torch.as_tensor(value).to_dense().flatten()
        flat = torch.view_as_real(flat).flatten() if flat.is_complex() else flat
        weights = torch.arange(len(flat), device=flat.device).add(0.5).cos() / max(len(flat), 1) ** 0.5
        return (flat.masked_fill(flat.isinf(), 0) * weights).sum()
    if isinstance(value, torch.nn.Module):
        value = list(value.parameters())
    elif isinstance(value, torch.distributions.Distribution) or hasattr(value, "__dataclass_fields__"):
        value = vars(value)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return sum((score(part) * (1 + index / 8) for index, part in enumerate(parts)), torch.zeros(()))
''',
}
_TWO_STEPS = """
def test_{name}():
    torch.manual_seed(0)
    unit = build()
    scale = torch.ones((), requires_grad=True)
    weights = [scale{parameters}]
    optimizer = torch.optim.SGD(weights, lr=0.001)
    for _ in range(2):
        args, kwargs = inputs()
        loss = scale * score({result})
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert all(leaf.grad.to_dense().isfinite().all() for leaf in {leaves} if leaf.grad is not None)
"""
_OWN_STEPS = """
def test_{name}():
    torch.manual_seed(0)
    unit = build()
    args, kwargs = inputs()
    for _ in range({calls}):
        assert math.isfinite(score(unit(*args, **kwargs)).item())
"""


@dataclass(frozen=True)
class Style:
    """How the unit is driven, apart from the values."""

    graph: str = "first"  # which of the call's float arguments have one: "first", "all" or "none"
    initialises: bool = False  # the unit leaves its weights to someone else
    own_steps: int = 0  # backward passes that one call makes by itself
    scores_inputs: bool = False  # it returns nothing, so what it did to its arguments is compared


def build_source(target: Target, plan: Plan, style: Style) -> str:
    lines = [
        f"sys.modules[{module!r}].{name} = {plans.source_of(value)}"
        for module, values in plan[GLOBALS].items()
        for name, value in _optimizers_last(values)
    ]
    if not target.is_built:
        return _function("build", [*lines, f"return {target.name}{'.apply' if target.is_function_class else ''}"])
    made = f"{target.owner}.__new__({target.owner})" if target.skips_init else target.construction(plan[INIT])
    later = [f"unit.{name} = {plans.source_of(value)}" for name, value in _optimizers_last(plan[ATTRIBUTES])]
    if target.is_module and style.initialises:
        later += ["for weight in unit.parameters():", "    torch.nn.init.uniform_(weight, 0.1, 0.5)"]
    if target.is_module and any(value == OPTIMIZER for _, value in plans.holes(plan)):
        later.insert(0, "WEIGHTS.extend(unit.parameters())")
    method = f".{target.method}" if target.method else ""
    return _function(
        "build",
        [*lines, *([f"unit = {made}", *later, f"return unit{method}"] if later else [f"return {made}{method}"])],
    )


def inputs_source(target: Target, plan: Plan, style: Style) -> str:
    given, with_graph = plan[CALL], arguments_with_graph(plan, style)
    names = {name: name.replace("*", "argument") + "_" * (name in ("torch", "dict")) for name in given}
    names = {name: local if local.isidentifier() else f"value{i}" for i, (name, local) in enumerate(names.items())}
    lines = [f"{names[name]} = {plans.source_of(value, name in with_graph)}" for name, value in _optimizers_last(given)]
    by_position = target.positional(given)
    by_keyword = plans.keywords({name: names[name] for name in given if name not in by_position})
    returned = (
        f"return [{', '.join(names[name] for name in by_position)}], {f'dict({by_keyword})' if by_keyword else {}}"
    )
    return _function("inputs", [*lines, returned])


def arguments_with_graph(plan: Plan, style: Style) -> list[str]:
    floats = [path[1] for path, array in plans.arrays(plan) if path[0] == CALL and array.fill in plans.FLOATS]
    return {"first": floats[:1], "all": floats, "none": []}[style.graph]


def call_text(target: Target, plan: Plan) -> str:
    """The call in one expression, for a report."""
    given = {name: plans.source_of(value) for name, value in plan[CALL].items()}
    by_position = target.positional(given)
    rest = plans.keywords({name: text for name, text in given.items() if name not in by_position})
    callee = target.name + ".apply" * target.is_function_class
    if target.is_built:
        callee = target.construction(plan[INIT]) + (f".{target.method}" if target.method else "")
    return f"{callee}({', '.join(filter(None, [*(given[name] for name in by_position), rest]))})"


def test_source(target: Target, plan: Plan, style: Style) -> str:
    name = target.name.replace(".", "_")
    if style.own_steps:
        return _OWN_STEPS.format(name=name, calls=1 if style.own_steps > 1 else 2)
    return _TWO_STEPS.format(
        name=name,
        parameters=f", *{'unit.__self__' if target.method else 'unit'}.parameters()" if target.is_module else "",
        result="[unit(*args, **kwargs), args]" if style.scores_inputs else "unit(*args, **kwargs)",
        leaves="weights + LEAVES" if arguments_with_graph(plan, style) else "weights",
    )


def driver_source(target: Target, plan: Plan, style: Style) -> tuple[list[str], str, str]:
    """The standard modules that it needs, its imports from the project, and the rest."""
    own = build_source(target, plan, style) + "\n\n" + inputs_source(target, plan, style)
    test = test_source(target, plan, style)
    free = _free_names(own)
    needed = free | _free_names(test)
    needed |= {name for helper in needed & HELPERS.keys() for name in _NEEDED_BY[helper]}
    helpers = [text.strip("\n") + "\n" for helper, text in HELPERS.items() if helper in needed]
    theirs = sorted({*free, target.owner} - {*HELPERS, "sys", "torch"})
    modules = "".join(f"importlib.import_module({module!r})\n" for module in plan[GLOBALS] if module != target.module)
    if all(part.isidentifier() and not keyword.iskeyword(part) for part in target.module.split(".")):
        imports = f"from {target.module} import {', '.join(theirs)}\n"
    else:
        imports = "".join(f"{name} = importlib.import_module({target.module!r}).{name}\n" for name in theirs)
    imports += "".join(f"{name}.__test__ = False\n" for name in theirs if name.startswith(("test", "Test")))
    standard = ["importlib"] * ("importlib." in imports + modules) + ["math"] * ("math" in needed)
    return standard, imports + modules, "\n\n".join([own, test.lstrip("\n"), *helpers])


def _optimizers_last(values: dict[str, object]) -> list[tuple[str, object]]:
    return sorted(values.items(), key=lambda item: item[1] == OPTIMIZER)


def _function(name: str, lines: list[str]) -> str:
    return f"def {name}():\n" + "".join(f"    {line}\n" for line in lines)


def _free_names(source: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(source)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)} | {"build", "inputs"}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return {node.id for node in names} - bound - set(vars(builtins))


_NEEDED_BY = {helper: _free_names(text) for helper, text in HELPERS.items()}
