"""What each torch operation does. A test runs every row against the installed torch.

A row serves the tensor method, the functions of that name in torch, torch.nn.functional, torch.linalg, torch.fft and
torch.special, and the in-place form with a trailing underscore. `saves="input:other"` reads "backward needs
`input` when `other` wants a gradient". Where the saves depend on an option, a row claims the least.

Rows assume dense float32 operands, training mode and four-dimensional attention. Otherwise torch may save a copy, or
nothing.

`op` adds rows. `function` adds those that tensors have no method for, and `shared` those whose method NumPy arrays,
pandas objects, strings, plots or communicators have too.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from codemods.analysis.table.schema import Memory, Operation, parse_saves

OPERATIONS: dict[str, Operation] = {}


def op(names: str, parameters: str = "input", saves: str = "", **columns: Any) -> None:
    for name in names.split():
        OPERATIONS[name] = Operation(name, tuple(parameters.split()), parse_saves(saves), **columns)


shared = partial(op, shared_name=True)
function = partial(op, method=False)


LONG = frozenset({"int64"})
INT = LONG | {"int32"}
LABELS = LONG | {"uint8"}
PRODUCT = "input:other other:input"
TRIPLE = "input:hx input:weight hx:input hx:weight weight:input weight:hx"
EACH: dict[str, Any] = {"dtype": "float", "shape": "same"}
BOTH: dict[str, Any] = {"dtype": "promote", "shape": "broadcast"}
SUBSCRIPT: dict[str, Any] = {"index": "index", "accepts": INT | {"bool", "uint8"}}
RESHAPED: dict[str, Any] = {"memory": Memory.RESHAPED, "linear": True, "rarely_copies": True}
FLAT: dict[str, Any] = {"differentiable": False}
LOSS: dict[str, Any] = {"dtype": "divide", "shape": "loss", "compares": True}
NEW: dict[str, Any] = {"differentiable": False, "template": True}

# fmt: off
# One element at a time
op("sigmoid tanh exp2 expm1 rsqrt reciprocal tan", saves="result", **EACH)
shared("exp sqrt", saves="result", **EACH)
function("expit", saves="result", **EACH)
shared("log sin cos", saves="input", **EACH)
op("log2 log10 log1p sinh cosh asin acos atan atanh erf erfc lgamma logit", saves="input", **EACH)
op("asinh acosh erfinv digamma sinc", saves="input", **EACH)
op("arcsin arccos arctan arcsinh arccosh arctanh i0", saves="input", **EACH)
function("gammaln entr", saves="input", **EACH)
op("deg2rad rad2deg", **EACH)
function("gelu softplus logsigmoid softsign", saves="input", **EACH)
function("tanhshrink", saves="own", **EACH)
op("hardshrink", "input lambd", "input", **EACH)
function("softshrink", "input lambd", "input", **EACH)
function("threshold", "input threshold value inplace", "input", shape="same")
function("glu", "input dim", "input", dtype="float", shape="rank")
shared("abs", saves="input", shape="same", magnitude=True)
op("square", saves="input", shape="same")
op("relu", "input inplace", "result", shape="same")
function("relu6", "input inplace", "input", shape="same")
function("silu mish hardswish hardsigmoid", "input inplace", "input", **EACH)
function("selu", "input inplace", "input", in_place_saves="result", **EACH)
function("leaky_relu", "input negative_slope inplace", "input", in_place_saves="result", **EACH)
function("elu celu", "input alpha inplace", "input", in_place_saves="result", **EACH)
function("hardtanh", "input min_val max_val inplace", "input", shape="same")
op("prelu", "input weight", "input weight", **EACH)
op("clamp", "input min max", "input min max", dtype="promote", shape="same")
shared("clip", "input min max", "input min max", dtype="promote", shape="same")
op("clamp_min", "input min", "input min", dtype="promote", shape="same")
op("clamp_max", "input max", "input max", dtype="promote", shape="same")
op("nan_to_num", saves="input", shape="same")
op("neg negative", shape="same", linear=True)
shared("clone", shape="same", linear=True)
shared("round floor ceil", shape="same")
op("trunc frac", shape="same")
shared("sign", shape="same", magnitude=True)
op("softmax log_softmax", "input dim", "result", **EACH)
function("softmin", "input dim", "result", **EACH)
function("normalize", "input p dim", "input", **EACH)
function("gumbel_softmax", "input tau hard", "own", random=True, **EACH)
function("dropout dropout1d dropout2d dropout3d", "input p training inplace", "own", random=True, **EACH)

# Arithmetic and comparison
shared("add", "input other", linear=True, additive=True, **BOTH)
shared("sub subtract", "input other", linear=True, compares=True, additive=True, **BOTH)
shared("mul multiply", "input other", PRODUCT, linear=True, scales=True, **BOTH)
shared("div divide", "input other", "input:other other", dtype="divide", shape="broadcast", linear=True, scales=True)
op("true_divide", "input other", "input:other other", dtype="divide", shape="broadcast", linear=True, scales=True)
shared("pow", "input exponent", "input exponent result:exponent", **BOTH)
op("maximum minimum fmax fmin", "input other", "input other", **BOTH)
op("atan2 arctan2 logaddexp xlogy", "input other", "input other", dtype="divide", shape="broadcast")
op("hypot", "input other", "input:input other:other result", **BOTH)
op("remainder fmod", "input other", "input:other other:other", **BOTH)
op("floor_divide", "input other", **BOTH, **FLAT)
op("addcmul", "input tensor1 tensor2", "tensor1:tensor2 tensor2:tensor1", **BOTH)
op("addcdiv", "input tensor1 tensor2", "tensor1:tensor2 tensor2", **BOTH)
op("lerp", "input end weight", "input:weight end:weight weight", **BOTH)
shared("where", "condition input other", "condition", mask="condition", dtype="choice", shape="broadcast")
shared("eq ne lt le gt ge", "input other", dtype="bool", shape="broadcast", **FLAT)
op("isclose", "input other", dtype="bool", shape="broadcast", **FLAT)
op("logical_and logical_or logical_xor", "input other", dtype="bool", shape="broadcast", **FLAT)
op("isnan isinf isfinite logical_not", dtype="bool", shape="same", **FLAT)
op("bitwise_and bitwise_or bitwise_xor", "input other", **BOTH, **FLAT)
op("bitwise_not", shape="same", **FLAT)

# Reductions and scans
shared("sum", "input dim keepdim", dtype="sum", shape="reduce", linear=True)
shared("mean", "input dim keepdim", shape="reduce", linear=True)
op("nansum", "input dim keepdim", "input", dtype="sum", shape="reduce")
op("nanmean", "input dim keepdim", "input", shape="reduce")
shared("prod", "input dim keepdim", "input result", dtype="sum", shape="reduce")
op("amax amin", "input dim keepdim", "input result", shape="reduce")
op("logsumexp", "input dim keepdim", "input result", dtype="float", shape="reduce")
shared("norm", "input p dim keepdim", "input result", shape="reduce", magnitude=True)
function("vector_norm", "input p dim keepdim", "input result", shape="reduce", magnitude=True)
shared("var", "input dim", "input", shape="reduce")
shared("std", "input dim", "input result", shape="reduce")
shared("max min median", saves="input result", shape="reduce")
op("max.dim min.dim median.dim", "input dim keepdim", "own", shape="reduce", outputs="pair")
shared("mode", "input dim keepdim", "own", outputs="pair")
op("kthvalue", "input k dim keepdim", "own", outputs="pair")
shared("cummax cummin", "input dim", "input", shape="same", outputs="pair")
op("count_nonzero", "input dim", dtype="int64", shape="reduce", **FLAT)
op("topk", "input k dim", "own", shape="rank", outputs="pair")
shared("sort", "input dim", "own", shape="same", outputs="pair")
shared("argmax argmin", "input dim keepdim", dtype="int64", shape="reduce", **FLAT)
shared("argsort", "input dim", dtype="int64", shape="same", **FLAT)
shared("nonzero", dtype="int64", **FLAT, packed=False)
function("bucketize", "input boundaries", dtype="int64", shape="same", **FLAT)
function("searchsorted", "sorted_sequence input", dtype="int64", **FLAT)
shared("all any", "input dim keepdim", dtype="unknown", shape="reduce", **FLAT)
shared("cumsum", "input dim", dtype="sum", shape="same")
shared("cumprod", "input dim", "input result", dtype="sum", shape="same")
op("logcumsumexp", "input dim", "input result", **EACH)
shared("trace", shape="scalar", dtype="sum")
shared("quantile", "input q dim", "own")
function("trapezoid trapz", dtype="unknown")
shared("cov", saves="own", dtype="unknown")
op("corrcoef", saves="own", dtype="unknown")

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

# Layers
function("linear", "input weight bias", "input:weight weight:input", dtype="promote", shape="linear")
for n in "123":
    function(f"conv{n}d conv_transpose{n}d", "input weight bias", "input weight", dtype="promote", shape="rank")
    function(f"max_pool{n}d avg_pool{n}d", "input kernel_size", "input", shape="rank")
    function(f"adaptive_avg_pool{n}d", "input output_size", dtype="float", shape="rank")
    function(f"adaptive_max_pool{n}d", "input output_size", "input", dtype="float", shape="rank")
function("batch_norm", "input running_mean running_var weight bias training", "input weight", **EACH)
function("layer_norm", "input normalized_shape weight bias", "input weight bias", **EACH)
function("group_norm", "input num_groups weight bias", "input weight", **EACH)
function("rms_norm", "input normalized_shape weight", "input:input weight:input own", **EACH)
function("local_response_norm", "input size", "input", **EACH)
function("embedding", "input weight", "input", index="input", accepts=INT, dtype="choice", shape="embedding")
function("instance_norm", "input running_mean running_var weight bias", "own", **EACH)
function("interpolate", "input size", shape="resize")
function("affine_grid", "theta size")
function("fold", "input output_size kernel_size")
function("pixel_shuffle", "input upscale_factor", shape="rank")
function("pixel_unshuffle", "input downscale_factor", shape="rank")
function("grid_sample", "input grid", "input grid", dtype="float", shape="rank")
function("scaled_dot_product_attention", "query key value", "query key value result", dtype="float", shape="rank")
function("pad", "input pad", shape="rank")

# Modules that have no function of their own
op("nn.cell", "input hx", "input:weight hx:weight weight:input own", dtype="float", shape="rank")
op("nn.tanh_cell", "input hx", "input:weight hx:weight weight:input result", dtype="float", shape="rank")
op("nn.recurrent", "input hx", "weight:input hx:weight own", dtype="float", shape="rank")
op("nn.lstm", "input hx", "weight bias hx result", dtype="float", shape="rank")
op("nn.edge_pad", saves="input", shape="rank")
op("nn.bilinear", "input hx", TRIPLE, dtype="float", shape="rank")
op("nn.transformer", "input", "weight:input weight:hx weight:weight own", random=True, **EACH)
op("nn.attention", "input", "weight:input weight:hx weight:value own", dtype="float")

# Losses
function("mse_loss smooth_l1_loss huber_loss soft_margin_loss", "input target", "input target", **LOSS)
function("binary_cross_entropy binary_cross_entropy_with_logits", "input target", "input target", **LOSS)
function("kl_div", "input target", "own", **LOSS)
function("l1_loss", "input target", "own", dtype="promote", shape="loss", compares=True)
function("poisson_nll_loss", "input target", "target:input input:target own", **LOSS)
function("multilabel_soft_margin_loss", "input target", "input:input target:input own", **LOSS)
function("hinge_embedding_loss", "input target", "own", **LOSS)
function("gaussian_nll_loss", "input target var", "own", **LOSS)
function("margin_ranking_loss", "input other target", "own", dtype="divide", shape="loss")
function("cosine_embedding_loss", "input other target", "input other", dtype="divide", shape="loss")
function("triplet_margin_loss", "input other negative", "own", dtype="divide", shape="loss")
function("ctc_loss", "input target input_lengths target_lengths", "input target", dtype="divide", shape="loss")
function("cross_entropy", "input target", "target:input own", index="target", accepts=LABELS | {"float"}, **LOSS)
function("nll_loss", "input target", "input target", index="target", accepts=LABELS, **LOSS)
function("multi_margin_loss multilabel_margin_loss", "input target", "input target", index="target", accepts=LONG,
   **LOSS)

# Indices and masks
shared("gather", "input dim index", "input index", index="index", accepts=INT, shape="index")
op("index_select", "input dim index", "index", index="index", accepts=INT, shape="rank")
shared("take", "input index", "input index", index="index", accepts=LONG, shape="index")
op("take_along_dim", "input indices dim", "input own", index="indices", accepts=LONG, shape="rank")
shared("scatter", "input dim index src", "index", index="index", accepts=INT, shape="same")
op("scatter_add", "input dim index src", "index:src", index="index", accepts=INT, shape="same")
op("scatter_reduce", "input dim index src reduce", "input index src result", index="index", accepts=INT, shape="same")
op("index_add", "input dim index source", "index:source source:source", index="index", accepts=INT, shape="same")
op("index_copy", "input dim index source", "index source:source", index="index", accepts=LONG, shape="same")
op("index_fill", "input dim index value", "index", index="index", accepts=LONG, shape="same",
   checks_overlap=False)
shared("put", "input index source", "index source:source", index="index", accepts=LONG, shape="same")
function("one_hot", "input num_classes", index="input", accepts=LONG, dtype="int64", **FLAT)
op("bincount", index="input", accepts=INT | {"int16", "int8", "uint8"}, dtype="unknown", **FLAT)
op("masked_fill", "input mask value", "mask", mask="mask", shape="same", checks_overlap=False)
op("masked_scatter", "input mask source", "mask", mask="mask", shape="same")
op("masked_select", "input mask", "input mask", mask="mask")
op("getitem", "input index", "index", selects=True, **SUBSCRIPT)
op("setitem", "input index src", "index", shape="same", in_place_only=True, checks_overlap=False, **SUBSCRIPT)

# Copies that rearrange
function("cat concat concatenate", "tensors dim", dtype="promote", shape="rank", linear=True)
function("stack", "tensors dim", dtype="promote", shape="stack", linear=True)
function("hstack vstack dstack column_stack", "tensors", dtype="promote")
function("parameters_to_vector", "tensors", dtype="promote", linear=True)
function("pad_sequence", "tensors", "own")
op("rot90", shape="rank", packed=False)
shared("flip", "input dims", shape="same")
op("fliplr flipud", shape="same")
shared("roll", "input shifts", shape="same")
op("triu tril", shape="same")
shared("repeat", "input sizes", selects=True)
shared("tile", "input dims")
op("repeat_interleave", "input repeats dim")
shared("diff", shape="rank")
shared("diag")
op("diag_embed")

# Views
shared("view", "input size", memory=Memory.VIEW, shape="reshape", linear=True)
op("view_as", "input other", memory=Memory.VIEW, shape="like", template=True, linear=True)
shared("reshape", "input shape", shape="reshape", **RESHAPED)
op("reshape_as", "input other", shape="like", template=True, **RESHAPED)
shared("flatten", "input start_dim end_dim", shape="flatten", **RESHAPED)
shared("ravel", shape="flatten", **RESHAPED)
op("unflatten", "input dim sizes", memory=Memory.VIEW)
op("t", memory=Memory.VIEW, shape="transpose")
shared("transpose swapaxes", "input dim0 dim1", memory=Memory.VIEW, shape="transpose")
op("permute", "input dims", memory=Memory.VIEW, shape="permute")
op("movedim moveaxis", "input source destination", memory=Memory.VIEW, shape="rank")
shared("squeeze", "input dim", memory=Memory.VIEW, shape="squeeze", linear=True)
op("unsqueeze", "input dim", memory=Memory.VIEW, shape="unsqueeze", linear=True)
shared("select", "input dim position", memory=Memory.VIEW, shape="select")
op("narrow", "input dim start length", memory=Memory.VIEW, shape="rank")
shared("diagonal", memory=Memory.VIEW)
shared("unfold", "input dimension length step", memory=Memory.VIEW, shape="windows")
function("slice", "input", memory=Memory.VIEW)
op("tensor_split", "input sections dim", memory=Memory.VIEW, shape="rank", outputs="many")
shared("expand", "input size", memory=Memory.EXPANDED, shape="expand")
op("broadcast_to", "input size", memory=Memory.EXPANDED, shape="expand")
op("expand_as", "input other", memory=Memory.EXPANDED, shape="expand", template=True)
function("meshgrid broadcast_tensors", "tensors", memory=Memory.EXPANDED, outputs="many")
shared("chunk", "input chunks dim", memory=Memory.PIECE, shape="rank", outputs="many")
shared("split", "input split_size dim", memory=Memory.PIECE, shape="rank", outputs="many")
shared("unbind", "input dim", memory=Memory.PIECE, shape="select", outputs="many")
op("detach", memory=Memory.DETACHED, shape="same", **FLAT)
shared("data", memory=Memory.UNTRACKED, shape="same", **FLAT)

# Conversions
op("contiguous", memory=Memory.CONVERTED, shape="same", linear=True, rarely_copies=True)
op("cpu cuda", memory=Memory.CONVERTED, shape="same", linear=True)
shared("to type", "input dtype", memory=Memory.CONVERTED, dtype="given", shape="same", template=True, linear=True)
op("type_as", "input other", memory=Memory.CONVERTED, dtype="given", shape="same", template=True, linear=True)
op("float double half bfloat16", memory=Memory.CONVERTED, dtype="named", shape="same", linear=True)
op("long short char byte", memory=Memory.CONVERTED, dtype="named", shape="same", **FLAT)
shared("int bool", memory=Memory.CONVERTED, dtype="named", shape="same", **FLAT)

# Only in place
shared("copy", "input src", shape="same", in_place_only=True, replaces=True)
shared("fill", "input value", shape="same", in_place_only=True, replaces=True, fills=True, checks_overlap=False)
op("fill_diagonal", "input fill_value", "own", shape="same", in_place_only=True)
shared("zero", shape="same", in_place_only=True, replaces=True, fills=True, checks_overlap=False)
shared("uniform exponential", shape="same", random=True, in_place_only=True, replaces=True)

# New tensors
function("zeros ones empty", "size", dtype="float32", shape="sized", **NEW)
function("rand randn", "size", dtype="float32", shape="sized", random=True, **NEW)
function("full", "size fill_value", dtype="literal", shape="sized", **NEW)
function("eye", "n", dtype="float32", **NEW)
function("arange", "start end step", dtype="literal", shape="vector", **NEW)
function("linspace logspace", "start end steps", dtype="float32", shape="vector", **NEW)
function("randint", "low high size", dtype="int64", shape="sized", random=True, **NEW)
function("randperm", "n", dtype="int64", shape="vector", random=True, **NEW)
function("zeros_like ones_like empty_like", shape="same", **NEW)
function("full_like", "input fill_value", shape="same", **NEW)
function("rand_like randn_like", shape="same", random=True, **NEW)
op("new_zeros new_ones new_empty", "input size", shape="sized", **NEW)
op("new_full", "input size fill_value", shape="sized", **NEW)
shared("new", "input size", **NEW)
op("new_tensor", "input data", **NEW)
shared("bernoulli", shape="same", random=True)
shared("normal", "input other", dtype="float", random=True)
shared("multinomial", "input num_samples", dtype="int64", shape="rank", random=True, **FLAT)

# fmt: on

# Functions that share a row's name, but take other arguments or do something else.
NAMESAKES = frozenset(
    "torch.embedding torch.batch_norm torch.instance_norm torch.solve torch.linalg.polar "
    "torch.nn.functional.unfold".split()
)
