"""Where an option, autocast or a sparse operand changes what a row says, an error is reported just if torch raises."""

import pytest

from codemods import api

pytestmark = pytest.mark.filterwarnings("ignore")

START = """
import torch
from torch import nn
from torch.nn import functional as F
w = torch.rand(2, 4, 4, requires_grad=True)
x, square, layer = w * 2, w[0] * 2 + torch.eye(4), nn.Linear(4, 4)
"""
END = "\ny.float().sum().backward()\n"

RAISING = {
    "y, _ = nn.LSTM(4, 4)(x); y += 1": "GM104",
    "y = F.scaled_dot_product_attention(x[None], x[None], x[None]); y += 1": "GM104",
    "y = nn.MultiheadAttention(4, 2)(x, x, x)[0]; x += 1": "GM104",
    "y = F.pad(x, (1, 1), mode='reflect'); x += 1": "GM104",
    "y = nn.Conv1d(4, 4, 3, padding=1, padding_mode='replicate')(x); x += 1": "GM104",
    "y = torch.linalg.qr(square).R; y.diagonal().add_(1)": "GM104",
    "values, y = torch.linalg.eigh(square); values += 1": "GM104",
    "y = torch.sparse_coo_tensor(torch.eye(2).long(), x[0, 0, :2], (2, 2)); y += y.t(); y = y.to_dense()": "GM104",
    "s = torch.eye(4).to_sparse(); y = torch.spmm(s, square); s *= 2": "GM104",
    "y = square.to_sparse() @ x[0]; x += 1": "GM104",
    "y = nn.GRU(4, 5, batch_first=True)(x)[0].view(-1, 5)": "GM304",
    "y = x[0]; y.detach_(); y = y * w": "GM103",
    "y = x.transpose(1, 2).detach_() * w": "GM103",
    "x.requires_grad = False; y = x * w": "GM405",
    "x.requires_grad_(False); y = x * w": "GM405",
    "y = x.transpose(0, 2).relu().view(32)": "GM304",
    "with torch.autocast('cpu'):\n y = layer(x)\n y += layer(y)": "GM104",
    "with torch.autocast('cpu'):\n y = x * layer(x)\n x += 1": "GM104",
    "with torch.autocast('cpu', enabled=False):\n x += layer(x)\ny = x": "GM104",
    "with torch.autocast('cpu'):\n with torch.autocast('cpu', enabled=False):\n  x += layer(x)\ny = x": "GM104",
    "with torch.autocast('cpu'):\n y = x\ny += layer(y)": "GM104",
}
RUNNING = [
    "y, _ = nn.LSTM(4, 4, bidirectional=True)(x); y += 1",
    "y, _ = nn.LSTM(4, 4, proj_size=2)(x); y += 1",
    "y = F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.1); y += 1",
    "y = F.scaled_dot_product_attention(x[None], x[None], w[None, ..., :2]); x += 1",
    "y = F.pad(x, (1, 1)); x += 1",
    "y = nn.Conv1d(4, 4, 3, padding=1, padding_mode='circular')(x); x += 1",
    "y, at = nn.MaxPool1d(2, return_indices=True)(x); y += 1",
    "y = x.detach_() * w",
    "y = x.transpose(0, 2).reshape(-1).detach_().sum() * w",
    "y = x[0].detach().detach_() * w",
    "y = x.requires_grad_()",
    "y = w.float(); y.requires_grad = True",
    "y = x.detach(); y.requires_grad = True",
    "with torch.no_grad():\n y = x * 2\ny.requires_grad = True",
    "y = F.unfold(x[None], 2); y += 1",
    "y = nn.MultiheadAttention(4, 2, batch_first=True)(x, x, x)[0]; x += 1",
    "y = nn.GRU(4, 5)(x)[0].view(-1, 5)",
    "y = x.transpose(0, 2).softmax(0).view(32)",
    "y = torch.sparse_coo_tensor(torch.eye(2), x[0, 0, :2], (2, 2)).to_dense(); y += 1",
    "y = torch.sparse.mm(torch.eye(4).to_sparse(), square); square += 1",
    "y = (square.to_sparse() / 2).to_dense(); square += 1",
    "with torch.autocast('cpu'):\n x += layer(x)\ny = x",
    "mixed = torch.autocast('cpu')\nwith mixed:\n x += layer(x)\ny = x",
    "def block(h):\n h += layer(h)\n return h\nwith torch.autocast('cpu'):\n y = block(x)",
    "@torch.autocast('cpu')\ndef block(h):\n h += layer(h)\n return h\ny = block(x)",
]


def findings(text):
    return [(found.code, found.severity) for found in api.check(text) if found.severity != "hint"]


@pytest.mark.parametrize("middle", RAISING)
def test_a_fault_is_found_and_mended(middle):
    text = START + middle + END
    with pytest.raises(RuntimeError):
        exec(text, {})
    assert findings(text) == [(RAISING[middle], "error")]
    exec(api.fix(text).text, {})


@pytest.mark.parametrize("middle", RUNNING)
def test_a_correct_program_is_left_alone(middle):
    text = START + middle + END
    exec(text, {})
    assert not findings(text)
    assert api.fix(text).text == text


def test_a_write_that_fails_under_cudnn_alone_says_so():
    text = START + "y, _ = nn.GRU(4, 4)(x)\ny += 1" + END
    exec(text, {})
    [on_cpu], [on_gpu] = api.check(text), api.check(text.replace("(4, 4)(x)", "(4, 4).cuda()(x.cuda())"))
    assert (on_cpu.severity, on_gpu.severity) == ("hint", "warning")
    assert "cuDNN" in on_cpu.message
    assert "y = y + 1" in api.fix(text, unsafe_fixes=True).text


@pytest.mark.parametrize(("steps", "expected"), [("x", [("GM304", "warning")]), ("x.unsqueeze(1).relu()", [])])
def test_a_batch_first_output_can_be_viewed_only_if_it_has_one_step(steps, expected):
    call = f"nn.GRU(4, 5, batch_first=True)({steps})[0].view(-1, 5)"
    assert findings(f"from torch import nn\ndef decode(x):\n    return {call}\n") == expected
