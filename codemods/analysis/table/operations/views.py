"""Views and conversions: the results that may share memory with their input."""

from codemods.analysis.table.operations.rows import FLAT, RESHAPED, function, op, shared
from codemods.analysis.table.schema import Memory

# fmt: off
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
op("swapdims", "input dim0 dim1", memory=Memory.VIEW, shape="transpose")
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
op("hsplit vsplit dsplit", "input sections", memory=Memory.VIEW, shape="rank", outputs="many")
op("as_strided", "input size stride", memory=Memory.VIEW)
shared("expand", "input size", memory=Memory.EXPANDED, shape="expand")
op("broadcast_to", "input size", memory=Memory.EXPANDED, shape="expand")
op("expand_as", "input other", memory=Memory.EXPANDED, shape="expand", template=True)
function("meshgrid broadcast_tensors", "tensors", variadic=True, memory=Memory.EXPANDED, outputs="many")
shared("chunk", "input chunks dim", memory=Memory.PIECE, shape="rank", outputs="many")
shared("split", "input split_size dim", memory=Memory.PIECE, shape="rank", outputs="many")
op("split_with_sizes", "input split_size dim", memory=Memory.PIECE, shape="rank", outputs="many")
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
