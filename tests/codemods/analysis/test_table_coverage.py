"""Every public name of torch that autograd knows has a row, or is listed here with the reason that it has none."""

import inspect
import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import torch
import torchgen
from torch import nn

from codemods.analysis.table.layers import CONTAINERS, LAYERS
from codemods.analysis.table.operations import OPERATIONS

LEFT_OUT = {
    "layers": {
        "modelled in libraries/torch/nn.py": " ".join(["Module Identity", *CONTAINERS]),
        "a base class, or no module": "Container RNNBase RNNCellBase LinearCrossEntropyOptions",
        "a leftover of Lua Torch, with no documentation": "CrossMapLRN2d",
        "chooses among several kernels, which save different things": "LinearCrossEntropyLoss",
    },
    "functional": {
        "no tensor operation": "boolean_dispatch ha*_torch_function* assert_int_or_pair",
        "undocumented, and reached through the function that has a row": "*_with_indices native_channel_shuffle",
        "the body of `nn.MultiheadAttention`, which has a row": "multi_head_attention_forward",
        "chooses among several kernels, which save different things": "linear_cross_entropy",
        "made for GPU kernels, against which no row is tested": "grouped_mm scaled_*mm",
    },
    "in place": {
        "changes a flag or the layout and no value, and is modelled in libraries/torch/methods.py": (
            "requires_grad_ resize_ resize_as_ set_ share_memory_"
        ),
        "resizes a sparse tensor": "resize_as_sparse_ sparse_resize_*",
        "runs a Python function, and refuses a tensor that has a graph": "apply_ map_ map2_",
        "does nothing to real numbers": "conj_physical_",
    },
    "derivatives": {
        "a backward kernel, which only autograd calls": "*_backward *_backward_*",
        "one backend's kernel": "cudnn_* miopen_* mkldnn_* to_mkldnn slow_conv* conv_depthwise3d *_overrideable",
        "the kernel behind a function that has a row": (
            "*_forward *_with_indices native_* affine_grid_generator alias col2im im2col constant_pad_nd convolution "
            "embedding_renorm_ grid_sampler_?d index lift lift_fresh re*tion_pad?d rrelu_with_noise* rsub "
            "slice_inverse unsafe_split* upsample_*"
        ),
        "has no derivative": ("hash_tensor geqrf unique_* special_airy_ai special_*bessel_* special_*_polynomial_*"),
        "reads or builds the parts of a sparse or nested tensor": (
            "*indices values sparse_compressed_tensor sparse_mask sparse_sampled_addmm to_padded_tensor"
        ),
        "does nothing to real numbers": "conj_physical_",
        "simulates quantization, behind observers that are not modelled": "fake_quantize_*",
        "its results depend on flags that no row can express": "lu_unpack",
        "an undocumented prototype": "segment_reduce",
    },
}

# A row must hold on the oldest release that is tested.
TOO_NEW = {"linalg_matrix_sqrth", "quantize_tensor", "quantize_tensor_dual", "scaled_addmm_"}


def derivatives():
    text = (Path(torchgen.__file__).parent / "packaged/autograd/derivatives.yaml").read_text()
    return re.findall(r"^- name: (\w+)", text, re.MULTILINE)


NAMES = {
    "layers": lambda: nn.modules.__all__,
    "functional": lambda: [name for name, value in vars(nn.functional).items() if inspect.isroutine(value)],
    "in place": lambda: [name for name in dir(torch.Tensor) if name.endswith("_")],
    "derivatives": derivatives,
}


def uncovered(kind):
    rows = {row.spelling for row in OPERATIONS.values()} | LAYERS.keys()
    public = {name for name in NAMES[kind]() if not name.startswith("_")} - TOO_NEW
    return {name for name in public if re.sub("^(linalg|special|fft)_|_$", "", name) not in rows}


def patterns(kind):
    return [pattern for listed in LEFT_OUT[kind].values() for pattern in listed.split()]


@pytest.mark.parametrize("kind", NAMES)
def test_every_name_has_a_row_or_a_reason(kind):
    assert not {name for name in uncovered(kind) if not any(fnmatchcase(name, p) for p in patterns(kind))}


@pytest.mark.parametrize("kind", NAMES)
def test_no_reason_is_out_of_date(kind):
    left = uncovered(kind)
    assert not [pattern for pattern in patterns(kind) if not any(fnmatchcase(name, pattern) for name in left)]


def test_cudnn_needs_the_output_of_a_recurrent_layer():
    text = (Path(torchgen.__file__).parent / "packaged/autograd/derivatives.yaml").read_text()
    [formula] = re.findall(r'input, hx, cx, weight: "_cudnn_rnn_backward\w*\((.*)\)"', text)
    assert "result0" in formula.split(", ")
