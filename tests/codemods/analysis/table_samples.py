"""Arguments for the rows of the operation table. A row needs an entry only where its parameters' names do not do."""

import torch

OMIT = object()
_generator = torch.Generator().manual_seed(0)


def floats(*shape):
    return torch.rand(shape, generator=_generator) * 0.8 + 0.1


def positions(*shape):
    return torch.randint(2, shape, generator=_generator)


def definite():
    return torch.eye(3) * 2 + 0.25


BY_PARAMETER = {
    **{name: floats(3, 4) for name in "input other exponent end weight tensor1 tensor2 target x1 x2".split()},
    **{name: floats(3, 4) for name in "src source values".split()},
    **{name: floats(2, 2, 3, 8) for name in ("query", "key", "value")},
    **dict.fromkeys(("condition", "mask"), floats(3, 4) > 0.5),
    **dict.fromkeys(("index", "indices"), positions(3, 4)),
    **dict.fromkeys(("dim", "dim1", "end_dim", "destination", "position", "shifts", "start"), 1),
    **dict.fromkeys(("dim0", "start_dim"), 0),
    **dict.fromkeys(("k", "n", "chunks", "sections", "split_size", "length", "num_samples", "kernel_size"), 2),
    **dict.fromkeys(("output_size", "repeats", "upscale_factor", "downscale_factor", "padding"), 2),
    **dict.fromkeys(("min", "min_val", "negative_slope", "alpha", "threshold", "lambd", "fill_value"), 0.3),
    **dict.fromkeys(("max", "max_val", "p"), 0.6),
    **dict.fromkeys(("size", "shape", "sizes"), (4, 3)),
    **dict.fromkeys(("keepdim", "inplace"), False),
    **dict.fromkeys(("groups", "norm_type", "row", "col", "window_length"), 2),
    "lower": 0.1,
    "upper": 0.3,
    "training": True,
    "dims": (1, 0),
    "dtype": torch.float64,
    "tensors": [floats(3, 4), floats(3, 4)],
    "num_classes": 3,
    "bias": floats(4),
}

BY_ROW = {}


def samples(names, *variants, to=BY_ROW):
    """Each variant replaces some arguments. One that is no parameter of the row is passed by keyword.

    "only" limits a variant to one spelling.
    """
    for name in names.split():
        to[name] = variants


def spatial(rank, channels=4):
    return floats(2, channels, *(4, 6, 8)[:rank])


REDUCED = ({}, {"keepdim": True}, {"dim": OMIT, "keepdim": OMIT})
samples("sum mean nansum nanmean prod amax amin argmax argmin all any", *REDUCED)
samples("logsumexp max.dim min.dim median.dim nanmedian.dim kthvalue mode", *REDUCED[:2])
samples("norm vector_norm", {"p": 2}, {"p": 1, "keepdim": True}, {"p": OMIT, **REDUCED[-1]})
samples("var std count_nonzero", {}, {"dim": OMIT})
samples("add sub mul div remainder fmod", {}, {"input": floats(2, 1, 4)}, {"other": 2})
samples("pow", {}, {"exponent": 2})
samples("clamp clip", {}, {"min": floats(3, 4) / 2, "max": floats(3, 4) + 1})
samples("clamp_min", {}, {"min": floats(3, 4)})
samples("clamp_max", {}, {"max": floats(3, 4)})
samples("acosh arccosh", {"input": floats(3, 4) + 1})
samples("prelu", {"weight": floats(4)})
samples("threshold", {"value": 0.0})
WHOLE = {"input": positions(3, 4), "other": positions(3, 4)}
samples("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift gcd lcm", WHOLE)
samples("bitwise_not", {"input": positions(3, 4)})
samples("bucketize", {"boundaries": torch.arange(4.0)})
samples("searchsorted", {"sorted_sequence": torch.arange(4.0)})
samples("matmul", {"other": floats(4, 5)}, {"input": floats(2, 3, 4), "other": floats(2, 4, 5)}, {"other": floats(4)})
samples("mm", {"mat2": floats(4, 5)})
samples("bmm", {"input": floats(2, 3, 4), "mat2": floats(2, 4, 5)})
samples("mv", {"vec": floats(4)})
samples("vdot", {"input": floats(4), "other": floats(4)})
samples("dot", {"input": floats(4), "tensor": floats(4)})
samples("outer ger", {"input": floats(3), "vec2": floats(4)})
samples("cross", {"input": floats(4, 3), "other": floats(4, 3)})
samples(
    "einsum",
    {"equation": "ij,kj->ik"},
    {"equation": "ij,ij->ij"},
    {"equation": "bij,bkj->bik", "input": floats(2, 3, 4), "other": floats(2, 5, 4)},
)
samples("inverse inv cholesky det logdet matrix_exp pinv pinverse", {"input": definite()})
samples("matrix_power", {"input": definite()}, {"input": definite(), "n": -2})
samples("matrix_norm", {}, {"ord": 2})
samples("fft ifft hfft", {}, {"input": torch.complex(floats(3, 4), floats(3, 4))})
samples("rfft ihfft", {}, {"n": 8})
samples("rfft2 rfftn ihfft2 ihfftn", {}, {"s": (8, 8)})
samples("cholesky_inverse eigvalsh svdvals", {"input": definite()})
samples("solve", *({"only": "torch.linalg.solve", "input": definite(), "other": b} for b in (floats(3), floats(3, 4))))
samples("solve_triangular", {"input": definite(), "upper": True})
samples("cholesky_solve", {"other": definite()})
samples("addmm", {"mat1": floats(3, 5), "mat2": floats(5, 4)})
samples("addbmm", {"batch1": floats(2, 3, 5), "batch2": floats(2, 5, 4)})
samples("addmv", {"input": floats(3), "mat": floats(3, 4), "vec": floats(4)})
samples("addr", {"vec1": floats(3), "vec2": floats(4)})
samples("qr eigh eig eigvals slogdet lu lu_factor lu_factor_ex cholesky_ex inv_ex", {"input": definite()})
samples("svd", {}, {"only": "torch.linalg.svd", "full_matrices": False})
samples("solve_ex lstsq", {"input": definite()})
samples("triangular_solve", {"other": definite()})
samples("lu_solve", {"input": definite(), "pivots": torch.arange(1, 4).int()})
samples("ormqr householder_product", {"input": definite(), "tau": floats(3)})
samples("mvlgamma multigammaln", {"p": 1})
samples("rrelu", {"input": floats(3, 4) - 0.5})
samples("inner", {}, dict.fromkeys(("input", "other"), floats(2, 3, 4).transpose(0, 1)))
samples("float_power", dict.fromkeys(("input", "exponent"), floats(3, 4).double()))
samples("zeta", {"input": floats(3, 4) + 1})
samples("renorm", {"p": 2, "maxnorm": 1.0})
samples("ldexp", {}, {"other": positions(3, 4)})
samples(
    "stft", {"input": floats(32), "n_fft": 8, "return_complex": True, "window": torch.ones(8).long(), "center": False}
)
BY_ROW["stft"] += ({**BY_ROW["stft"][0], "window": None},)
samples("istft", {"input": torch.complex(floats(5, 9), floats(5, 9)), "n_fft": 8})
samples("sparse_coo_tensor", {"indices": positions(2, 5), "values": floats(5)})
samples("baddbmm", {"input": floats(2, 3, 4), "batch1": floats(2, 3, 5), "batch2": floats(2, 5, 4)})
samples(
    "tensordot",
    {},
    {"other": floats(4, 5), "dims": 1},
    {"input": floats(2, 3, 4), "other": floats(2, 3, 4), "dims": ([1], [1])},
)
samples("multi_dot", {"tensors": [floats(3, 4), floats(4, 5)]})
samples("quantile nanquantile", {"q": 0.3})
samples("gumbel_softmax", {"tau": 1.0, "hard": False}, {"tau": 1.0, "hard": True})
samples("view_as_real", {"input": torch.complex(floats(3, 4), floats(3, 4))})
samples("view_as_complex", {"input": floats(3, 4, 2)})
UNTRACKED = {"running_mean": None, "running_var": None, "weight": floats(4)}
samples("instance_norm", {"input": spatial(2), **UNTRACKED}, {"input": spatial(2).mT, **UNTRACKED})
samples("affine_grid", {"theta": floats(2, 2, 3), "size": (2, 1, 4, 4), "align_corners": False})
samples("fold", {"input": floats(2, 4, 4), "output_size": 3})
samples("unfold", {"only": "Tensor.unfold", "dimension": 1, "step": 2})
ALIGNED = {"input": floats(5, 2, 3), "target": positions(2, 2) + 1, "input_lengths": (5, 5), "target_lengths": (2, 2)}
samples("ctc_loss", ALIGNED)
samples("gaussian_nll_loss", {"var": floats(3, 4)})
samples("cosine_embedding_loss", {"target": torch.ones(3).long()})
samples("hinge_embedding_loss", {"target": torch.ones(3, 4).long()})
samples("triplet_margin_loss triplet_margin_with_distance_loss", {"negative": floats(3, 4)})
samples("cdist", {}, {"x1": floats(30, 4), "x2": floats(30, 4)})
samples("linear", {"weight": floats(4, 4)}, {"input": floats(2, 3, 4), "weight": floats(5, 4), "bias": OMIT})
for rank in (1, 2, 3):
    kernel = floats(4, 4, *(2,) * rank)
    samples(f"conv{rank}d conv_transpose{rank}d", {"input": spatial(rank), "weight": kernel})
    samples(f"max_pool{rank}d avg_pool{rank}d dropout{rank}d", {"input": spatial(rank)})
    samples(f"adaptive_avg_pool{rank}d adaptive_max_pool{rank}d", {"input": spatial(rank)})
    BY_ROW[f"adaptive_avg_pool{rank}d"] += ({"input": spatial(rank), "output_size": 1},)
    samples(
        f"max_pool{rank}d.indices adaptive_max_pool{rank}d.indices", {"input": spatial(rank), "return_indices": True}
    )
    samples(f"lp_pool{rank}d", {"input": spatial(rank)})
    samples(f"max_unpool{rank}d", {"input": spatial(rank), "indices": positions(*spatial(rank).shape)})
for rank in (2, 3):
    samples(f"fractional_max_pool{rank}d", {"input": spatial(rank), "output_size": 2})
    samples(f"fractional_max_pool{rank}d.indices", {"input": spatial(rank), "output_size": 2, "return_indices": True})
samples("pixel_shuffle pixel_unshuffle", {"input": spatial(2)})
samples("local_response_norm", {"input": spatial(2), "size": 2})
samples("interpolate", {"input": spatial(2)}, {"input": spatial(2), "mode": "bilinear"})
samples("grid_sample", {"input": spatial(2), "grid": floats(2, 3, 3, 2), "align_corners": False})
samples("batch_norm", UNTRACKED)
samples("layer_norm", {"normalized_shape": (4,), "weight": floats(4)})
samples("rms_norm", {"normalized_shape": (4,), "weight": floats(4)})
samples("group_norm", {"input": spatial(1), "num_groups": 2, "weight": floats(4)})
samples("embedding", {"input": positions(2, 5)})
samples("pad", {"pad": (1, 1)})
samples("pad.circular", {"pad": (1, 1), "mode": "circular"})
samples("pad.edge", {"pad": (1, 1), "mode": "reflect"}, {"pad": (1, 1), "mode": "replicate"})
samples("upsample upsample_nearest upsample_bilinear unfold.patches channel_shuffle", {"input": spatial(2)})
samples("embedding_bag", {"input": positions(2, 5)})
samples("bilinear", {"weight": floats(4, 4, 4)})
samples("conv_tbc", {"input": floats(5, 2, 4), "weight": floats(2, 4, 4)})
HEADS = floats(2, 3, 2, 8).transpose(1, 2)
samples("scaled_dot_product_attention", {}, {"dropout_p": 0.0}, {"attn_mask": torch.ones(3, 3).bool()})
samples(
    "scaled_dot_product_attention.unfused",
    dict.fromkeys(("query", "key", "value"), floats(2, 3, 8)),
    {"value": HEADS[..., :4]},
)
samples("scaled_dot_product_attention.dropout", {"dropout_p": 0.2}, {"dropout_p": 0.2, "value": HEADS})
samples("index_reduce", *({"index": torch.arange(4), "reduce": how} for how in ("prod", "mean")))
samples("index_put", {"indices": (torch.ones(3).long(),), "values": floats(4)})
samples("diagonal_scatter select_scatter", {"src": floats(3)})
samples("cartesian_prod", {"tensors": [floats(3), floats(4)]})
samples("sum_to_size", {"size": (1, 4)})
samples("hsplit vsplit dsplit", {"input": floats(2, 4, 4)})
samples("split_with_sizes", {"split_size": [1, 3]})
samples("as_strided", STRIDED := {"size": (2, 2), "stride": (4, 1)})
samples("as_strided_scatter", {"src": floats(2, 2), **STRIDED})
samples("randint_like", {"high": 5})
samples(
    "cross_entropy",
    {"target": positions(3)},
    {"target": positions(3), "reduction": "none"},
    {"target": floats(3, 4)},
)
samples("nll_loss multi_margin_loss", {"target": positions(3)})
samples("multilabel_margin_loss", {"target": positions(3, 4)})
samples("kl_div", {"reduction": "batchmean"}, {"log_target": True})
samples("mse_loss l1_loss", {}, {"reduction": "none"})
samples("index_select", {"index": positions(5)})
samples("index_add index_copy", {"index": torch.arange(4)})
samples("index_fill", {"index": positions(2), "value": 1.0})
samples("scatter_reduce", *({"reduce": how} for how in ("sum", "prod", "mean", "amax")))
samples("one_hot", {"input": positions(5)})
samples("bincount", {"input": positions(5)})
samples("masked_fill fill", {"value": 1.0}, {"value": floats()})
samples("fill_diagonal", {"fill_value": 1.0})
samples("getitem", {"index": positions(3)})
samples("setitem", {"index": torch.ones(3).long(), "src": floats(4)})
samples("tile", {"dims": (2, 1)})
samples("unflatten", {"sizes": (2, 2)})
samples("movedim moveaxis", {"source": 0})
samples("squeeze", {"input": floats(3, 1, 4)}, {})
samples("view", {"size": (3, 2, 2)}, {"size": (-1,)})
samples("reshape", {"shape": (3, 2, 2)}, {"shape": (-1,)})
samples("view_as", {"other": floats(3, 2, 2)})
samples("reshape_as", {"other": floats(12)})
samples("expand broadcast_to", {"size": (2, 3, 4)}, {"input": floats(3, 1), "size": (-1, 5)})
samples("expand_as", {"other": floats(2, 3, 4)})
samples("meshgrid", {"tensors": [floats(3), floats(4)], "indexing": "ij"})
samples("broadcast_tensors", {"tensors": [floats(3, 1), floats(4)]})
samples("type_as", {"other": floats(3).double()})
samples("arange", {"end": 7, "step": 2}, {"start": OMIT, "end": 5, "step": OMIT}, {"end": 3, "step": 0.5})
samples("linspace logspace", {"end": 2, "steps": 5})
samples("randint", {"low": 0, "high": 5}, {"low": OMIT, "high": 5})
samples("new_tensor", {"data": [1.0, 2.0]})
samples(
    "normal",
    {"only": "torch.normal"},
    {"only": "torch.normal", "input": 0, "other": 1, "size": (2, 3)},
    {"only": "Tensor.normal_", "other": 0.5},
)

BY_SETTING = {
    **dict.fromkeys("in_features in1_features in2_features in_channels num_features num_channels".split(), 4),
    **dict.fromkeys("normalized_shape input_size embed_dim d_model num_embeddings".split(), 4),
    **dict.fromkeys("out_features out_channels hidden_size embedding_dim".split(), 5),
    **dict.fromkeys("num_groups num_heads nhead size".split(), 2),
    **dict.fromkeys("bias affine elementwise_affine".split(), True),
    **dict.fromkeys("weight size_average reduce padding_idx max_norm stride output_ratio".split(), None),
    **dict.fromkeys("return_indices batch_first bidirectional full".split(), False),
    **dict.fromkeys(("num_layers", "dilation"), 1),
    **dict.fromkeys(("dropout", "proj_size"), 0),
    "nonlinearity": "tanh",
    "log_input": True,
    "eps": 1e-3,
    "momentum": 0.2,
    "ignore_index": -7,
    "reduction": "sum",
    "margin": 0.5,
    "value": 0.0,
}

BY_LAYER = {}
STEPS = floats(2, 3, 4)


def layers(names, *variants):
    """A variant holds settings, and under "call" the arguments of `forward`."""
    samples(names, *variants, to=BY_LAYER)


def call(*arguments, **settings):
    return {"call": arguments, **settings}


for rank in (1, 2, 3):
    for kind in "Conv ConvTranspose BatchNorm Dropout AvgPool AdaptiveAvgPool AdaptiveMaxPool LPPool".split():
        layers(f"{kind}{rank}d", call(spatial(rank)))
    for kind in "Conv ConvTranspose BatchNorm InstanceNorm".split():
        layers(f"Lazy{kind}{rank}d", call(spatial(rank).transpose(0, 1)))
    layers(f"MaxPool{rank}d", call(spatial(rank), padding=0), call(spatial(rank), padding=0, return_indices=True))
    layers(f"MaxUnpool{rank}d", call(spatial(rank), positions(*spatial(rank).shape)))
    BY_LAYER[f"Conv{rank}d"] += (call(spatial(rank), padding=1, padding_mode="circular"),)
    for kind in "CircularPad ZeroPad ConstantPad ReflectionPad ReplicationPad".split():
        layers(f"{kind}{rank}d", call(spatial(rank)))
    layers(f"InstanceNorm{rank}d", call(spatial(rank)), call(spatial(rank)[..., ::2].transpose(0, 1), num_features=2))
    BY_LAYER[f"AdaptiveAvgPool{rank}d"] += (call(spatial(rank), output_size=1),)
layers("Upsample PixelShuffle PixelUnshuffle LocalResponseNorm", call(spatial(2)))
layers("UpsamplingNearest2d UpsamplingBilinear2d FractionalMaxPool2d", call(spatial(2)))
layers("Softmax2d ChannelShuffle Unfold", call(spatial(2)))
layers("FractionalMaxPool3d", call(spatial(3)))
layers("Fold", call(floats(2, 4, 4), output_size=3))
layers("Unflatten", call(floats(3, 4), unflattened_size=(2, 2)))
layers("Flatten", call(spatial(2), end_dim=2))
layers("Linear", call(floats(3, 4)), call(floats(2, 3, 4), bias=False))
layers("Embedding EmbeddingBag", call(positions(2, 3)))
layers("RNNCell GRUCell", call(floats(3, 4), floats(3, 5)))
layers("LSTMCell", call(floats(3, 4), (floats(3, 5), floats(3, 5))))
layers(
    "RNN GRU",
    call(STEPS, batch_first=True),
    call(STEPS, floats(1, 3, 5)),
    call(STEPS, floats(1, 2, 5), batch_first=True),
)
layers(
    "LSTM",
    call(STEPS),
    call(STEPS, batch_first=True),
    call(STEPS, (floats(1, 2, 5), floats(1, 2, 5)), batch_first=True),
    call(STEPS, bidirectional=True),
    call(STEPS, bidirectional=True, batch_first=True),
    call(STEPS, proj_size=2),
)
layers("KLDivLoss", call(STEPS, STEPS), call(STEPS, STEPS, log_target=True))
layers("MultiheadAttention", call(STEPS, STEPS, STEPS), call(STEPS, STEPS, STEPS, batch_first=True))
layers("TransformerEncoderLayer", call(STEPS), call(STEPS, batch_first=True))
layers("TransformerDecoderLayer", call(STEPS, STEPS), call(STEPS, STEPS, batch_first=True))
SMALL = {"dim_feedforward": 4, "batch_first": True}
layers("RReLU", call(floats(3, 4) - 0.5))
layers("TransformerEncoder", call(STEPS, encoder_layer=torch.nn.TransformerEncoderLayer(4, 2, **SMALL)))
layers("TransformerDecoder", call(STEPS, STEPS, decoder_layer=torch.nn.TransformerDecoderLayer(4, 2, **SMALL)))
layers("Transformer", call(STEPS, STEPS, num_encoder_layers=1, num_decoder_layers=1, **SMALL))
layers("AdaptiveLogSoftmaxWithLoss", call(floats(3, 4), positions(3), n_classes=4, cutoffs=[1]))
layers("GaussianNLLLoss TripletMarginWithDistanceLoss", call(floats(3, 4), floats(3, 4), floats(3, 4)))
layers("HingeEmbeddingLoss", call(floats(3, 4), torch.ones(3, 4).long()))
layers("Bilinear", call(floats(3, 4), floats(3, 4)))
CLASSES = floats(3, 4), positions(3)
layers("CrossEntropyLoss NLLLoss NLLLoss2d", call(*CLASSES), call(*CLASSES, reduction="none"))
layers("CTCLoss", call(*ALIGNED.values(), blank=0))
layers("TripletMarginLoss", call(floats(3, 4), floats(3, 4), floats(3, 4), p=2, swap=False))
layers("MarginRankingLoss", call(floats(4, 4), floats(4, 4), torch.ones(4, 4).long()))
layers("CosineEmbeddingLoss", call(floats(3, 4), floats(3, 4), torch.ones(3).long()))
layers("MultiMarginLoss", call(floats(3, 4), positions(3), p=1))
layers("MultiLabelMarginLoss", call(floats(3, 4), positions(3, 4)))
