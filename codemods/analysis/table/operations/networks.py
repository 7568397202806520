"""The functions behind layers and losses."""

from codemods.analysis.table.operations.rows import EACH, INT, LABELS, LONG, LOSS, TRIPLE, function, op

# fmt: off
# Layers
function("linear", "input weight bias", "input:weight weight:input", dtype="promote", shape="linear")
for n in "123":
    function(f"conv{n}d conv_transpose{n}d", "input weight bias", "input weight", dtype="promote", shape="rank")
    function(f"max_pool{n}d avg_pool{n}d", "input kernel_size", "input", shape="rank")
    function(f"adaptive_avg_pool{n}d", "input output_size", dtype="float", shape="rank")
    function(f"adaptive_max_pool{n}d", "input output_size", "input", dtype="float", shape="rank")
    function(f"lp_pool{n}d", "input norm_type kernel_size", "input", dtype="float", shape="rank")
    function(f"max_unpool{n}d", "input indices kernel_size", "indices", index="indices", accepts=LONG, shape="rank")
    function(f"max_pool{n}d.indices", "input kernel_size", "input", shape="rank", outputs="pair")
    function(f"adaptive_max_pool{n}d.indices", "input output_size", "input", shape="rank", outputs="pair")
for n in "23":
    function(f"fractional_max_pool{n}d", "input kernel_size", "input", shape="rank", random=True)
    function(f"fractional_max_pool{n}d.indices", "input kernel_size", "input", shape="rank", random=True,
       outputs="pair")
function("bilinear", "input other weight bias", TRIPLE.replace("hx", "other"), dtype="promote", shape="rank")
function("conv_tbc", "input weight bias", "input weight bias", dtype="promote", shape="rank")
function("embedding_bag", "input weight", "input", index="input", accepts=INT, dtype="float")
function("channel_shuffle", "input groups", shape="same")
function("unfold.patches", "input kernel_size")
function("batch_norm", "input running_mean running_var weight bias training", "input weight", **EACH)
function("layer_norm", "input normalized_shape weight bias", "input weight bias", **EACH)
function("group_norm", "input num_groups weight bias", "input weight", **EACH)
function("rms_norm", "input normalized_shape weight", "input:input weight:input own", **EACH)
function("local_response_norm", "input size", "input", **EACH)
function("embedding", "input weight", "input", index="input", accepts=INT, dtype="choice", shape="embedding")
function("instance_norm", "input running_mean running_var weight bias", "own", **EACH)
function("interpolate upsample upsample_nearest upsample_bilinear", "input size", shape="resize")
function("affine_grid", "theta size")
function("fold", "input output_size kernel_size")
function("pixel_shuffle", "input upscale_factor", shape="rank")
function("pixel_unshuffle", "input downscale_factor", shape="rank")
function("grid_sample", "input grid", "input grid", dtype="float", shape="rank")
function("scaled_dot_product_attention", "query key value", "query key value result", dtype="float", shape="rank")
function("scaled_dot_product_attention.unfused", "query key value", "own", dtype="float", shape="rank")
function("scaled_dot_product_attention.dropout", "query key value", "own", dtype="float", shape="rank", random=True)
function("pad", "input pad", shape="rank")
function("pad.circular", "input pad", "own", shape="rank")
function("pad.edge", "input pad", "input", shape="rank")

# Modules that have no function of their own
op("nn.cell", "input hx", "input:weight hx:weight weight:input own", dtype="float", shape="rank")
op("nn.tanh_cell", "input hx", "input:weight hx:weight weight:input result", dtype="float", shape="rank")
op("nn.recurrent", "input hx", "weight:input hx:weight own", dtype="float", shape="rank", cudnn_saves_result=True)
op("nn.lstm", "input hx", "weight bias hx result", dtype="float", shape="rank", cudnn_saves_result=True)
op("nn.bilinear", "input hx", TRIPLE, dtype="float", shape="rank")
op("nn.transformer", "input", "weight:input weight:hx weight:weight own", random=True, **EACH)
op("nn.attention", "input", "input:weight hx:weight value:weight weight:input weight:hx weight:value own",
   dtype="float")
op("nn.adaptive_softmax", "input hx", "input:weight weight:input own", results="output loss", dtype="float")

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
for name in ("triplet_margin_loss", "triplet_margin_with_distance_loss"):
    function(name, "input other negative", "own", dtype="divide", shape="loss")
function("ctc_loss", "input target input_lengths target_lengths", "input target", dtype="divide", shape="loss")
function("cross_entropy", "input target", "target:input own", index="target", accepts=LABELS | {"float"}, **LOSS)
function("nll_loss", "input target", "input target", index="target", accepts=LABELS, **LOSS)
function("multi_margin_loss multilabel_margin_loss", "input target", "input target", index="target", accepts=LONG,
   **LOSS)
