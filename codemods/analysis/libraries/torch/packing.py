"""Sparse tensors and packed sequences, which keep the graph of their values but are no dense tensors."""

from __future__ import annotations

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.values import Kind, Sequence, Value
from codemods.analysis.libraries.registry import models
from codemods.analysis.machine import Machine
from codemods.analysis.tensors import apply, recorder

_OLD_CONSTRUCTORS = (f"torch{on}.sparse.{kind}Tensor" for on in ("", ".cuda") for kind in ("Float", "Double", "Half"))


@models(*_OLD_CONSTRUCTORS, runs="sparse_coo_tensor")
def _old_constructor(m: Machine, arguments: Arguments) -> Value | None:
    return apply.run(m, "sparse_coo_tensor", arguments) if len(arguments.positional) == 3 else None


@models("torch.spmm", "torch.dsmm", runs="mm")
def _old_product(m: Machine, arguments: Arguments) -> Value:
    return apply.run(m, "mm", arguments)


@models("torch.sparse.mm", "torch.sparse.addmm")
def _product(m: Machine, arguments: Arguments) -> Value:
    return recorder.derive(m, "mm", arguments.all(), frees_buffers=True)


@models("torch.nn.utils.rnn.pack_padded_sequence", "torch.nn.utils.rnn.pack_sequence")
def _pack(m: Machine, arguments: Arguments) -> Value:
    packed = recorder.derive(m, "pack", arguments.all()[:1], frees_buffers=False)
    packed.kind = Kind.UNKNOWN
    return packed


@models("torch.nn.utils.rnn.pad_packed_sequence")
def _unpack(m: Machine, arguments: Arguments) -> Value:
    lengths = recorder.result_of(recorder.note(m, "lengths"))
    lengths.dtype = "int64"
    return Sequence("tuple", (recorder.derive(m, "unpack", arguments.all()[:1], frees_buffers=False), lengths))
