"""Fills, random draws and new tensors."""

from codemods.analysis.table.operations.rows import FLAT, NEW, function, op, shared

# fmt: off
# Only in place
shared("copy", "input src", shape="same", in_place_only=True, replaces=True)
shared("fill", "input value", shape="same", in_place_only=True, replaces=True, fills=True, checks_overlap=False)
op("fill_diagonal", "input fill_value", "own", shape="same", in_place_only=True)
shared("zero", shape="same", in_place_only=True, replaces=True, fills=True, checks_overlap=False)
shared("uniform exponential cauchy log_normal random", shape="same", random=True, in_place_only=True, replaces=True)
shared("geometric", "input p", shape="same", random=True, in_place_only=True, replaces=True)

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
function("randint_like", "input high", shape="same", random=True, **NEW)
function("tril_indices triu_indices", "row col", dtype="int64", **NEW)
function("hann_window hamming_window blackman_window bartlett_window", "window_length", dtype="float32", **NEW)
function("fftfreq rfftfreq", "n", dtype="float32", **NEW)
op("new_zeros new_ones new_empty", "input size", shape="sized", **NEW)
op("new_full", "input size fill_value", shape="sized", **NEW)
shared("new", "input size", **NEW)
op("new_tensor", "input data", **NEW)
shared("bernoulli", shape="same", random=True)
function("poisson", shape="same", random=True)
shared("normal", "input other", dtype="float", random=True)
shared("multinomial", "input num_samples", dtype="int64", shape="rank", random=True, **FLAT)
