"""The linear algebra and the Fourier transforms that torch removed, with their old arguments and results."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

import torch
from torch import Tensor

_Eigen = namedtuple("_Eigen", "eigenvalues eigenvectors")
_Solved = namedtuple("_Solved", "solution factors")


def symeig(input: Tensor, eigenvectors: bool = False, upper: bool = True) -> Any:
    values, vectors = torch.linalg.eigh(input, "U" if upper else "L")
    return _Eigen(values, vectors if eigenvectors else vectors.new_empty(0))


def eig(input: Tensor, eigenvectors: bool = False) -> Any:
    values, vectors = torch.linalg.eig(input)
    return _Eigen(torch.stack([values.real, values.imag], -1), vectors.real if eigenvectors else input.new_empty(0))


def solve(input: Tensor, A: Tensor) -> Any:
    return _Solved(torch.linalg.solve(A, input), torch.linalg.lu_factor(A.detach())[0])


def lstsq(input: Tensor, A: Tensor) -> Any:
    """Below the solution came a row for each equation too many, whose squares sum to the residuals."""
    solution = torch.linalg.lstsq(A, input).solution
    basis = torch.linalg.qr(A.detach(), mode="complete")[0][:, A.shape[1] :]
    return _Solved(torch.cat([solution, basis.T @ input.detach()]), torch.geqrf(A.detach())[0])


def trtrs(b: Tensor, A: Tensor, upper: bool = True) -> Any:
    return _Solved(torch.linalg.solve_triangular(A, b, upper=upper), A.clone())


def cholesky(input: Tensor, upper: bool = False) -> Any:
    return torch.linalg.cholesky(input.mT).mT if upper else torch.linalg.cholesky(input)


def _options(axes: int, normalized: bool) -> dict[str, Any]:
    return {"dim": tuple(range(-axes, 0)), "norm": "ortho" if normalized else None}


def _joined(parts: Tensor) -> Tensor:
    return torch.complex(parts[..., 0], parts[..., 1])


def _parted(numbers: Tensor) -> Tensor:
    return torch.stack([numbers.real, numbers.imag], -1)


def fft(input: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    return _parted(torch.fft.fftn(_joined(input), **_options(signal_ndim, normalized)))


def ifft(input: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    return _parted(torch.fft.ifftn(_joined(input), **_options(signal_ndim, normalized)))


def rfft(input: Tensor, signal_ndim: int, normalized: bool = False, onesided: bool = True) -> Tensor:
    return _parted((torch.fft.rfftn if onesided else torch.fft.fftn)(input, **_options(signal_ndim, normalized)))


def irfft(
    input: Tensor, signal_ndim: int, normalized: bool = False, onesided: bool = True, signal_sizes: Any = None
) -> Any:
    """It read only the first half of the last axis, even when it was given all of it."""
    *others, last = input.shape[-signal_ndim - 1 : -1]
    sizes = tuple(signal_sizes or (*others, 2 * last - 1 if onesided else last))
    return torch.fft.irfftn(_joined(input), sizes, **_options(signal_ndim, normalized))


METHODS: dict[str, Any] = {
    "potrf": lambda input, upper=True: cholesky(input, upper),
    "btrifact": lambda A: torch.linalg.lu_factor(A),
}
REMOVED: dict[str, Any] = {
    **METHODS,
    **{function.__name__: function for function in (symeig, eig, solve, lstsq, trtrs, cholesky, ifft, rfft, irfft)},
    "gesv": solve,
    "gels": lstsq,
    "potrs": lambda b, u, upper=True: torch.cholesky_solve(b, u, upper),
    "potri": lambda u, upper=True: torch.cholesky_inverse(u, upper),
    "matrix_rank": lambda input: torch.linalg.matrix_rank(input),
    "qr": lambda input, some=True: torch.linalg.qr(input, "reduced" if some else "complete"),
}
