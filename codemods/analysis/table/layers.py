"""The modules of torch.nn, each with the row that a call of it runs."""

from __future__ import annotations

from typing import Any

from codemods.analysis.table.schema import Layer

LAYERS: dict[str, Layer] = {}
CONTAINERS = frozenset({"Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"})


def layer(names: str, parameters: str = "", runs: str = "", weights: str = "", **columns: Any) -> None:
    for name in names.split():
        LAYERS[name] = Layer(name, tuple(parameters.split()), runs or name.lower(), tuple(weights.split()), **columns)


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
layer("GRUCell", "input_size hidden_size", "nn.cell", CELL)
layer("LSTMCell", "input_size hidden_size", "nn.cell", CELL, states=1)
layer("RNNCell", "input_size hidden_size", "nn.tanh_cell", CELL)
layer("RNN GRU", "input_size hidden_size", "nn.recurrent", STACKED, states=1)
layer("LSTM", "input_size hidden_size", "nn.lstm", STACKED, states=2)
layer("MultiheadAttention", "embed_dim num_heads", "nn.attention", "in_proj_weight", states=1)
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
