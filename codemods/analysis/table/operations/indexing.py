"""Operations that take positions or masks, and copies that rearrange."""

from codemods.analysis.table.operations.rows import FLAT, INT, LONG, SUBSCRIPT, function, op, shared

# fmt: off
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
op("index_reduce", "input dim index source reduce", "input index source result", index="index", accepts=INT,
   shape="same")
op("index_put", "input indices values", "indices", index="indices", accepts=SUBSCRIPT["accepts"], shape="same",
   checks_overlap=False)
op("slice_scatter diagonal_scatter", "input src", shape="same", packed=False)
op("as_strided_scatter", "input src size stride", shape="same", packed=False)
op("select_scatter", "input src dim position", shape="same", packed=False)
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
function("hstack vstack dstack column_stack row_stack", "tensors", dtype="promote")
function("block_diag", "tensors", dtype="unknown", variadic=True)
function("cartesian_prod", "tensors", dtype="promote", variadic=True)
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
op("diag_embed diagflat")
op("narrow_copy", "input dim start length", shape="rank")
