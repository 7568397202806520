"""Products, decompositions and transforms."""

from codemods.analysis.table.operations.rows import PRODUCT, function, op, shared
from codemods.analysis.table.schema import Memory

# fmt: off
# Products
op("matmul", "input other", PRODUCT, shape="matmul")
op("mm bmm", "input mat2", "input:mat2 mat2:input", shape="matmul")
op("mv", "input vec", "input:vec vec:input", shape="matmul")
shared("dot", "input tensor", "input:tensor tensor:input", shape="scalar")
shared("cross", "input other", PRODUCT, shape="broadcast")
shared("kron", "input other", "own", dtype="promote")
op("outer ger", "input vec2", "input:vec2 vec2:input", dtype="promote")
function("einsum", "equation input other", PRODUCT, dtype="promote", packed=False)
shared("inverse cholesky", saves="result", shape="same", packed=False)
function("inv", saves="result", shape="same", packed=False)
shared("det", saves="input result")
op("logdet", saves="input")
op("matrix_exp", saves="input", shape="same")
function("pinv", saves="input result", shape="rank", packed=False)
op("pinverse", saves="input result", shape="rank", packed=False)
op("addmm", "input mat1 mat2", "mat1:mat2 mat2:mat1")
op("baddbmm", "input batch1 batch2", "batch1:batch2 batch2:batch1")
function("tensordot", "input other", "own")
function("multi_dot", "tensors", "tensors", dtype="promote")
op("matrix_power", "input n", "own", shape="same", packed=False)
function("matrix_norm", saves="result")
shared("solve", "input other", "input result", packed=False)
function("solve_triangular", "input other", "input result", packed=False)
op("cholesky_solve", "input other", "input other:other result", packed=False)
op("cholesky_inverse", saves="input result", shape="same", packed=False)
function("eigvalsh svdvals", saves="result")
shared("dist", "input other", "input other result", dtype="divide", shape="scalar", compares=True)
function("pdist", saves="input result")
function("pairwise_distance", "x1 x2", "result", dtype="divide", compares=True)
function("cdist", "x1 x2", "x1 x2 result", compares=True)
function("cosine_similarity", "x1 x2 dim", "x1:x1 x2:x2 own", dtype="divide", compares=True)

# Complex numbers, whose dtypes are not tracked
function("fft ifft irfft fft2 ifft2 irfft2 fftn ifftn irfftn", dtype="unknown", shape="rank", packed=False)
function("rfft rfft2 rfftn", saves="own", dtype="unknown", shape="rank", packed=False)
function("fftshift ifftshift", shape="same")
function("polar", "input other", "result", dtype="unknown", shape="broadcast")
function("complex", "input other", "input:input other:other", dtype="unknown", shape="broadcast")
shared("angle", saves="input", dtype="unknown", shape="same")
function("view_as_real view_as_complex", memory=Memory.VIEW, dtype="unknown")
