"""What the kernels behind the rows do to the layout and the precision of their operands."""

from __future__ import annotations

from codemods.analysis.table.schema import Memory, Operation

_OWN_LAYOUT = frozenset(
    """cross matrix_exp matrix_power fftshift ifftshift bernoulli poisson mvlgamma multigammaln logsigmoid softmax
    log_softmax softmin gumbel_softmax rrelu renorm isin scatter scatter_add scatter_reduce index_add index_copy
    index_reduce masked_fill masked_scatter roll triu tril channel_shuffle batch_norm layer_norm group_norm rms_norm
    instance_norm cummax cummin bucketize cumsum cumprod logcumsumexp where nn.transformer""".split()
)

# Under autocast these work on low-precision copies of their operands, and save the copies.
LOWERED = frozenset(
    """linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d matmul mm bmm addmm baddbmm addbmm
    prelu scaled_dot_product_attention""".split()
)
# Autocast leaves these alone on every device. Any other row may be given a copy in one precision or another.
NOT_CAST = frozenset(
    """mul multiply div divide true_divide abs sin cos clamp clip clamp_min clamp_max maximum minimum max min amax amin
    var std gather gelu silu mish relu6 leaky_relu elu selu celu hardtanh hardswish hardsigmoid batch_norm max_pool2d
    avg_pool2d""".split()
)
# These save their input for its size alone, so a write that autograd does not see changes no gradient.
SAVED_FOR_SIZE = frozenset("gather take masked_select nll_loss pad.edge avg_pool2d max_pool2d".split())


def keeps_order(row: Operation) -> bool:
    """Whether a new result has its axes in memory in the order of its first operand's."""
    return row.memory is Memory.FRESH and row.shape in ("same", "broadcast") and row.name not in _OWN_LAYOUT
