"""The modules of torch.nn, each with the row that a call of it runs."""

from __future__ import annotations

from typing import Any

from codemods.analysis.table.operations import OPERATIONS
from codemods.analysis.table.schema import Layer

LAYERS: dict[str, Layer] = {}
CONTAINERS = frozenset({"Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"})


def layer(names: str, parameters: str = "", runs: str = "", weights: str = "", **columns: Any) -> None:
    for name in names.split():
        LAYERS[name] = Layer(name, tuple(parameters.split()), runs or name.lower(), tuple(weights.split()), **columns)


WEIGHTS = "weight bias"
NORM = "num_features eps momentum affine"
layer("Linear", "in_features out_features bias", weights=WEIGHTS)
layer("Conv1d Conv2d Conv3d", "in_channels out_channels kernel_size", weights=WEIGHTS)
layer("ConvTranspose1d", "in_channels out_channels kernel_size", "conv_transpose1d", WEIGHTS)
layer("ConvTranspose2d", "in_channels out_channels kernel_size", "conv_transpose2d", WEIGHTS)
layer("ConvTranspose3d", "in_channels out_channels kernel_size", "conv_transpose3d", WEIGHTS)
layer("BatchNorm1d BatchNorm2d BatchNorm3d", NORM, "batch_norm", WEIGHTS, stateful=True)
layer("SyncBatchNorm", NORM, "batch_norm", WEIGHTS, stateful=True)
layer("LazyLinear", "out_features bias", "linear", WEIGHTS)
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
    layer(f"MaxPool{n}d", "kernel_size stride padding dilation return_indices", f"max_pool{n}d")
    layer(f"AvgPool{n}d", "kernel_size", f"avg_pool{n}d")
    layer(f"AdaptiveAvgPool{n}d", "output_size", f"adaptive_avg_pool{n}d")
    layer(f"AdaptiveMaxPool{n}d", "output_size return_indices", f"adaptive_max_pool{n}d")
    layer(f"ReflectionPad{n}d ReplicationPad{n}d", "padding", "pad.edge")
    layer(f"ZeroPad{n}d", "padding", "pad")
    layer(f"CircularPad{n}d", "padding", "pad.circular")
    layer(f"ConstantPad{n}d", "padding value", "pad")
    layer(f"LPPool{n}d", "norm_type kernel_size", f"lp_pool{n}d")
    layer(f"MaxUnpool{n}d", "kernel_size", f"max_unpool{n}d")
    layer(f"LazyConv{n}d", "out_channels kernel_size", f"conv{n}d", WEIGHTS)
    layer(f"LazyConvTranspose{n}d", "out_channels kernel_size", f"conv_transpose{n}d", WEIGHTS)
    layer(f"LazyBatchNorm{n}d", "eps momentum affine", "batch_norm", WEIGHTS, stateful=True)
    layer(f"LazyInstanceNorm{n}d", "eps momentum affine", "instance_norm", WEIGHTS, stateful=True)
for n in "23":
    layer(f"FractionalMaxPool{n}d", "kernel_size output_size output_ratio return_indices", f"fractional_max_pool{n}d")
layer("AlphaDropout", "p", "alpha_dropout")
layer("FeatureAlphaDropout", "p", "feature_alpha_dropout")
layer("RReLU", "lower upper inplace")
layer("Softmax2d", runs="softmax")
layer("ChannelShuffle", "groups", "channel_shuffle")
layer("EmbeddingBag", "num_embeddings embedding_dim max_norm", "embedding_bag", "weight")
layer("Fold", "output_size kernel_size")
layer("Unfold", "kernel_size", "unfold.patches")
layer("Unflatten", "dim unflattened_size")
layer("PixelShuffle", "upscale_factor", "pixel_shuffle")
layer("PixelUnshuffle", "downscale_factor", "pixel_unshuffle")
layer("Upsample UpsamplingNearest2d UpsamplingBilinear2d", "size", "interpolate")
CELL = "weight_ih weight_hh bias_ih bias_hh"
STACKED = "weight_ih_l0 weight_hh_l0 bias_ih_l0 bias_hh_l0"
layer("GRUCell", "input_size hidden_size", "nn.cell", CELL)
layer("LSTMCell", "input_size hidden_size", "nn.cell", CELL, states=1)
layer("RNNCell", "input_size hidden_size", "nn.tanh_cell", CELL)
RECURRENT = "input_size hidden_size num_layers bias batch_first dropout bidirectional"
layer("RNN", RECURRENT.replace("bias", "nonlinearity bias"), "nn.recurrent", STACKED, states=1)
layer("GRU", RECURRENT, "nn.recurrent", STACKED, states=1)
layer("LSTM", f"{RECURRENT} proj_size", "nn.lstm", STACKED, states=2)
layer("MultiheadAttention", "embed_dim num_heads", "nn.attention", "in_proj_weight", states=1)
layer("TransformerEncoderLayer TransformerDecoderLayer", "d_model nhead", "nn.transformer", "linear1.weight")
layer("TransformerEncoder", "encoder_layer num_layers", "nn.transformer", "layers.0.linear1.weight")
layer("TransformerDecoder", "decoder_layer num_layers", "nn.transformer", "layers.0.linear1.weight")
layer("Transformer", "d_model nhead", "nn.transformer", "decoder.layers.0.linear1.weight")
layer("AdaptiveLogSoftmaxWithLoss", "in_features n_classes cutoffs", "nn.adaptive_softmax", "head.weight")
layer("Bilinear", "in1_features in2_features out_features", "nn.bilinear", WEIGHTS)
layer("MSELoss", "size_average reduce reduction", "mse_loss")
layer("L1Loss", "size_average reduce reduction", "l1_loss")
layer("SmoothL1Loss", "size_average reduce reduction", "smooth_l1_loss")
layer("HuberLoss", "reduction", "huber_loss")
layer("KLDivLoss", "size_average reduce reduction", "kl_div")
layer("BCELoss", "weight size_average reduce reduction", "binary_cross_entropy")
layer("BCEWithLogitsLoss", "weight size_average reduce reduction", "binary_cross_entropy_with_logits")
layer("CrossEntropyLoss", "weight size_average ignore_index reduce reduction", "cross_entropy")
layer("NLLLoss NLLLoss2d", "weight size_average ignore_index reduce reduction", "nll_loss")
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
layer("GaussianNLLLoss", runs="gaussian_nll_loss")
layer("HingeEmbeddingLoss", "margin size_average reduce reduction", "hinge_embedding_loss")
layer("PoissonNLLLoss", "log_input full size_average eps reduce reduction", "poisson_nll_loss")
layer("TripletMarginWithDistanceLoss", runs="triplet_margin_with_distance_loss")


def forward_parameters(row: Layer) -> tuple[str, ...]:
    """The parameters of its operation that the arguments of `forward` go to."""
    operation = OPERATIONS[row.runs]
    if operation.compares or operation.shape == "loss":
        return operation.parameters
    return ("input", "indices") if "indices" in operation.parameters else ("input", "hx", "value")
