"""A tensor as a few thousand numbers, so that a record does not grow with the model."""

from __future__ import annotations

import ctypes
import functools
import math
import zlib
from typing import Any

import torch
from torch import Tensor

from ..log import Log
from .tensors import storage_of

WHOLE = 4096  # tensors up to this size are stored whole
WIDTH = 2048  # larger ones: this many of their elements, and this many sums that take in all of them
ROWS_AT_ONCE = 1024
LARGEST_DENSE = 2**26  # elements; a larger sparse tensor is sketched from its entries
_SPARSE = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


def sketch(tensor: Tensor | None, log: Log) -> dict[str, Any] | None:
    """Stores the numbers and returns their description. Call it `unseen`."""
    if tensor is None:
        return None
    data, code = _encode(tensor)
    return {
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "code": code,
        "offset": log.store(data),
        "size": len(data),
        **_extent(data, code),
    }


def digest(tensor: Tensor) -> int:
    return zlib.crc32(_encode(tensor)[0])


def _encode(tensor: Tensor) -> tuple[bytes, str]:
    flat = _flatten(tensor)
    narrow = flat.is_floating_point() and flat.dtype is not torch.float64
    flat = flat if narrow else flat.cpu()  # MPS has no float64
    dtype = torch.float32 if narrow else torch.float64
    if flat.numel() > WHOLE:
        stride = flat.numel() // WIDTH
        sample = flat[:: stride - 1 + stride % 2][:WIDTH]  # an odd stride does not stay in one column
        flat = torch.cat([sample.to(dtype), _sums(flat, dtype)])
    values = flat.cpu().to(dtype).contiguous()
    if type(values).__torch_dispatch__ is not Tensor.__torch_dispatch__:  # a wrapper, with no memory of its own
        values = torch.empty(values.shape, dtype=dtype, device="cpu").copy_(values)
    size = values.numel() * values.element_size()
    return ctypes.string_at(values.data_ptr(), size) if size else b"", "f" if narrow else "d"


def _flatten(tensor: Tensor) -> Tensor:
    tensor = getattr(tensor, "_local_tensor", tensor).detach()  # this rank's part of a distributed tensor
    storage = storage_of(tensor)
    if tensor.is_meta or (storage is not None and not storage.size()):  # sharding frees a parameter's memory
        return torch.zeros(0, device="cpu")
    if tensor.is_nested:
        return torch.cat([_flatten(part) for part in tensor.unbind()])
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout in _SPARSE and tensor.numel() > LARGEST_DENSE:
        entries = tensor.to_sparse().coalesce()
        rows = entries.indices().sum(0).remainder(97).div(97).add(1)  # so that a value counts where it stands
        tensor = entries.values() * rows.view(-1, *[1] * entries.dense_dim())
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.resolve_neg().reshape(-1)


def _sums(flat: Tensor, dtype: torch.dtype) -> Tensor:
    """Column sums under fixed random weights, scaled to the size of one element."""
    rows, rest = divmod(flat.numel(), WIDTH)
    weights = _weights(rows + 1).to(flat.device, dtype)
    table = flat[: rows * WIDTH].view(rows, WIDTH)
    sums = torch.zeros(WIDTH, dtype=dtype, device=flat.device)
    for part, part_weights in zip(torch.split(table, ROWS_AT_ONCE), torch.split(weights[:rows], ROWS_AT_ONCE)):
        sums += part_weights @ part.to(dtype)
    sums[:rest] += weights[rows] * flat[rows * WIDTH :].to(dtype)
    return sums / math.sqrt(rows)


@functools.lru_cache(maxsize=64)
def _weights(count: int) -> Tensor:
    drawn = torch.rand(count, generator=torch.Generator().manual_seed(count), dtype=torch.float32, device="cpu") - 0.5
    return drawn + drawn.sign() * 0.75


def _extent(data: bytes, code: str) -> dict[str, Any]:
    if not data:
        return {"largest": 0.0, "finite": True}
    values = torch.frombuffer(bytearray(data), dtype=torch.float32 if code == "f" else torch.float64)
    return {"largest": values.nan_to_num(0, 0, 0).abs().max().item(), "finite": bool(values.isfinite().all())}
