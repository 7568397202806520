"""What the names of a row's parameters mean."""

# Those that may hold tensors which the result depends on.
DATA = frozenset(
    """input other exponent min max end weight bias tensor1 tensor2 condition mat2 vec tensor vec2 x1 x2 grid query key
    value hx target index indices src source mask tensors data mat1 batch1 batch2 theta var negative mat vec1 tau pivots
    values""".split()
)
SIZES = frozenset({"size", "shape", "dims", "sizes"})  # a tuple, which a call may spread over several arguments

# Other keywords that torch has for them.
SPELLINGS = {
    "axis": "dim",
    "keepdims": "keepdim",
    "targets": "target",
    "split_sizes": "split_size",
    **dict.fromkeys("self x A mean means logits log_probs y a abs real input1 anchor LU elements".split(), "input"),
    **dict.fromkeys("std B b angle imag input2 positive test_elements".split(), "other"),
    **dict.fromkeys(("parameters", "sequences"), "tensors"),
}
# The order that a call with so many positional arguments had before torch 1.5, which still runs.
OLD_ORDERS = {
    **dict.fromkeys((("add", 3), ("sub", 3)), ("input", "alpha", "other")),
    **dict.fromkeys((("addcmul", 4), ("addcdiv", 4)), ("input", "value", "tensor1", "tensor2")),
    ("addmm", 5): ("input", "beta", "alpha", "mat1", "mat2"),
}
# Those that mean something else for one operation.
OWN_SPELLINGS = {
    "triangular_solve": {"A": "other"},
    "vecdot": {"y": "other"},
    "ormqr": {"input2": "tau", "input3": "other"},
}
