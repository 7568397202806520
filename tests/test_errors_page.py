"""The page that leads from an error to its rule quotes torch, and names rules that exist."""

import re
import warnings
from pathlib import Path

import pytest
import torch

from codemods import api
from codemods.rules import all_rules

PAGE = (Path(__file__).parents[1] / "docs" / "errors.md").read_text()
PRELUDE = "import torch\nfrom torch import nn\nw = torch.ones(4, requires_grad=True)\n"
PROGRAMS = {
    "GM101": "e = torch.ones(1).expand(3)\ne += 1",
    "GM103": "a, b = (w * 2).chunk(2)\na += 1\na.sum().backward()",
    "GM104": "y = w.exp()\ny += 1\ny.sum().backward()",
    "GM105": "w.sum().backward()\nw -= w.grad",
    "GM202": "y = w.exp()\ny.sum().backward()\ny.mean().backward()",
    "GM207": "v = torch.ones(1, requires_grad=True)\ntorch.autograd.grad(w.sum(), [w, v])",
    "GM301": "w.gather(0, torch.zeros(1))",
    "GM303": "w.masked_fill(torch.ones(4, dtype=torch.uint8), 0)",
    "GM304": "torch.ones(2, 3).t().view(-1)",
    "GM404": "w.sum().data[0]",
    "GM405": "torch.optim.SGD([torch.ones(4, requires_grad=True) * 2], lr=0.1)",
    "GM701": "w.detach().sum().backward()",
    "GM709": "from torch.utils.checkpoint import checkpoint\n"
    "(w * checkpoint(nn.Linear(4, 4), torch.ones(4), use_reentrant=True)).sum().backward()",
    "GM710": "with torch.inference_mode():\n    s = torch.ones(4)\n(w * s).sum().backward()",
}


def test_every_rule_on_the_page_exists():
    assert set(re.findall(r"GM\d{3}", PAGE)) <= all_rules().keys()


@pytest.mark.parametrize("code", PROGRAMS)
def test_what_torch_says_leads_to_the_rule_that_finds_it(code):
    text = PRELUDE + PROGRAMS[code]
    assert code in {finding.code for finding in api.check(text)}
    with warnings.catch_warnings(), pytest.raises((RuntimeError, IndexError, ValueError, UserWarning)) as raised:
        warnings.simplefilter("error", UserWarning)
        exec(text, {})
    if not torch.__version__.startswith("2.13."):
        pytest.skip("the page quotes torch 2.13")
    rows = re.findall(r"^\| `(.+?)` \|((?:.*\n)(?:\| \|.*\n)*)", PAGE, re.MULTILINE)
    assert any(quoted in str(raised.value) and code in causes for quoted, causes in rows)
