"""What each torch operation does. A test runs every row against the installed torch.

A row serves the tensor method, the functions of that name in torch, torch.nn.functional, torch.linalg, torch.fft and
torch.special, and the in-place form with a trailing underscore. `saves="input:other"` reads "backward needs
`input` when `other` wants a gradient". Where the saves depend on an option, a row claims the least.

Rows assume dense float32 operands, training mode and four-dimensional attention. Otherwise torch may save a copy, or
nothing.
"""

from __future__ import annotations

from typing import Any

from codemods.analysis.table.schema import Layer, Memory, Operation, parse_saves

OPERATIONS: dict[str, Operation] = {}
LAYERS: dict[str, Layer] = {}


def op(names: str, parameters: str = "input", saves: str = "", **columns: Any) -> None:
    for name in names.split():
        OPERATIONS[name] = Operation(name, tuple(parameters.split()), parse_saves(saves), **columns)


def layer(names: str, parameters: str = "", runs: str = "", weights: str = "", stateful: bool = False) -> None:
    for name in names.split():
        LAYERS[name] = Layer(name, tuple(parameters.split()), runs or name.lower(), tuple(weights.split()), stateful)


LONG = frozenset({"int64"})
INT = LONG | {"int32"}
LABELS = LONG | {"uint8"}
PRODUCT = "input:other other:input"
TRIPLE = "input:hx input:weight hx:input hx:weight weight:input weight:hx"
EACH: dict[str, Any] = {"dtype": "float", "shape": "same"}
BOTH: dict[str, Any] = {"dtype": "promote", "shape": "broadcast"}
FLAT: dict[str, Any] = {"differentiable": False}
LOSS: dict[str, Any] = {"dtype": "divide", "shape": "loss", "compares": True}
NEW: dict[str, Any] = {"differentiable": False, "template": True}

# fmt: off
# One element at a time
op("sigmoid tanh exp exp2 expm1 sqrt rsqrt reciprocal tan expit", saves="result", **EACH)
op("log log2 log10 log1p sin cos sinh cosh asin acos atan atanh erf erfc lgamma logit", saves="input", **EACH)
op("asinh acosh erfinv digamma sinc", saves="input", **EACH)
op("arcsin arccos arctan arcsinh arccosh arctanh gammaln entr i0", saves="input", **EACH)
op("deg2rad rad2deg", **EACH)
op("gelu softplus logsigmoid softsign", saves="input", **EACH)
op("tanhshrink", saves="own", **EACH)
op("hardshrink softshrink", "input lambd", "input", **EACH)
op("threshold", "input threshold value inplace", "input", shape="same")
op("glu", "input dim", "input", dtype="float", shape="rank")
op("abs square", saves="input", shape="same")
op("relu", "input inplace", "result", shape="same")
op("relu6", "input inplace", "input", shape="same")
op("silu mish hardswish hardsigmoid selu", "input inplace", "input", **EACH)
op("leaky_relu", "input negative_slope inplace", "input", **EACH)
op("elu celu", "input alpha inplace", "input", **EACH)
op("hardtanh", "input min_val max_val inplace", "input", shape="same")
op("prelu", "input weight", "input weight", **EACH)
op("clamp clip", "input min max", "input min max", dtype="promote", shape="same")
op("clamp_min", "input min", "input min", dtype="promote", shape="same")
op("clamp_max", "input max", "input max", dtype="promote", shape="same")
op("nan_to_num", saves="input", shape="same")
op("neg negative", shape="same", linear=True)
op("clone", shape="same", linear=True)
op("round floor ceil trunc frac sign", shape="same")
op("softmax log_softmax softmin", "input dim", "result", **EACH)
op("normalize", "input p dim", "input", **EACH)
op("gumbel_softmax", "input tau hard", "own", random=True, **EACH)
op("dropout dropout1d dropout2d dropout3d", "input p training inplace", "own", random=True, **EACH)

# Arithmetic and comparison
op("add", "input other", linear=True, **BOTH)
op("sub subtract", "input other", linear=True, compares=True, **BOTH)
op("mul multiply", "input other", PRODUCT, linear=True, **BOTH)
op("div divide true_divide", "input other", "input:other other", dtype="divide", shape="broadcast", linear=True)
op("pow", "input exponent", "input exponent result:exponent", **BOTH)
op("maximum minimum fmax fmin", "input other", "input other", **BOTH)
op("atan2 arctan2 logaddexp xlogy", "input other", "input other", dtype="divide", shape="broadcast")
op("hypot", "input other", "input:input other:other result", **BOTH)
op("remainder fmod", "input other", "input:other other:other", **BOTH)
op("floor_divide", "input other", **BOTH, **FLAT)
op("addcmul", "input tensor1 tensor2", "tensor1:tensor2 tensor2:tensor1", **BOTH)
op("addcdiv", "input tensor1 tensor2", "tensor1:tensor2 tensor2", **BOTH)
op("lerp", "input end weight", "input:weight end:weight weight", **BOTH)
op("where", "condition input other", "condition", mask="condition", dtype="choice", shape="broadcast")
op("eq ne lt le gt ge isclose", "input other", dtype="bool", shape="broadcast", **FLAT)
op("logical_and logical_or logical_xor", "input other", dtype="bool", shape="broadcast", **FLAT)
op("isnan isinf isfinite logical_not", dtype="bool", shape="same", **FLAT)
op("bitwise_and bitwise_or bitwise_xor", "input other", **BOTH, **FLAT)
op("bitwise_not", shape="same", **FLAT)

# Reductions and scans
op("sum", "input dim keepdim", dtype="sum", shape="reduce", linear=True)
op("mean", "input dim keepdim", shape="reduce", linear=True)
op("nansum", "input dim keepdim", "input", dtype="sum", shape="reduce")
op("nanmean", "input dim keepdim", "input", shape="reduce")
op("prod", "input dim keepdim", "input result", dtype="sum", shape="reduce")
op("amax amin", "input dim keepdim", "input result", shape="reduce")
op("logsumexp", "input dim keepdim", "input result", dtype="float", shape="reduce")
op("norm vector_norm", "input p dim keepdim", "input result", shape="reduce")
op("var", "input dim", "input", shape="reduce")
op("std", "input dim", "input result", shape="reduce")
op("max min median", saves="input result", shape="reduce")
op("max.dim min.dim median.dim", "input dim keepdim", "own", shape="reduce", outputs="pair")
op("mode", "input dim keepdim", "own", outputs="pair")
op("kthvalue", "input k dim keepdim", "own", outputs="pair")
op("cummax cummin", "input dim", "input", shape="same", outputs="pair")
op("count_nonzero", "input dim", dtype="int64", shape="reduce", **FLAT)
op("topk", "input k dim", "own", shape="rank", outputs="pair")
op("sort", "input dim", "own", shape="same", outputs="pair")
op("argmax argmin", "input dim keepdim", dtype="int64", shape="reduce", **FLAT)
op("argsort", "input dim", dtype="int64", shape="same", **FLAT)
op("nonzero", dtype="int64", **FLAT, packed=False)
op("bucketize", "input boundaries", dtype="int64", shape="same", **FLAT)
op("searchsorted", "sorted_sequence input", dtype="int64", **FLAT)
op("all any", "input dim keepdim", dtype="unknown", shape="reduce", **FLAT)
op("cumsum", "input dim", dtype="sum", shape="same")
op("cumprod", "input dim", "input result", dtype="sum", shape="same")
op("logcumsumexp", "input dim", "input result", **EACH)
op("trace", shape="scalar", dtype="sum")
op("quantile", "input q dim", "own")
op("trapezoid trapz", dtype="unknown")
op("cov corrcoef", saves="own", dtype="unknown")

# Products
op("matmul", "input other", PRODUCT, shape="matmul")
op("mm bmm", "input mat2", "input:mat2 mat2:input", shape="matmul")
op("mv", "input vec", "input:vec vec:input", shape="matmul")
op("dot", "input tensor", "input:tensor tensor:input", shape="scalar")
op("cross", "input other", PRODUCT, shape="broadcast")
op("kron", "input other", "own", dtype="promote")
op("outer ger", "input vec2", "input:vec2 vec2:input", dtype="promote")
op("einsum", "equation input other", PRODUCT, dtype="promote", packed=False)
op("inverse inv cholesky", saves="result", shape="same", packed=False)
op("det", saves="input result")
op("logdet", saves="input")
op("matrix_exp", saves="input", shape="same")
op("pinv pinverse", saves="input result", shape="rank", packed=False)
op("addmm", "input mat1 mat2", "mat1:mat2 mat2:mat1")
op("baddbmm", "input batch1 batch2", "batch1:batch2 batch2:batch1")
op("tensordot", "input other", "own")
op("multi_dot", "tensors", "tensors", dtype="promote")
op("matrix_power", "input n", "own", shape="same", packed=False)
op("matrix_norm", saves="result")
op("solve solve_triangular", "input other", "input result", packed=False)
op("cholesky_solve", "input other", "input other:other result", packed=False)
op("cholesky_inverse", saves="input result", shape="same", packed=False)
op("eigvalsh svdvals", saves="result")
op("dist", "input other", "input other result", dtype="divide", shape="scalar", compares=True)
op("pdist", saves="input result")
op("pairwise_distance", "x1 x2", "result", dtype="divide", compares=True)
op("cdist", "x1 x2", "x1 x2 result", compares=True)
op("cosine_similarity", "x1 x2 dim", "x1:x1 x2:x2 own", dtype="divide", compares=True)

# Complex numbers, whose dtypes are not tracked
op("fft ifft irfft fft2 ifft2 irfft2 fftn ifftn irfftn", dtype="unknown", shape="rank", packed=False)
op("rfft rfft2 rfftn", saves="own", dtype="unknown", shape="rank", packed=False)
op("fftshift ifftshift", shape="same")
op("polar", "input other", "result", dtype="unknown", shape="broadcast")
op("complex", "input other", "input:input other:other", dtype="unknown", shape="broadcast")
op("angle", saves="input", dtype="unknown", shape="same")
op("view_as_real view_as_complex", memory=Memory.VIEW, dtype="unknown")

# Layers
op("linear", "input weight bias", "input:weight weight:input", dtype="promote", shape="linear")
for n in "123":
    op(f"conv{n}d conv_transpose{n}d", "input weight bias", "input weight", dtype="promote", shape="rank")
    op(f"max_pool{n}d avg_pool{n}d", "input kernel_size", "input", shape="rank")
    op(f"adaptive_avg_pool{n}d", "input output_size", dtype="float", shape="rank")
    op(f"adaptive_max_pool{n}d", "input output_size", "input", dtype="float", shape="rank")
op("batch_norm", "input running_mean running_var weight bias training", "input weight", **EACH)
op("layer_norm", "input normalized_shape weight bias", "input weight bias", **EACH)
op("group_norm", "input num_groups weight bias", "input weight", **EACH)
op("rms_norm", "input normalized_shape weight", "input:input weight:input own", **EACH)
op("local_response_norm", "input size", "input", **EACH)
op("embedding", "input weight", "input", index="input", accepts=INT, dtype="choice", shape="embedding")
op("instance_norm", "input running_mean running_var weight bias", "own", **EACH)
op("interpolate", "input size", shape="resize")
op("affine_grid", "theta size")
op("fold", "input output_size kernel_size")
op("pixel_shuffle", "input upscale_factor", shape="rank")
op("pixel_unshuffle", "input downscale_factor", shape="rank")
op("grid_sample", "input grid", "input grid", dtype="float", shape="rank")
op("scaled_dot_product_attention", "query key value", "query key value result", dtype="float", shape="rank")
op("pad", "input pad", shape="rank")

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
op("mse_loss smooth_l1_loss huber_loss soft_margin_loss", "input target", "input target", **LOSS)
op("binary_cross_entropy binary_cross_entropy_with_logits", "input target", "input target", **LOSS)
op("kl_div", "input target", "own", **LOSS)
op("l1_loss", "input target", "own", dtype="promote", shape="loss", compares=True)
op("poisson_nll_loss", "input target", "target:input input:target own", **LOSS)
op("multilabel_soft_margin_loss", "input target", "input:input target:input own", **LOSS)
op("hinge_embedding_loss", "input target", "own", **LOSS)
op("gaussian_nll_loss", "input target var", "own", **LOSS)
op("margin_ranking_loss", "input other target", "own", dtype="divide", shape="loss")
op("cosine_embedding_loss", "input other target", "input other", dtype="divide", shape="loss")
op("triplet_margin_loss", "input other negative", "own", dtype="divide", shape="loss")
op("ctc_loss", "input target input_lengths target_lengths", "input target", dtype="divide", shape="loss")
op("cross_entropy", "input target", "target:input own", index="target", accepts=LABELS | {"float"}, **LOSS)
op("nll_loss", "input target", "input target", index="target", accepts=LABELS, **LOSS)
op("multi_margin_loss multilabel_margin_loss", "input target", "input target", index="target", accepts=LONG, **LOSS)

# Indices and masks
op("gather", "input dim index", "input index", index="index", accepts=INT, shape="index")
op("index_select", "input dim index", "index", index="index", accepts=INT, shape="rank")
op("take", "input index", "input index", index="index", accepts=LONG, shape="index")
op("take_along_dim", "input indices dim", "input own", index="indices", accepts=LONG, shape="rank")
op("scatter", "input dim index src", "index", index="index", accepts=INT, shape="same")
op("scatter_add", "input dim index src", "index:src", index="index", accepts=INT, shape="same")
op("scatter_reduce", "input dim index src reduce", "input index src result", index="index", accepts=INT, shape="same")
op("index_add", "input dim index source", "index:source source:source", index="index", accepts=INT, shape="same")
op("index_copy", "input dim index source", "index source:source", index="index", accepts=LONG, shape="same")
op("index_fill", "input dim index value", "index", index="index", accepts=LONG, shape="same")
op("put", "input index source", "index source:source", index="index", accepts=LONG, shape="same")
op("one_hot", "input num_classes", index="input", accepts=LONG, dtype="int64", **FLAT)
op("bincount", index="input", accepts=INT | {"int16", "int8", "uint8"}, dtype="unknown", **FLAT)
op("masked_fill", "input mask value", "mask", mask="mask", shape="same")
op("masked_scatter", "input mask source", "mask", mask="mask", shape="same")
op("masked_select", "input mask", "input mask", mask="mask")
op("getitem", "input index", "index", index="index", accepts=INT | {"bool", "uint8"})
op("setitem", "input index src", "index", index="index", accepts=INT | {"bool", "uint8"}, shape="same")

# Copies that rearrange
op("cat concat concatenate", "tensors dim", dtype="promote", shape="rank", linear=True)
op("stack", "tensors dim", dtype="promote", shape="stack", linear=True)
op("hstack vstack dstack column_stack", "tensors", dtype="promote")
op("parameters_to_vector", "tensors", dtype="promote", linear=True)
op("pad_sequence", "tensors", "own")
op("rot90", shape="rank", packed=False)
op("flip", "input dims", shape="same")
op("fliplr flipud", shape="same")
op("roll", "input shifts", shape="same")
op("triu tril", shape="same")
op("repeat", "input sizes")
op("tile", "input dims")
op("repeat_interleave", "input repeats dim")
op("diff", shape="rank")
op("diag diag_embed")

# Views
op("view", "input size", memory=Memory.VIEW, shape="reshape", linear=True)
op("view_as", "input other", memory=Memory.VIEW, shape="like", template=True, linear=True)
op("reshape", "input shape", memory=Memory.RESHAPED, shape="reshape", linear=True)
op("reshape_as", "input other", memory=Memory.RESHAPED, shape="like", template=True, linear=True)
op("flatten", "input start_dim end_dim", memory=Memory.RESHAPED, shape="flatten", linear=True)
op("ravel", memory=Memory.RESHAPED, shape="flatten", linear=True)
op("unflatten", "input dim sizes", memory=Memory.VIEW)
op("t", memory=Memory.VIEW, shape="transpose")
op("transpose swapaxes", "input dim0 dim1", memory=Memory.VIEW, shape="transpose")
op("permute", "input dims", memory=Memory.VIEW, shape="permute")
op("movedim moveaxis", "input source destination", memory=Memory.VIEW, shape="rank")
op("squeeze", "input dim", memory=Memory.VIEW, shape="squeeze", linear=True)
op("unsqueeze", "input dim", memory=Memory.VIEW, shape="unsqueeze", linear=True)
op("select", "input dim position", memory=Memory.VIEW, shape="select")
op("narrow", "input dim start length", memory=Memory.VIEW, shape="rank")
op("diagonal", memory=Memory.VIEW)
op("unfold", "input dimension length step", memory=Memory.VIEW, shape="windows")
op("slice", "input", memory=Memory.VIEW)
op("tensor_split", "input sections dim", memory=Memory.VIEW, shape="rank", outputs="many")
op("expand broadcast_to", "input size", memory=Memory.EXPANDED, shape="expand")
op("expand_as", "input other", memory=Memory.EXPANDED, shape="expand", template=True)
op("meshgrid broadcast_tensors", "tensors", memory=Memory.EXPANDED, outputs="many")
op("chunk", "input chunks dim", memory=Memory.PIECE, shape="rank", outputs="many")
op("split", "input split_size dim", memory=Memory.PIECE, shape="rank", outputs="many")
op("unbind", "input dim", memory=Memory.PIECE, shape="select", outputs="many")
op("detach", memory=Memory.DETACHED, shape="same", **FLAT)
op("data", memory=Memory.UNTRACKED, shape="same", **FLAT)

# Conversions
op("contiguous cpu cuda", memory=Memory.CONVERTED, shape="same", linear=True)
op("to type", "input dtype", memory=Memory.CONVERTED, dtype="given", shape="same", template=True, linear=True)
op("type_as", "input other", memory=Memory.CONVERTED, dtype="given", shape="same", template=True, linear=True)
op("float double half bfloat16", memory=Memory.CONVERTED, dtype="named", shape="same", linear=True)
op("long int short char byte bool", memory=Memory.CONVERTED, dtype="named", shape="same", **FLAT)

# Only in place
op("copy", "input src", shape="same")
op("fill", "input value", shape="same")
op("fill_diagonal", "input fill_value", "own", shape="same")
op("zero", shape="same")
op("uniform exponential", shape="same", random=True)

# New tensors
op("zeros ones empty", "size", dtype="float32", shape="sized", **NEW)
op("rand randn", "size", dtype="float32", shape="sized", random=True, **NEW)
op("full", "size fill_value", dtype="literal", shape="sized", **NEW)
op("eye", "n", dtype="float32", **NEW)
op("arange", "start end step", dtype="literal", shape="vector", **NEW)
op("linspace logspace", "start end steps", dtype="float32", shape="vector", **NEW)
op("randint", "low high size", dtype="int64", shape="sized", random=True, **NEW)
op("randperm", "n", dtype="int64", shape="vector", random=True, **NEW)
op("zeros_like ones_like empty_like", shape="same", **NEW)
op("full_like", "input fill_value", shape="same", **NEW)
op("rand_like randn_like", shape="same", random=True, **NEW)
op("new_zeros new_ones new_empty", "input size", shape="sized", **NEW)
op("new_full", "input size fill_value", shape="sized", **NEW)
op("new", "input size", **NEW)
op("new_tensor", "input data", **NEW)
op("bernoulli", shape="same", random=True)
op("normal", "input other", dtype="float", random=True)
op("multinomial", "input num_samples", dtype="int64", shape="rank", random=True, **FLAT)

WEIGHTS = "weight bias"
layer("Linear", "in_features out_features bias", weights=WEIGHTS)
layer("Conv1d Conv2d Conv3d", "in_channels out_channels kernel_size", weights=WEIGHTS)
layer("ConvTranspose1d", "in_channels out_channels kernel_size", "conv_transpose1d", WEIGHTS)
layer("ConvTranspose2d", "in_channels out_channels kernel_size", "conv_transpose2d", WEIGHTS)
layer("ConvTranspose3d", "in_channels out_channels kernel_size", "conv_transpose3d", WEIGHTS)
layer("BatchNorm1d BatchNorm2d BatchNorm3d", "num_features eps momentum affine", "batch_norm", WEIGHTS, stateful=True)
layer("LayerNorm", "normalized_shape eps elementwise_affine", "layer_norm", WEIGHTS)
layer("RMSNorm", "normalized_shape eps elementwise_affine", "rms_norm", "weight")
layer("LocalResponseNorm", "size", "local_response_norm")
layer("GroupNorm", "num_groups num_channels eps affine", "group_norm", WEIGHTS)
layer("InstanceNorm1d InstanceNorm2d InstanceNorm3d", "num_features", "instance_norm")
layer("Embedding", "num_embeddings embedding_dim padding_idx max_norm", weights="weight")
layer("PReLU", weights="weight")
layer("ReLU ReLU6 SiLU Mish Hardswish Hardsigmoid SELU", "inplace")
layer("LeakyReLU", "negative_slope inplace", "leaky_relu")
layer("ELU CELU", "alpha inplace")
layer("Hardtanh", "min_val max_val inplace")
layer("Sigmoid Tanh GELU Softplus LogSigmoid Softsign Tanhshrink Hardshrink Softshrink")
layer("Threshold", "threshold value inplace")
layer("Softmax Softmin GLU", "dim")
layer("LogSoftmax", "dim", "log_softmax")
layer("Dropout Dropout1d Dropout2d Dropout3d", "p inplace")
layer("Flatten", "start_dim end_dim")
for n in "123":
    layer(f"MaxPool{n}d", "kernel_size", f"max_pool{n}d")
    layer(f"AvgPool{n}d", "kernel_size", f"avg_pool{n}d")
    layer(f"AdaptiveAvgPool{n}d", "output_size", f"adaptive_avg_pool{n}d")
    layer(f"AdaptiveMaxPool{n}d", "output_size", f"adaptive_max_pool{n}d")
    layer(f"ReflectionPad{n}d ReplicationPad{n}d", "padding", "nn.edge_pad")
    layer(f"ZeroPad{n}d", "padding", "pad")
    layer(f"ConstantPad{n}d", "padding value", "pad")
layer("PixelShuffle", "upscale_factor", "pixel_shuffle")
layer("PixelUnshuffle", "downscale_factor", "pixel_unshuffle")
layer("Upsample", "size", "interpolate")
CELL = "weight_ih weight_hh bias_ih bias_hh"
STACKED = "weight_ih_l0 weight_hh_l0 bias_ih_l0 bias_hh_l0"
layer("GRUCell LSTMCell", "input_size hidden_size", "nn.cell", CELL)
layer("RNNCell", "input_size hidden_size", "nn.tanh_cell", CELL)
layer("RNN GRU", "input_size hidden_size", "nn.recurrent", STACKED)
layer("LSTM", "input_size hidden_size", "nn.lstm", STACKED)
layer("MultiheadAttention", "embed_dim num_heads", "nn.attention", "in_proj_weight")
layer("TransformerEncoderLayer TransformerDecoderLayer", "d_model nhead", "nn.transformer", "linear1.weight")
layer("Bilinear", "in1_features in2_features out_features", "nn.bilinear", WEIGHTS)
layer("MSELoss", "size_average reduce reduction", "mse_loss")
layer("L1Loss", "size_average reduce reduction", "l1_loss")
layer("SmoothL1Loss", "size_average reduce reduction", "smooth_l1_loss")
layer("HuberLoss", "reduction", "huber_loss")
layer("KLDivLoss", "size_average reduce reduction", "kl_div")
layer("BCELoss", "weight size_average reduce reduction", "binary_cross_entropy")
layer("BCEWithLogitsLoss", "weight size_average reduce reduction", "binary_cross_entropy_with_logits")
layer("CrossEntropyLoss", "weight size_average ignore_index reduce reduction", "cross_entropy")
layer("NLLLoss", "weight size_average ignore_index reduce reduction", "nll_loss")
layer("CTCLoss", "blank reduction", "ctc_loss")
layer("TripletMarginLoss", "margin p eps swap size_average reduce reduction", "triplet_margin_loss")
layer("MarginRankingLoss", "margin size_average reduce reduction", "margin_ranking_loss")
layer("CosineEmbeddingLoss", "margin size_average reduce reduction", "cosine_embedding_loss")
layer("MultiLabelSoftMarginLoss", "weight size_average reduce reduction", "multilabel_soft_margin_loss")
layer("CosineSimilarity", "dim", "cosine_similarity")
layer("PairwiseDistance", "p", "pairwise_distance")
layer("SoftMarginLoss", "size_average reduce reduction", "soft_margin_loss")
layer("MultiLabelMarginLoss", "size_average reduce reduction", "multilabel_margin_loss")
layer("MultiMarginLoss", "p margin weight size_average reduce reduction", "multi_margin_loss")
# fmt: on

IN_PLACE_ONLY = frozenset({"copy", "fill", "fill_diagonal", "zero", "uniform", "exponential", "setitem"})

# Functions that share a row's name, but take other arguments or do something else.
NAMESAKES = frozenset(
    "torch.embedding torch.batch_norm torch.instance_norm torch.solve torch.linalg.polar "
    "torch.nn.functional.unfold".split()
)

# In place, these keep their result for backward, and not their input.
SAVES_RESULT_IN_PLACE = frozenset({"leaky_relu", "elu", "celu", "selu"})

# How many tensors a module returns beside its output. Two come as a pair.
LAYER_OUTPUTS = {"LSTM": 2, "GRU": 1, "RNN": 1, "LSTMCell": 1, "MultiheadAttention": 1}

# Methods that NumPy arrays, pandas objects, strings, plots or communicators have too: calling one proves no tensor.
SHARED_METHODS = frozenset(
    """abs add all angle any argmax argmin argsort bernoulli bool ceil cholesky chunk clip clone conj copy cos cov cross
    cummax cummin cumprod cumsum data det diag diagonal diff dist div divide dot eq exp expand exponential fill flatten
    flip floor gather ge gt int inverse kron le log lt max mean median min mode mul multinomial multiply ne new nonzero
    norm normal pow prod put quantile ravel repeat reshape roll round scatter select sign sin solve sort split sqrt
    squeeze std sub subtract sum swapaxes take tile to trace transpose type unbind unfold uniform var view where
    zero""".split()
)

# Tensors have no method of these names, so an object that has one is something else.
FUNCTIONS_ONLY = frozenset(
    """adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
    adaptive_max_pool3d affine_grid arange avg_pool1d avg_pool2d avg_pool3d batch_norm binary_cross_entropy
    binary_cross_entropy_with_logits broadcast_tensors bucketize cat cdist celu column_stack complex concat concatenate
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d cosine_embedding_loss cosine_similarity
    cross_entropy ctc_loss dropout dropout1d dropout2d dropout3d dstack eigvalsh einsum elu embedding empty empty_like
    entr expit eye fft fft2 fftn fftshift fold full full_like gammaln gaussian_nll_loss gelu glu grid_sample group_norm
    gumbel_softmax hardsigmoid hardswish hardtanh hinge_embedding_loss hstack huber_loss ifft ifft2 ifftn ifftshift
    instance_norm interpolate inv irfft irfft2 irfftn kl_div l1_loss layer_norm leaky_relu linear linspace
    local_response_norm logsigmoid logspace margin_ranking_loss matrix_norm max_pool1d max_pool2d max_pool3d meshgrid
    mish mse_loss multi_dot multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss nll_loss normalize
    one_hot ones ones_like pad pad_sequence pairwise_distance parameters_to_vector pdist pinv pixel_shuffle
    pixel_unshuffle poisson_nll_loss polar rand rand_like randint randn randn_like randperm relu6 rfft rfft2 rfftn
    rms_norm scaled_dot_product_attention searchsorted selu silu slice smooth_l1_loss soft_margin_loss softmin softplus
    softshrink softsign solve_triangular stack svdvals tanhshrink tensordot threshold trapezoid trapz
    triplet_margin_loss vector_norm view_as_complex view_as_real vstack zeros zeros_like""".split()
)

CONTAINERS = frozenset({"Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"})
