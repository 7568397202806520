"""Edits that can break a program need proof. Each program here runs under torch, before and after a default fix."""

import textwrap

import pytest

from codemods import api
from tests.codemods.rules.running import run, same

HEAD = """\
import os
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
ON, ALSO_ON = "GRADMEND_OFF" not in os.environ, os.environ.get("GRADMEND_OFF") is None
w = torch.randn(3, requires_grad=True)
"""

CORRECT = {
    "one option under two names": """
        h = (w * 2).exp() if ON else w * 2
        if not ALSO_ON:
            h += 1
        h.sum().backward()
        RESULT = {"grad": w.grad}
    """,
    "an option equals one text at most": """
        mode = os.environ.get("GRADMEND_MODE", "soft")
        h = w * 2
        if mode == "soft":
            h = h.exp()
        if mode == "hard":
            h += 1
        h.sum().backward()
        RESULT = {"grad": w.grad}
    """,
    "a chain of modes with no else": """
        mode = os.environ.get("GRADMEND_MODE", "plain")
        for i in range(int(os.environ.get("GRADMEND_STEPS", 9))):
            fit = (w * w).sum()
            if mode == "penalised":
                loss = fit + w.exp().sum()
            elif mode == "plain":
                loss = fit
            loss.backward()
        RESULT = {"grad": w.grad}
    """,
    "NumPy's int is 64 bits wide": """
        import numpy as np

        labels = torch.from_numpy(np.zeros(1).astype("int"))
        RESULT = {"loss": F.cross_entropy(w[None], labels)}
    """,
    "a running sum that the next position reads": """
        layer = nn.Linear(3, 3)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        for batch in torch.randn(5, 7, 3):
            covered, outputs = torch.zeros(3), []
            for x in batch:
                scores = layer(x + covered).sigmoid()
                covered = covered + scores
                outputs.append(scores)
            optimizer.zero_grad()
            torch.stack(outputs).sum().backward()
            optimizer.step()
        RESULT = {"weight": layer.weight}
    """,
    "tests that cover every case between them": """
        for i in range(int(os.environ.get("GRADMEND_STEPS", 9))):
            if i % 2 == 0:
                loss = (w * w).sum()
            elif i % 2 == 1:
                loss = w.exp().sum()
            loss.backward()
        RESULT = {"grad": w.grad}
    """,
    "an inner loop starts its state in its first pass": """
        start, given = int(os.environ.get("GRADMEND_START", 1)), int(os.environ.get("GRADMEND_GIVEN", 3))
        for xs in torch.randn(9, 7, 3):
            for t in range(start, 7):
                if t < given:
                    h = xs[t]
                h = (h * w).tanh()
                if t == start:
                    loss = h.sum()
                else:
                    loss = loss + h.sum()
            loss.backward()
        RESULT = {"grad": w.grad}
    """,
    "a state is detached by the unbound method": """
        cell, state = nn.LSTMCell(3, 3), (torch.zeros(3), torch.zeros(3))
        for x in torch.randn(9, 3):
            state = cell(x, state)
            state[0].sum().backward()
            state = tuple(map(torch.Tensor.detach, state))
        RESULT = {"grad": cell.weight_hh.grad}
    """,
    "a shift that is taken off and put back": """
        scores = w * 2
        top = scores.max().item()
        ((scores - top).exp().sum().log() + top).backward()
        RESULT = {"grad": w.grad}
    """,
    "a root of what is clamped above zero": """
        light = w.clamp(min=1e-8)
        torch.where(light > 0.003, light.sqrt(), light * 13).sum().backward()
        RESULT = {"grad": w.grad}
    """,
    "two optimizers take turns": """
        critic = nn.Linear(3, 1)
        outer, inner = torch.optim.SGD([w], lr=0.1), torch.optim.SGD(critic.parameters(), lr=0.1)
        for i, x in enumerate(torch.randn(9, 3)):
            outer.zero_grad()
            inner.zero_grad()
            critic(w * x).sum().backward()
            if i % 3 == 0:
                outer.step()
            else:
                inner.step()
        RESULT = {"w": w}
    """,
    "clipped gradients are applied by hand": """
        head, optimizer = nn.Linear(3, 1), torch.optim.SGD([w], lr=0.1)
        for x in torch.randn(9, 3):
            optimizer.zero_grad()
            head.zero_grad()
            head(w * x).sum().backward()
            optimizer.step()
            nn.utils.clip_grad_norm_(head.parameters(), 1.0)
            for p in head.parameters():
                p.data.add_(p.grad, alpha=-0.1)
        RESULT = {"w": w}
    """,
    "an index that is assigned from outside the class": """
        class Picker(nn.Module):
            def __init__(self):
                super().__init__()
                self.chosen = torch.zeros(3)

            def forward(self, x: torch.Tensor):
                return x[self.chosen]

        picker = Picker()
        picker.chosen = w > 0
        RESULT = {"picked": picker(w)}
    """,
    "a conversion whose options are not in view": """
        like = {name: getattr(w, name) for name in os.environ.get("GRADMEND_LIKE", "dtype").split()}
        RESULT = {"missed": 1 - (w > 0).to(**like)}
    """,
    "a custom backward writes to a selection from what it saved": """
        class Pick(torch.autograd.Function):
            @staticmethod
            def forward(ctx, *given):
                ctx.save_for_backward(*given)
                return given[0][given[1]].exp()

            @staticmethod
            def backward(ctx, grad):
                x, order = ctx.saved_tensors
                chosen = x[order]
                return chosen.exp_() * grad, None

        Pick.apply(w, torch.arange(3)).sum().backward()
        RESULT = {"grad": w.grad}
    """,
    "a library's function runs the model, which renews what it keeps": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(3, 1)

            def forward(self, x):
                self.activity = self.layer(x).tanh()
                return self.activity

        net, x = Net(), torch.ones(3)
        net(x)
        for _ in range(9):
            slope = torch.autograd.functional.jacobian(lambda y: net(y).sum(), x, create_graph=True)
            (slope.sum() + net.activity.sum()).backward()
        RESULT = {"grad": net.layer.weight.grad}
    """,
    "the old order of embedding_bag's arguments": """
        table = w.view(3, 1) * 2
        RESULT = {"bags": F.embedding_bag(table, torch.tensor([0, 2, 1]), torch.tensor([0, 2]))}
    """,
    "a result that goes to out has no graph": """
        def shrink(x, out):
            size = x.norm().clamp_min_(1e-6)
            return torch.div(x, size, out=out)

        RESULT = {"w": w}
    """,
    "a constructor calls a factory, which gives no graph": """
        class Quantiser(nn.Module):
            def __init__(self, observer):
                super().__init__()
                self.observer = observer()
                self.register_buffer("scale", torch.ones(1))

            def forward(self, x):
                self.scale.copy_(self.observer.scale())
                return x * self.scale

        RESULT = {"w": w}
    """,
    "a step that runs either before or after, by exclusive or": """
        def shifted(h, after):
            if after ^ ON:
                h += 1
            return h

        def squashed(h, after):
            return h.exp() if after ^ ON else h * 2

        shifted(squashed(w * 2, False), True).sum().backward()
        RESULT = {"grad": w.grad}
    """,
    "one period divides another": """
        for i in range(int(os.environ.get("GRADMEND_STEPS", 9))):
            if i % 2 == 0:
                extra = w.exp().sum()
            loss = (w * w).sum()
            if i % 4 == 0:
                loss = loss + extra
            loss.backward()
        RESULT = {"grad": w.grad}
    """,
    "a branch for an old release": """
        hit = w > 0
        RESULT = {"missed": 1 - hit if torch.__version__ < "1.2" else ~hit}
    """,
    "a release that is tested earlier": """
        major = int(torch.__version__.split(".")[0])
        hit = (w > 0) if hasattr(torch, "bool") else (w > 0).byte()
        RESULT = {"missed": 1 - (w > 0) if major < 1 else w.masked_fill(hit, 0)}
    """,
    "layers that only some settings add": """
        layers = []
        for width in (3, 3):
            layers += [nn.Linear(3, width), nn.Tanh(), nn.Linear(3, 3), nn.ReLU(True)] if ON else [nn.Linear(3, 3)]
            if ALSO_ON:
                layers += [nn.Linear(3, 3), nn.LayerNorm(3), nn.ReLU(True)]
            else:
                layers += [nn.Linear(3, 3), nn.ReLU(True)]
        nn.Sequential(*layers)(w).sum().backward()
        RESULT = {"grad": w.grad}
    """,
    "a criterion that another method replaces": """
        class Inverter:
            def __init__(self):
                self.criterion = nn.CrossEntropyLoss()
            def soften(self):
                self.criterion = lambda scores, labels: (scores * labels).sum()
            def cost(self):
                return self.criterion(w[None], torch.randn(3))
        inverter = globals()["Inverter"]()
        inverter.soften()
        RESULT = {"cost": inverter.cost()}
    """,
    "a fallback in a handler": """
        rows = torch.zeros(2)
        try:
            picked = w.index_select(0, rows)
        except RuntimeError:
            picked = w[:2] * 0
        RESULT = {"picked": picked}
    """,
    "a test that asks for the error": """
        import pytest
        loss = w.exp().sum()
        loss.backward()
        with pytest.raises(RuntimeError):
            loss.backward()
        RESULT = {"grad": w.grad}
    """,
}

# A helper with a faulty caller in view, which never runs, and a correct one, which does.
SHARED = {
    "soft targets": """
        def cost(scores, target):
            return F.cross_entropy(scores, target)
        if not ON:
            cost(torch.randn(2, 3), torch.zeros(2))
        RESULT = {"loss": cost(torch.randn(2, 3), torch.rand(2, 3).softmax(1))}
    """,
    "a mask as a subscript": """
        def pick(values, which):
            return values[which]
        if not ON:
            pick(w, torch.zeros(2))
        RESULT = {"picked": pick(w, w > 0)}
    """,
    "a number as a subscript": """
        def pick(values, which):
            return values[which]
        if not ON:
            pick(w, torch.zeros(2))
        RESULT = {"picked": pick(w, 1)}
    """,
    "weights taken from one": """
        def rest(share):
            return w * (1 - share)
        if not ON:
            rest(w > 0)
        RESULT = {"rest": rest(torch.rand(3))}
    """,
    "a computed value scaled in place": """
        def halve(value):
            value *= 0.5
        if not ON:
            halve(nn.Parameter(torch.ones(2)))
        h = w + 1
        halve(h)
        h.sum().backward()
        RESULT = {"grad": w.grad}
    """,
    "a computed value converted": """
        def widen(value):
            return value.double()
        if not ON:
            torch.optim.SGD([widen(torch.ones(2, requires_grad=True))], lr=0.1)
        widen(w.exp()).sum().backward()
        RESULT = {"grad": w.grad}
    """,
    "floats divided": """
        def shrink(places):
            return places / 2
        if not ON:
            w.index_select(0, shrink(torch.arange(4)))
        RESULT = {"half": shrink(w)}
    """,
}

# The faulty line, and one that gives the right index.
INDICES = {
    "a negative quotient": ("torch.tensor([-3, 3]) / 2", "torch.tensor([-1, 1])"),
    "a quotient and an offset": (
        "torch.tensor([49_999]) / 50_000 + torch.tensor([796])",
        "torch.tensor([796])",
    ),
    "a product of short integers": (
        "torch.tensor([200], dtype=torch.int16) * 200 + torch.tensor([1], dtype=torch.int16)",
        "torch.tensor([40_001])",
    ),
    "whole numbers in half precision": ("torch.tensor([51]).half() * 101", "torch.tensor([5151])"),
}


def outcome(text, folder):
    (folder / "main.py").write_text(text)
    return run(folder / "main.py")


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_is_quiet_and_untouched(name, tmp_path):
    text = HEAD + textwrap.dedent(CORRECT[name])
    assert isinstance(outcome(text, tmp_path), dict)
    assert not [finding for finding in api.check(text) if finding.severity != "hint"]
    assert api.fix(text).text == text


@pytest.mark.parametrize("name", SHARED)
def test_a_helper_is_not_edited_for_one_caller_at_the_cost_of_another(name, tmp_path):
    text = HEAD + textwrap.dedent(SHARED[name])
    assert any(finding.severity == "error" for finding in api.check(text))
    assert same(outcome(text, tmp_path), outcome(api.fix(text).text, tmp_path))


@pytest.mark.parametrize("name", INDICES)
def test_an_index_is_mended_before_it_rounds_or_overflows(name, tmp_path):
    faulty, right = (f"{HEAD}RESULT = {{'rows': torch.arange(50_000)[{index}]}}\n" for index in INDICES[name])
    assert isinstance(outcome(faulty, tmp_path), Exception)
    assert same(outcome(api.fix(faulty).text, tmp_path), outcome(right, tmp_path))


def test_two_options_that_are_both_on_still_give_an_error():
    text = HEAD + textwrap.dedent(CORRECT["one option under two names"]).replace("not ALSO_ON", "os.environ.get('X')")
    assert [finding.severity for finding in api.check(text.replace("if ON", "if os.environ.get('Y')"))] == ["error"]


def test_a_search_that_leaves_an_attribute_is_not_taken_for_set_up():
    text = HEAD + textwrap.dedent("""
        class Captioner(nn.Module):
            def __init__(self):
                super().__init__()
                self.head = nn.Linear(3, 4)

            def scores(self, x):
                return self.head(x)

            def search(self, x):
                first, _ = self.scores(x).chunk(2)
                first[0] = 0
                self.best = [first.argmax()]

            def forward(self, x):
                return self.scores(x)[self.best[0]]
    """)
    assert [finding.severity for finding in api.check(text)] == ["hint"]
