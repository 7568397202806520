"""Runs every row of the operation table in torch and in the analysis, and compares the two."""

import inspect
import operator
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from codemods.analysis.facts import values
from codemods.analysis.libraries.torch import methods
from codemods.analysis.queries import result_types
from codemods.analysis.table import kernels
from codemods.analysis.table.layers import LAYERS
from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Memory
from tests.codemods.analysis.table_calls import (
    DTYPES,
    FUNCTIONS_ONLY,
    IN_PLACE_ONLY,
    OPTIONS,
    REFUSALS,
    SAVED_BY_SOME_RELEASES,
    backward,
    calls_of,
    differentiable_choices,
    leaves,
    name_of,
    observe_saves,
    predict,
    raises,
    result_names,
    row_of,
    rows,
    run,
    spellings,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def test_the_rows_without_a_function_belong_to_layers():
    assert {name for name in OPERATIONS if name.startswith("nn.")} <= {layer.runs for layer in LAYERS.values()}


@rows(with_layers=False)
def test_parameters_have_the_names_and_order_of_torch(name):
    spelled = calls_of(name)
    for before, call in zip([None, *spelled], spelled, strict=False):
        outputs, _ = run(call)
        assert outputs, call.label
        if call.label.endswith("by keyword") and "empty" not in name and name != "new":
            torch.testing.assert_close(outputs, run(before.having(inplace=False))[0], equal_nan=True, msg=call.label)


@rows(lambda row: "." in row.name or any(f"{row.name}.{kind}" in OPERATIONS for kind in OPTIONS), with_layers=False)
def test_an_option_chooses_its_row(name):
    assert {predict(call)[1].name for call in calls_of(name)} == {name}


@rows(lambda row: row.differentiable)
def test_saves(name):
    """Nothing is claimed that one sample does not save, and all is claimed that every sample saves."""
    wrong, missed = {}, {}
    for call in calls_of(name):
        for wanting in differentiable_choices(call):
            _, op, claimed = predict(call, wanting)
            claimed |= {"own"} if op.frees_buffers else set()
            observed = observe_saves(call, wanting, result_names(op.row))
            if claimed - observed:
                wrong[call.label, *sorted(wanting)] = claimed - observed
            key = (op.name, call.in_place, *sorted(wanting))
            missed[key] = missed.get(key, observed) & (observed - claimed - SAVED_BY_SOME_RELEASES.get(name, set()))
    assert not wrong
    assert not {key: names for key, names in missed.items() if names}


@rows()
def test_a_gradient_flows_where_predicted(name):
    for call in calls_of(name):
        if call.in_place and not row_of(name).differentiable:
            continue  # the target keeps the graph that it had
        for wanting in call.gradient_choices():
            if not raises(run, call, wanting):
                outputs, _ = run(call, wanting)
                flows = outputs[0].requires_grad and not raises(backward, outputs)
                if flows or not outputs[0].requires_grad or not row_of(name).differentiable:
                    assert predict(call, wanting)[0][0].graph == flows, (call.label, wanting)


@rows()
def test_randomness(name):
    untouched = torch.default_generator.manual_seed(0).get_state()
    for call in calls_of(name):
        run(call)
        assert row_of(name).random != torch.equal(torch.get_rng_state(), untouched), call.label


def retyped(call):
    """The call, then with each dtype that torch takes for the first float argument, and for all of them."""
    yield call
    names = call.float_arguments()
    for dtype in DTYPES if call.module is None else ():
        for chosen in {tuple(names[:1]), tuple(names)}:
            cast = operator.methodcaller("to", dtype)
            changed = call.having(**{name: tree_map_only(torch.Tensor, cast, call.arguments[name]) for name in chosen})
            if not raises(run, changed):
                yield changed


@rows(faults={"square": "no rule widens bool alone"})
def test_dtypes(name):
    for call in (changed for sample in calls_of(name) for changed in retyped(sample)):
        for predicted, output in zip(predict(call)[0], run(call)[0], strict=False):
            allowed = (None, name_of(output.dtype), "float" if output.is_floating_point() else None)
            assert predicted.dtype in allowed, (call.label, [t.dtype for t in leaves(call.arguments)], output.dtype)


@rows(lambda row: result_types.may_widen(row) and hasattr(torch.Tensor, f"{row.name}_"), with_layers=False)
def test_a_result_that_does_not_fit_its_target(name):
    sample = next(call for call in calls_of(name) if call.label == f"Tensor.{name}_")
    first, *others = sample.float_arguments() or ["input"]
    for target, other in product((torch.bool, torch.int64), (torch.bool, torch.int32, torch.float32)):
        call = sample.having(**{n: sample.arguments[n].to(target if n == first else other) for n in (first, *others)})
        [write] = predict(call)[1].result.writes
        try:
            run(call)
        except (*REFUSALS, ZeroDivisionError) as error:
            assert result_types.refused_dtype(write) or "can't be cast" not in str(error), (target, other)
        else:
            assert not result_types.refused_dtype(write), (target, other)


@rows()
def test_shapes(name):
    for call in calls_of(name):
        predictions, outputs = predict(call)[0], run(call)[0]
        if row_of(name).outputs == "many":
            assert len(outputs) > 1, call.label
        else:
            assert len(predictions) == len(outputs), call.label
        for predicted, output in zip(predictions, outputs, strict=False):
            if predicted.shape is not None:
                assert len(predicted.shape) == output.ndim, call.label
                for size, real in zip(predicted.shape, output.shape, strict=True):
                    assert isinstance(size, values.Symbol) or size == real, call.label


@rows(lambda row: row.memory is Memory.FRESH and not row.template)
def test_a_result_is_contiguous_where_predicted(name):
    def channels_last(tensor):
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.ndim > 2 else tensor

    for sample in calls_of(name):
        first = tree_map_only(torch.Tensor, channels_last, sample.arguments[sample.first])
        for call in (sample, sample.having(**{sample.first: first})):
            assert not predict(call)[0][0].contiguous or run(call)[0][0].is_contiguous(), call.label


@rows(lambda row: row.memory is Memory.FRESH and row.shape in ("same", "broadcast") and row.packed, with_layers=False)
def test_a_result_keeps_the_order_of_its_operand(name):
    kept = set()
    for call in (call for call in calls_of(name) if not call.in_place):
        first = call.arguments[call.first]
        if first.ndim > 1 and 1 not in first.shape:
            transposed = first.transpose(0, -1).contiguous().transpose(0, -1)
            kept.add(run(call.having(**{call.first: transposed}))[0][0].stride() == transposed.stride())
    assert all(kept) == kernels.keeps_order(OPERATIONS[name])


@pytest.mark.parametrize("name", sorted(kernels.LOWERED | kernels.NOT_CAST))
def test_saves_under_autocast(name):
    call, lowers = calls_of(name)[0], name in kernels.LOWERED
    on_cuda = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
    assert any(kernel.partition(".")[0] == f"aten::{name}" for kernel in on_cuda) == lowers
    floating = set(call.float_arguments())
    plainly = observe_saves(call, floating)
    call = replace(call, real=torch.autocast("cpu")(call.real))
    low = call.having(**{n: tree_map_only(torch.Tensor, torch.Tensor.bfloat16, call.arguments[n]) for n in floating})
    assert observe_saves(call, floating) == (plainly - floating if lowers else plainly)
    assert observe_saves(low, floating) == plainly


def shares_memory(a, b):
    return a.layout is torch.strided and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def relation(call):
    """How the output relates to the first argument, in this one call."""
    outputs, held = run(call, [call.first])
    output, source = outputs[0], next(iter(held.get(call.first, [])), None)
    if output is source:
        return Memory.SAME
    if source is None or not shares_memory(output, source):
        return Memory.FRESH
    if not output.requires_grad and source.requires_grad:
        before = source._version
        output.zero_()
        return Memory.DETACHED if source._version > before else Memory.UNTRACKED
    if 0 in output.stride():
        return Memory.EXPANDED
    return Memory.PIECE if raises(output.zero_) else Memory.VIEW


@rows()
def test_memory(name):
    memory, seen = row_of(name).memory, set()
    for call in calls_of(name):
        if call.in_place:
            assert relation(call) is Memory.SAME, call.label
            continue
        seen.add(relation(call))
        first = call.arguments[call.first]
        if memory is not Memory.FRESH:
            strided = call.having(**{call.first: first.transpose(0, -1).contiguous().transpose(0, -1)})
            changes = [strided, *(retyped(call) if memory is Memory.CONVERTED else ())]
            changes += [call.having(**{call.first: first.to(run(call)[0][0].dtype)})]
            seen |= {relation(changed) for changed in changes if not raises(run, changed)}
    expected = {Memory.RESHAPED: {Memory.VIEW, Memory.FRESH}, Memory.CONVERTED: {Memory.SAME, Memory.FRESH}}
    if name in ("cpu", "cuda"):  # a copy needs a second device
        seen.add(Memory.FRESH)
    assert seen == (set() if name in IN_PLACE_ONLY else expected.get(memory, {memory}))


@rows(lambda row: row.index is not None, with_layers=False)
def test_index_dtypes(name):
    row, accepted = OPERATIONS[name], set()
    for call in calls_of(name):
        for dtype in DTYPES:
            index = tree_map_only(torch.Tensor, operator.methodcaller("to", dtype), call.arguments[row.index])
            changed = call.having(**{row.index: index})
            if not raises(run, changed):
                accepted.add("float" if dtype.is_floating_point else name_of(dtype))
    assert accepted == row.accepts


@rows(lambda row: row.mask is not None, with_layers=False)
def test_masks_are_not_numbers(name):
    mask = OPERATIONS[name].mask
    for call in calls_of(name):
        assert call.arguments[mask].dtype is torch.bool
        assert raises(run, call.having(**{mask: call.arguments[mask].long()})), call.label


def with_first(name):
    """The result of the row's first sample, as a function of a change to its first argument."""
    call = calls_of(name)[0]

    def at(change):
        changed = tree_map_only(torch.Tensor, change, call.arguments[call.first])
        return run(call.having(**{call.first: changed}))[0][0].float()

    return at


def is_constant(values):
    return bool((values == values.flatten()[0]).all())


TRAITS = {
    "additive": lambda at: torch.allclose(at(lambda x: x + 1), at(lambda x: x) + 1, atol=1e-5),
    "scales": lambda at: torch.allclose(at(lambda x: x * 3), at(lambda x: x) * 3),
    "magnitude": lambda at: any(torch.equal(at(lambda x, k=k: x * k), at(lambda x: x)) for k in (-1, 2)),
    "selects": lambda at: torch.allclose(at(torch.exp), at(lambda x: x).exp()),
    "replaces": lambda at: torch.equal(at(lambda x: x + 1), at(lambda x: x)),
    "fills": lambda at: is_constant(at(lambda x: x)),
}


@pytest.mark.parametrize(
    ("trait", "name"), [(t, n) for t in TRAITS for n, row in OPERATIONS.items() if getattr(row, t)]
)
def test_traits(trait, name):
    assert TRAITS[trait](with_first(name))
    assert not TRAITS[trait](with_first("cumprod"))


@rows(lambda row: row.rarely_copies, with_layers=False)
def test_rows_that_rarely_copy_share_a_contiguous_input(name):
    assert {relation(call) for call in calls_of(name)} <= {Memory.SAME, Memory.VIEW}


@pytest.mark.parametrize(
    "name", [name for name, row in OPERATIONS.items() if not row.checks_overlap] + ["add", "scatter"]
)
def test_writes_to_an_expanded_tensor(name):
    call = next(call for call in calls_of(name) if call.in_place)
    target, *rest = call.positional.values()
    assert raises(call.real, target[:1].clone().expand_as(target), *rest) == OPERATIONS[name].checks_overlap


@rows(lambda row: row.linear, with_layers=False)
def test_linear_rows_carry_an_offset_through(name):
    at = with_first(name)
    offsets = at(lambda x: x + 1) - at(lambda x: x), at(lambda x: 1 - x) - at(lambda x: -x)
    torch.testing.assert_close(*offsets, atol=0.02, rtol=0)


def test_the_in_place_form_of_a_view_is_no_write():
    views = {f"{name}_" for name, row in OPERATIONS.items() if row.memory is not Memory.FRESH}
    assert {name for name in views if hasattr(torch.Tensor, name)} - methods._RESHAPING == {"detach_"}


def test_in_place_only():
    lacking = {name for name in OPERATIONS if hasattr(torch.Tensor, f"{name}_") and not hasattr(torch.Tensor, name)}
    functions = {name for name in lacking if not all(label.endswith("_") for label, *_ in spellings(OPERATIONS[name]))}
    assert lacking - functions | {"setitem"} == IN_PLACE_ONLY


@rows(lambda row: row.in_place_saves, with_layers=False)
def test_in_place_forms_that_save_their_result_instead(name):
    saves = {call.in_place: "result" in observe_saves(call, {"input"}) for call in calls_of(name)}
    assert saves == {False: False, True: True}


def test_shared_methods_cover_arrays_and_builtins():
    shared = {name for name in OPERATIONS if any(hasattr(kind, name) for kind in (np.ndarray, str, list, dict))}
    assert all(OPERATIONS[name].shared_name for name in shared - FUNCTIONS_ONLY)


def test_functions_only():
    plain = {name for name in OPERATIONS if "." not in name and not name.endswith("item")}
    methods = {name.removesuffix("_") for name in dir(torch.Tensor)}
    outdated = {"qr", "lu", "eig", "lstsq", "lu_solve"}  # methods that are not those of torch.linalg
    assert plain - methods | outdated == {name for name in FUNCTIONS_ONLY if "." not in name}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_constructors(name):
    row, kind = LAYERS[name], getattr(nn, "NLLLoss" if name == "NLLLoss2d" else name)
    recurrent = issubclass(kind, nn.RNNBase)  # these take `*args`, and pass them on after the mode
    real = list(inspect.signature(nn.RNNBase if recurrent else kind).parameters)[recurrent:]
    if name == "RNN":
        real.insert(3, "nonlinearity")
    assert list(row.parameters) == real[: len(row.parameters)]
    assert ("inplace" in real and "AlphaDropout" not in name) == ("inplace" in row.parameters)


@pytest.mark.parametrize("name", LAYERS)
def test_layer_weights_buffers_and_outputs(name):
    row, call = LAYERS[name], calls_of(name)[0]
    weights = dict(call.module.named_parameters())
    assert set(row.weights) <= weights.keys()
    assert bool(row.weights) == bool(weights)
    buffers = [buffer.clone() for buffer in call.module.buffers()]
    outputs, _ = run(call)
    assert row.stateful != all(map(torch.equal, buffers, call.module.buffers()))
    assert len(outputs) == len(result_names(row_of(name))) + row.states
