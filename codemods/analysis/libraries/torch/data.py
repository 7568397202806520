"""The batches that a DataLoader gives."""

from __future__ import annotations

from collections.abc import Callable

from codemods.analysis.facts import dtypes
from codemods.analysis.facts.arguments import Argument, Arguments
from codemods.analysis.facts.program import Instance
from codemods.analysis.facts.values import NONE, Kind, Mapping, Sequence, Tensor, Value, plain, unknown
from codemods.analysis.interpreter import attributes
from codemods.analysis.libraries.registry import models
from codemods.analysis.machine import Machine, Model
from codemods.analysis.tensors import recorder


class TensorDataset(Model):
    rows: Sequence


class DataLoader(Model):
    dataset: Value = NONE  # left so where a `collate_fn` makes the batches

    def elements(self, m: Machine) -> Callable[[int], Value]:
        return lambda _: _batch(m, self.dataset)


@models("torch.utils.data.TensorDataset")
def _dataset(m: Machine, arguments: Arguments) -> Value:
    dataset = TensorDataset(None, m.site)
    dataset.rows = arguments.as_tuple()
    return dataset


@models("torch.utils.data.DataLoader")
def _loader(m: Machine, arguments: Arguments) -> Value:
    loader = DataLoader(None, m.site)
    loader.dataset = NONE if "collate_fn" in arguments.keywords else arguments.value(0, "dataset")
    return loader


def _batch(m: Machine, dataset: Value) -> Value:
    if isinstance(dataset, TensorDataset):
        return _collate(m, dataset.rows, whole=True)
    get = attributes.known_attribute(m, dataset, "__getitem__") if isinstance(dataset, Instance) else None
    return _loaded() if get is None else _collate(m, m.call(get, Arguments.of(plain("int64"))), whole=False)


def _loaded() -> Tensor:
    value = unknown()
    value.role, value.has_graph = "loaded", False
    return value


def _collate(m: Machine, sample: Value, *, whole: bool) -> Value:
    """`whole` says that the tensors hold every sample, and not one."""
    if isinstance(sample, Sequence) and sample.items.exact:
        return Sequence("list", tuple(_collate(m, item, whole=whole) for item in sample.items.values))
    if isinstance(sample, Mapping) and not sample.open:
        return Mapping({key: _collate(m, item, whole=whole) for key, item in sample.cells.items()})
    if not isinstance(sample, Tensor) or not (whole or sample.is_tensor or sample.dtype):
        return _loaded()
    result = recorder.derive(m, "batch", [Argument(sample)], frees_buffers=False)
    result.role, result.contiguous, result.has_values_above_one = "loaded", True, sample.has_values_above_one
    result.dtype = "float" if sample.kind is Kind.PLAIN and dtypes.is_float(sample.dtype) else sample.dtype
    if result.graph is None and not whole:
        result.has_graph = False
    shape = () if sample.kind is Kind.PLAIN else sample.shape
    result.shape = None if shape is None else (m.symbol(), *shape[whole:])
    return result
