"""Spells each row of the operation table in every way that torch has, and runs it in torch and in the analysis."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from codemods.analysis import libraries
from codemods.analysis.facts import values
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.program import Frame, Method
from codemods.analysis.interpreter import Interpreter
from codemods.analysis.libraries.torch import methods
from codemods.analysis.libraries.torch import nn as layers
from codemods.analysis.table.layers import LAYERS, forward_parameters
from codemods.analysis.table.operations import NAMESAKES, OPERATIONS
from codemods.analysis.table.schema import Memory
from codemods.analysis.tensors import apply
from codemods.source.text import Source
from codemods.syntax.scopes import Scope
from tests.codemods.analysis.table_samples import BY_LAYER, BY_PARAMETER, BY_ROW, BY_SETTING, OMIT, floats

HOMES = (torch, nn.functional, torch.linalg, torch.fft, torch.special, nn.utils, nn.utils.rnn)
DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float32, torch.float64)
REFUSALS = (RuntimeError, TypeError, IndexError, ValueError)
SYNTAX = {
    "getitem": operator.getitem,
    "setitem": lambda tensor, index, source: operator.setitem(tensor, index, source) or tensor,
    "slice": lambda tensor: tensor[1:],
    "data": lambda tensor: tensor.data,
}
# What some releases save and others do not. The row claims the lesser.
SAVED_BY_SOME_RELEASES = {"quantile": {"input"}, "nanquantile": {"input"}}
OPTIONS = {name.partition(".")[2] for name in OPERATIONS}
IN_PLACE_ONLY = {name for name, row in OPERATIONS.items() if row.in_place_only}
FUNCTIONS_ONLY = {name for name, row in OPERATIONS.items() if not row.method}
VARIADIC = {"einsum"} | {name for name, row in OPERATIONS.items() if row.variadic}

# Where one spelling of a row names a parameter differently from the row.
KEYWORDS = {
    "torch.linalg.vector_norm": {"input": "x", "p": "ord"},
    "torch.linalg.norm": {"p": "ord"},
    **{f"torch.linalg.{name}": {"input": "A"} for name in ("inv", "det", "diagonal", "svdvals")},
    **{f"{home}.swapaxes": {"dim0": "axis0", "dim1": "axis1"} for home in ("torch", "Tensor")},
    "torch.normal": {"input": "mean", "other": "std"},
    "Tensor.normal_": {"other": "mean"},
    **{f"{home}.select": {"position": "index"} for home in ("torch", "Tensor")},
    "torch.split": {"input": "tensor", "split_size": "split_size_or_sections"},
    "Tensor.repeat": {"sizes": "repeats"},
    "Tensor.copy_": {"src": "other"},
    "torch.linalg.solve": {"input": "A", "other": "B"},
    "torch.linalg.solve_triangular": {"other": "B"},
    **{f"{home}.cholesky_solve": {"other": "input2"} for home in ("torch", "Tensor")},
    **{f"torch.{name}": {"input": "y"} for name in ("trapz", "trapezoid")},
    "torch.tensordot": {"input": "a", "other": "b"},
    "torch.polar": {"input": "abs", "other": "angle"},
    "torch.complex": {"input": "real", "other": "imag"},
    "torch.nn.functional.ctc_loss": {"input": "log_probs", "target": "targets"},
    **{f"torch.linalg.{name}": {"input": "A"} for name in "qr svd lu lu_factor lu_factor_ex inv_ex slogdet".split()},
    "torch.linalg.solve_ex": {"input": "A", "other": "B"},
    "torch.linalg.lstsq": {"other": "b"},
    "torch.linalg.lu_solve": {"input": "LU", "other": "B"},
    "torch.linalg.vecdot": {"input": "x", "other": "y"},
    "torch.isin": {"input": "elements", "other": "test_elements"},
    "torch.cumulative_trapezoid": {"input": "y"},
    **{f"{home}.triangular_solve": {"other": "A"} for home in ("torch", "Tensor")},
    **{f"{home}.ormqr": {"tau": "input2", "other": "input3"} for home in ("torch", "Tensor")},
    **{f"{home}.select_scatter": {"position": "index"} for home in ("torch", "Tensor")},
    **{f"{home}.split_with_sizes": {"split_size": "split_sizes"} for home in ("torch", "Tensor")},
    **{f"{home}.bilinear": {"input": "input1", "other": "input2"} for home in ("torch", "torch.nn.functional")},
    "torch.nn.functional.triplet_margin_with_distance_loss": {"input": "anchor", "other": "positive"},
    "Tensor.unfold": {"length": "size"},
    "torch.nn.functional.gumbel_softmax": {"input": "logits"},
    "torch.nn.functional.margin_ranking_loss": {"input": "input1", "other": "input2"},
    "torch.nn.functional.cosine_embedding_loss": {"input": "input1", "other": "input2"},
    "torch.nn.functional.triplet_margin_loss": {"input": "anchor", "other": "positive"},
    "torch.nn.utils.parameters_to_vector": {"tensors": "parameters"},
    "torch.nn.utils.rnn.pad_sequence": {"tensors": "sequences"},
}


@dataclass(frozen=True)
class Call:
    """One way to spell an operation, with sample arguments."""

    label: str
    real: Callable
    modelled: Callable
    positional: dict
    keywords: dict
    in_place: bool = False
    module: nn.Module | None = None

    @property
    def arguments(self):
        return self.positional | self.keywords

    @property
    def first(self):
        return next(iter(self.arguments))

    def having(self, **changes):
        positional = {name: changes.get(name, value) for name, value in self.positional.items()}
        return replace(self, positional=positional, keywords={n: changes.get(n, v) for n, v in self.keywords.items()})

    def float_arguments(self):
        return [name for name, value in self.arguments.items() if any(map(is_continuous, leaves(value)))]

    def gradient_choices(self):
        names = self.float_arguments() + ["weights"] * bool(self.module and list(self.module.parameters()))
        return [set(chosen) for size in range(len(names)) for chosen in combinations(names, size + 1)]


def leaves(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def is_continuous(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def run(call, wanting=()):
    """Gives the outputs, and the tensors that each argument held."""

    def copy(name):
        return lambda tensor: tensor.clone().requires_grad_(name in wanting and is_continuous(tensor)).clone()

    given = {name: tree_map_only(torch.Tensor, copy(name), value) for name, value in call.arguments.items()}
    held = {name: leaves(value) for name, value in given.items() if leaves(value)}
    if call.module is not None:
        call.module.requires_grad_("weights" in wanting)
        listed = LAYERS[type(call.module).__name__].weights
        for kind, names in {"weight": listed[:1], "bias": [n for n in listed if n.startswith("bias")]}.items():
            held[kind] = [weight for name, weight in call.module.named_parameters() if name in names]
    torch.default_generator.manual_seed(0)
    result = call.real(*(given[name] for name in call.positional), **{name: given[name] for name in call.keywords})
    return leaves(result), held


def abstract(value, wanted=False):
    if isinstance(value, torch.Tensor):
        tensor = values.Tensor(values.Kind.TENSOR, wanted and is_continuous(value))
        tensor.dtype, tensor.shape, tensor.contiguous = name_of(value.dtype), tuple(value.shape), value.is_contiguous()
        return tensor
    if isinstance(value, list | tuple):
        return values.Sequence("tuple", tuple(abstract(item, wanted) for item in value))
    if isinstance(value, torch.dtype):
        return values.External(str(value))
    return values.NONE if value is None else values.Const(value)


def abstract_arguments(positional, keywords):
    return Arguments(
        [Argument(value) for value in positional],
        {name: Argument(value) for name, value in keywords.items()},
    )


def predict(call, wanting=()):
    """Gives the outputs, the operation, and the arguments that it saves."""
    source = Source("main.py", "")
    machine = Interpreter(None, libraries, Frame(Scope.of(source, source.tree), None, None, None), (1000, 1))
    given = {name: abstract(value, name in wanting) for name, value in call.arguments.items()}
    arguments = abstract_arguments([given[n] for n in call.positional], {n: given[n] for n in call.keywords})
    extra = ["weights" in wanting] if call.module is not None else []
    outputs = [tensor for _, tensor in values.tensors_in(call.modelled(machine, arguments, *extra))]
    op = next((op for op in reversed(machine.trace.ops) if op.row is not None), None)
    assert op is not None, f"{call.label} does not reach its row"
    owners = {tensor: name for name, value in given.items() for _, tensor in values.tensors_in(value)}
    owners |= dict(zip(outputs, result_names(op.row), strict=False))
    owners |= {operand.tensor: operand.parameter for operand in op.operands if operand.tensor.parameter}
    return outputs, op, {owners[saved.tensor] for saved in op.saved if saved.certain and saved.tensor in owners}


def result_names(row):
    return [name for name, _ in row.results] or ["result"]


def is_removed(method):
    """In later releases some methods remain only to raise."""
    try:
        getattr(torch.eye(2), method)()
    except Exception as error:
        return "is now removed" in str(error)
    return False


def is_served(row, label):
    if row.spelling == "unfold":
        return row.name == "unfold.patches"
    return label.removesuffix("_") not in NAMESAKES


def spellings(row):
    """Each is a label, the function of torch, and the way into the analysis."""
    name = row.spelling
    if name in SYNTAX:
        yield name, SYNTAX[name], lambda m, given: apply.run(m, name, given, in_place=name in IN_PLACE_ONLY)
        return
    # The in-place form of a view changes the layout and no value, so the row does not serve it.
    for spelled in (name, f"{name}_") if row.memory is Memory.FRESH else (name,):
        # torch leaves its low-level twins of the functional interface undocumented.
        for home in HOMES:
            function = getattr(home, spelled, None)
            label = f"{home.__name__}.{spelled}"
            if inspect.isroutine(function) and function.__doc__ and is_served(row, label):
                yield label, function, lambda m, given, label=label: libraries.call(m, label, given)
        if row.method and hasattr(torch.Tensor, spelled) and not is_removed(spelled):

            def method(m, given, spelled=spelled):
                receiver, *rest = given.positional
                return methods.call(m, Method(receiver.value, spelled), Arguments(rest, given.keywords))

            yield f"Tensor.{spelled}", getattr(torch.Tensor, spelled), method


def calls_of_row(row):
    for label, real, modelled in spellings(row):
        for variant in BY_ROW.get(row.name, [{}]):
            if variant.get("only", label) == label:
                yield from calls_of_spelling(row, label, real, modelled, variant)


def calls_of_spelling(row, label, real, modelled, variant):
    """The sample by position, then by keyword."""
    known = BY_PARAMETER | variant
    assert known.keys() >= set(row.parameters), f"{row.name} needs a sample"
    renamed = KEYWORDS.get(label, {})
    names = list(row.parameters)
    if label.endswith("_") or label.startswith("Tensor.") or ".special." in label:
        names = [name for name in names if name != "inplace"]
    if label.startswith("Tensor.") and "input" in names:
        names.sort(key=lambda name: name != "input")
    given = {name: known[name] for name in names if known[name] is not OMIT}
    extra = {name: value for name, value in variant.items() if name not in (*row.parameters, "only")}
    if row.name in VARIADIC and "tensors" in given:
        given = {f"tensor {at}": tensor for at, tensor in enumerate(given["tensors"])}
    in_place = label.endswith("_") or row.name in IN_PLACE_ONLY
    call = Call(label, real, modelled, given, extra, in_place)
    if in_place and row.shape == "broadcast" and given["input"].shape != (3, 4):
        return
    yield call
    if "inplace" in given:
        yield replace(call.having(inplace=True), label=f"{label}(inplace=True)", in_place=True)
    if row.name not in VARIADIC and row.name not in SYNTAX:
        receiver = {call.first: given[call.first]} if label.startswith("Tensor.") else {}
        keywords = {renamed.get(name, name): value for name, value in given.items() if name not in receiver}
        yield replace(call, label=f"{label} by keyword", positional=receiver, keywords=keywords | extra)


def calls_of_layer(row):
    for variant in BY_LAYER.get(row.name, [{}]):
        known = BY_PARAMETER | BY_SETTING | variant
        assert known.keys() >= set(row.parameters), f"{row.name} needs a sample"
        settings = {name: known[name] for name in row.parameters}
        extra = {name: value for name, value in variant.items() if name not in (*row.parameters, "call")}
        given = variant.get("call") or [floats(3, 4) for _ in range(1 + OPERATIONS[row.runs].compares)]
        given = dict(zip(forward_parameters(row), given, strict=False))
        for changes in ({}, {"inplace": True}) if "inplace" in settings else ({},):
            chosen = list((settings | changes).values())

            def modelled(m, arguments, trained, chosen=chosen, extra=extra):
                keywords = {name: abstract(value) for name, value in extra.items()}
                instance = libraries.call(
                    m, f"torch.nn.{row.name}", abstract_arguments(map(abstract, chosen), keywords)
                )
                for weight in layers.parameters_of(m, instance):
                    weight.has_graph = trained
                return m.call(instance, arguments)

            module = getattr(nn, row.name)(*chosen, **extra)
            if isinstance(module, nn.modules.lazy.LazyModuleMixin):
                module(*given.values())
            yield Call(repr(module), module, modelled, given, {}, bool(changes), module)


def calls_of(name):
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    found = list(calls_of_layer(LAYERS[name]) if name in LAYERS else calls_of_row(OPERATIONS[name]))
    assert found, f"torch has no {name}"
    return found


def row_of(name):
    return OPERATIONS[LAYERS[name].runs if name in LAYERS else name]


def rows(condition=lambda row: True, *, with_layers=True, faults=None):
    """`faults` names the rows that the analysis is known to get wrong, and says why."""
    marks = {name: pytest.mark.xfail(reason=why, strict=True) for name, why in (faults or {}).items()}
    names = [name for name in OPERATIONS if not name.startswith("nn.")] + list(LAYERS) * with_layers
    chosen = [pytest.param(name, marks=marks.get(name, ())) for name in names if condition(row_of(name))]
    return pytest.mark.parametrize("name", chosen)


def backward(outputs, **options):
    outputs = [output for output in outputs if output.requires_grad]
    torch.autograd.backward(outputs, [torch.ones_like(output.to_dense()) for output in outputs], **options)


def raises(action, *arguments):
    try:
        action(*arguments)
    except REFUSALS:
        return True
    return False


def differentiable_choices(call):
    """The sets of arguments for which torch gives a gradient."""
    for wanting in call.gradient_choices():
        if not raises(run, call, wanting):
            outputs, _ = run(call, wanting)
            if outputs[0].requires_grad and not raises(backward, outputs):
                yield wanting


def observe_saves(call, wanting, results=("result",)):
    """What backward needs unchanged, and "own" if a second backward raises."""
    outputs, held = run(call, wanting)
    backward(outputs)
    found = {"own"} if raises(backward, outputs) else set()
    if not found:
        return found

    def is_needed(name, position):
        outputs, held = run(call, wanting)
        torch.autograd.graph.increment_version(
            (held | {n: [t] for n, t in zip(results, outputs, strict=False)})[name][position]
        )
        return raises(backward, outputs)

    counts = {name: len(group) for name, group in list(held.items())[call.in_place :] if group} | dict.fromkeys(
        results, 1
    )
    return found | {name for name, count in counts.items() if all(is_needed(name, at) for at in range(count))}
