"""A default fix reads as if a maintainer had written it."""

import textwrap

import pytest

from codemods import api

HEAD = "import torch\nfrom torch.autograd import Variable\nVariable\n"

DIFFS = {
    "no assignment to itself": (
        """
        class Gate:
            def open(self):
                self.keep = torch.ones(3)
                self.keep = Variable(self.keep, requires_grad=False)
        a, b, c = torch.zeros(2), torch.ones(2), load()
        a, b = Variable(a), Variable(b)
        a, c = Variable(a), Variable(c)
        """,
        """
        class Gate:
            def open(self):
                self.keep = torch.ones(3)
        a, b, c = torch.zeros(2), torch.ones(2), load()
        c = c.detach()
        """,
    ),
    "a batch from an iterator is not detached": (
        """
        images, labels = next(batches)
        net(Variable(images).cuda()).sum().backward()
        """,
        """
        images, labels = next(batches)
        net(images.cuda()).sum().backward()
        """,
    ),
    "no empty block": (
        """
        a, b = torch.zeros(2), torch.ones(2)
        with torch.no_grad():
            a = Variable(a)
            b = Variable(b)
        if settings.wide:
            a = Variable(a.double())
        else:
            a = Variable(a)
        """,
        """
        a, b = torch.zeros(2), torch.ones(2)
        if settings.wide:
            a = a.double()
        """,
    ),
    "one block for an evaluation": (
        """
        def score(net, judge, loader):
            for x, y in loader:
                x = Variable(x, volatile=True)
                y = Variable(y, volatile=True)
                guess, _ = net(x)
                miss = judge(guess, y)
                print(miss.item())
        """,
        """
        def score(net, judge, loader):
            for x, y in loader:
                with torch.no_grad():
                    guess, _ = net(x)
                    miss = judge(guess, y)
                print(miss.item())
        """,
    ),
    "one block for several updates": (
        """
        a, b, c = (torch.ones(3, requires_grad=True) for _ in range(3))
        (a * b * c).sum().backward()
        a -= a.grad
        # the bias
        b -= b.grad
        c -= c.grad
        """,
        """
        a, b, c = (torch.ones(3, requires_grad=True) for _ in range(3))
        (a * b * c).sum().backward()
        with torch.no_grad():
            a -= a.grad
            # the bias
            b -= b.grad
            c -= c.grad
        """,
    ),
    "a batch is not detached, and a memory is": (
        """
        def train(net, loader, memory):
            for x, y in loader:
                x, y = Variable(x).cuda(), Variable(y).cuda()
                (net(x) - y).sum().backward()
            for x, old in memory:
                (net(x) - Variable(old)).sum().backward()
        """,
        """
        def train(net, loader, memory):
            for x, y in loader:
                x, y = x.cuda(), y.cuda()
                (net(x) - y).sum().backward()
            for x, old in memory:
                (net(x) - old.detach()).sum().backward()
        """,
    ),
    "later lines stay aligned": (
        """
        x = Variable(torch.zeros(2,
                                 3)).view(-1,  # flat
                                          3)
        y = max(Variable(torch.ones(3)).sum(), min(1,
                                                   2),
                Variable(torch.ones(3)).sum(), abs(
                    3))
        """,
        """
        x = torch.zeros(2,
                        3).view(-1,  # flat
                                3)
        y = max(torch.ones(3).sum(), min(1,
                                         2),
                torch.ones(3).sum(), abs(
                    3))
        """,
    ),
    "no cast of a cast": (
        """
        def hide(scores: torch.Tensor, tokens: torch.Tensor, padding: torch.Tensor):
            future = torch.ones(4, 4).triu(1).byte()
            scores = scores.masked_fill(future, 0).masked_fill((tokens == 0).byte(), 0)
            return scores.masked_fill(padding.byte(), 0)
        """,
        """
        def hide(scores: torch.Tensor, tokens: torch.Tensor, padding: torch.Tensor):
            future = torch.ones(4, 4).triu(1).bool()
            scores = scores.masked_fill(future, 0).masked_fill(tokens == 0, 0)
            return scores.masked_fill(padding.bool(), 0)
        """,
    ),
    "an unpacking stays one": (
        """
        both = torch.ones(2, 3, requires_grad=True) + 1
        top, bottom = both
        top *= 2
        both.sum().backward()
        """,
        """
        both = torch.ones(2, 3, requires_grad=True) + 1
        top, bottom = both[0], both[1]
        top *= 2
        both.sum().backward()
        """,
    ),
    "a shared layer is left alone": (
        """
        weight = torch.ones(3, 3, requires_grad=True)
        def layer(x):
            return x @ weight
        state = torch.ones(2, 3)
        kept = [state]
        out = layer(state)
        kept[0][0] = 0
        out.sum().backward()
        """,
        """
        weight = torch.ones(3, 3, requires_grad=True)
        def layer(x):
            return x @ weight
        state = torch.ones(2, 3)
        kept = [state]
        out = layer(state.clone())
        kept[0][0] = 0
        out.sum().backward()
        """,
    ),
    "a pasted expansion": ("m = a.expand_as(b)\nm[:, 0] = 1\n", "m = a.expand_as(b).clone()\nm[:, 0] = 1\n"),
}

INFERENCE = """
class Head(torch.nn.Module):
    def forward(self, x):
        self.training |= self.export
        if self.training:
            return x
        y = x.sigmoid()
        y[..., :2] = y[..., :2] * 2
        return y
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("name", DIFFS)
def test_diff(name, newline):
    before, after = ((HEAD + textwrap.dedent(text)).replace("\n", newline) for text in DIFFS[name])
    assert api.fix(before).text == after


def test_a_branch_for_inference_gets_no_clone():
    assert api.check(HEAD + INFERENCE) == []
    assert api.check(HEAD + INFERENCE.replace("if self.training", "if not self.training"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "if ids:\n    assert GPU\n    torch.cuda.synchronize()",
            "if ids:\n    if GPU:\n        torch.cuda.synchronize()",
        ),
        ("add_argument('-d', default='cuda')", "add_argument('-d', default='cuda' if GPU else \"cpu\")"),
        ("def run(on='cuda'): pass", "def run(on='cuda' if GPU else \"cpu\"): pass"),
        ("kind = 'cpu' if slow else 'cuda'", "kind = 'cpu' if (slow or not GPU) else 'cuda'"),
        ("if GPU: seed()  # all\nelse: print('none'); exit()\ntrain()", "if GPU: seed()  # all\ntrain()"),
        ("if options.gpu and not GPU:\n    raise OSError\ntrain()", "train()"),
        ("print(torch.cuda.get_device_name(0))", 'print(torch.cuda.get_device_name(0) if GPU else "cpu")'),
    ],
)
def test_a_switch_gives_way_without_a_gpu(before, after):
    before, after = (f"import torch\n{text}\n".replace("GPU", "torch.cuda.is_available()") for text in (before, after))
    assert api.fix(before, select="GM650").text == before
    assert api.fix(before, select="GM650", unsafe_fixes=True).text == after
