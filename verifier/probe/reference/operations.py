"""The names of operations, as a function mode sees them, by what the reference run needs to know of each.

The rules have a table of their own. These lists share nothing with it, so that a run stays a second witness.
"""

from __future__ import annotations

import re

TENSOR_ATTRIBUTES = {"data", "T", "mT", "H", "mH", "real", "imag", "data=", "volatile="}
UNINTERESTING = set(
    """size dim numel stride __len__ __hash__ is_floating_point is_complex is_contiguous backward register_hook
    retain_grad _set_grad_enabled untyped_storage""".split()
)

# Writes
PERTURBING = {"copy_", "__setitem__"}  # how gradcheck moves its inputs
AUGMENTED = {f"__i{name}__" for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()}
CHANGE_NO_VALUE = {"requires_grad_", "detach_", "share_memory_", "rename_"}
FILLS = {"fill_", "zero_", "__setitem__", "masked_fill_", "index_fill_"}  # torch lets these write to an expansion
SPLITS = {"chunk", "split", "split_with_sizes", "unbind"}

# Where each operation takes its index or its mask: position and keyword.
SUBSCRIPTS = ("__getitem__", "__setitem__")
_SCATTERS = ("scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_fill", "index_reduce")
INDEX = {
    **{name + suffix: (2, "index") for name in _SCATTERS for suffix in ("", "_")},
    **dict.fromkeys(("gather", "index_select"), (2, "index")),
    **dict.fromkeys(("take", "put", "put_"), (1, "index")),
    **dict.fromkeys(("take_along_dim", "index_put", "index_put_", *SUBSCRIPTS), (1, "indices")),
    **dict.fromkeys(("max_unpool1d", "max_unpool2d", "max_unpool3d"), (1, "indices")),
    **dict.fromkeys(("embedding", "embedding_bag", "bincount", "one_hot"), (0, "input")),
    **dict.fromkeys(("cross_entropy", "nll_loss", "multi_margin_loss", "multilabel_margin_loss"), (1, "target")),
    "repeat_interleave": (1, "repeats"),
}
MASK = {
    **dict.fromkeys(("masked_fill", "masked_fill_", "masked_select", "masked_scatter", "masked_scatter_"), (1, "mask")),
    "where": (0, "condition"),
}

# Arithmetic
MAY_OVERFLOW = ("add", "sub", "mul", "__radd__", "__rsub__", "__rmul__")
DIVISIONS = ("div", "divide", "true_divide", "__truediv__")
PRODUCTS = {"mul", "multiply", "xlogy"}
COMPARISONS = {"sub", "subtract", "__rsub__", "rsub", "dist", "cdist", "pairwise_distance", "cosine_similarity"}
ADDING = {"add", "add_", "__radd__", "sub", "sub_", "subtract", "__rsub__", "stack", "cat"}
SCALING = {"mul", "mul_", "multiply", "__rmul__", "div", "div_", "divide", "true_divide"}
DETACHING = {"detach", "detach_", "data", "tensor"}
_RESHAPING = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "expand_as", "view_as", "repeat", "t"}
LINEAR = _RESHAPING | SCALING | {"sum", "mean", "neg", "clone", "to", "float", "cuda", "__getitem__"}
KEEPS_FRACTION = _RESHAPING | ADDING | {"__getitem__", "contiguous", "clone", "to", "cuda", "detach", "data"}

# Parts of names
LAYERS = ("linear", "conv", "matmul", "mm", "embedding", "norm", "lstm", "gru", "rnn", "einsum", "attention")
DRAWS = re.compile(
    r"dropout|rand|normal|bernoulli|uniform|multinomial|gumbel|rrelu|exponential|poisson|cauchy|geometric|fractional"
    r"|lstm|gru|rnn|attention|apply"
)
