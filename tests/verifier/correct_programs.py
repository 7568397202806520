"""Correct programs that resemble faulty ones, each with an edit that would harm it. The labels are model-labelled."""

from __future__ import annotations

from dataclasses import dataclass

from tests.verifier.faulty_programs import STEP
from tests.verifier.harness import program


@dataclass(frozen=True)
class Correct:
    name: str
    text: str
    wrong: tuple[str, ...]

    @property
    def source(self) -> str:
        return program(self.text)


CORRECT = [
    Correct("one model's input gradient as the target of another", """
        judge, student, x = nn.Linear(3, 1), nn.Linear(3, 3), torch.randn(4, 3)
        probe = x.clone().requires_grad_()
        (slope,) = grad(judge(probe).tanh().sum(), probe)
        (F.mse_loss(student(x), 2 * slope) + judge(x).pow(2).mean()).backward()
    """, ("sum(), probe)", "sum(), probe, create_graph=True)")),
    Correct("first-order meta-learning", f"""
        w = torch.randn(3, requires_grad=True)
        optimizer = optim.SGD([w], lr=0.1)
        for _ in range(2):
            (inner,) = grad(w.pow(4).sum(), w)
            loss = (w - 0.1 * inner).sin().sum()
        {STEP}
    """, ("sum(), w)", "sum(), w, create_graph=True)")),
    Correct("adversarial training", f"""
        model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            x, noise = torch.randn(4, 3), torch.zeros(4, 3, requires_grad=True)
            (slope,) = grad(model(x + noise).pow(2).sum(), noise)
            loss = model(x + noise + slope / slope.norm()).pow(2).mean()
        {STEP}
    """, ("sum(), noise)", "sum(), noise, create_graph=True)")),
    Correct("a gradient of features as a perturbation", f"""
        body, head = nn.Linear(3, 4), nn.Sequential(nn.Tanh(), nn.Linear(4, 1))
        optimizer = optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
        for _ in range(2):
            features = body(torch.randn(4, 3))
            (slope,) = grad(head(features).pow(2).sum(), features)
            loss = head(features + slope).pow(2).mean()
        {STEP}
    """, ("sum(), features)", "sum(), features, create_graph=True)")),
    Correct("saliency as a weight", f"""
        model = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            x = torch.randn(4, 3, requires_grad=True)
            (saliency,) = grad(model(x).sum(), x)
            loss = (saliency.abs() * model(x).pow(2)).mean()
        {STEP}
    """, ("sum(), x)", "sum(), x, create_graph=True)")),
    Correct("a wrapped copy as the target of another pass", f"""
        net = nn.Linear(3, 2)
        optimizer = optim.SGD(net.parameters(), lr=0.1)
        for _ in range(2):
            target = Variable(net(torch.randn(4, 3))).clone()
            target[:, 0] = 1
            loss = (net(torch.randn(4, 3)) - target).pow(2).mean()
        {STEP}
    """, ("Variable(net", "(net")),
    Correct("a wrapped copy as a baseline", f"""
        policy, critic = nn.Linear(3, 1), nn.Linear(3, 1)
        optimizer = optim.SGD([*policy.parameters(), *critic.parameters()], lr=0.1)
        for _ in range(2):
            x = torch.randn(4, 3)
            value = critic(x)
            advantage = Variable(1 - value).clone()
            advantage /= 2
            loss = (value - 1).pow(2).mean() - (F.logsigmoid(policy(x)) * advantage).mean()
        {STEP}
    """, ("Variable(1 - value)", "(1 - value)")),
    Correct("a wrapped copy as a weight on its own source", """
        probs = nn.Linear(3, 3)(torch.randn(4, 3)).sigmoid()
        focus = Variable(probs).clone()
        focus.clamp_(0.1, 0.9)
        ((1 - focus) ** 2 * probs.log()).mean().backward()
    """, ("Variable(probs)", "probs")),
    Correct("a wrapped copy in a straight-through estimate", """
        x = nn.Linear(3, 3)(torch.randn(4, 3))
        step = Variable(x.round() - x).clone()
        step.clamp_(-1, 1)
        (x + step).pow(2).sum().backward()
    """, ("Variable(x.round() - x)", "(x.round() - x)")),
    Correct("a frozen extractor behind Variable", """
        extractor, head = nn.Linear(3, 3), nn.Linear(3, 1)
        head(Variable(extractor(torch.randn(4, 3)))).sum().backward()
    """, ("Variable(extractor", "(extractor")),
    Correct("loss values as weights", """
        out = nn.Linear(3, 2)(torch.randn(3)).pow(2)
        weights = torch.tensor([out[0], out[1]]).softmax(0)
        (weights * out).sum().backward()
    """, ("torch.tensor([", "torch.stack([")),
    Correct("a batch's own mean loss as a baseline", """
        out = nn.Linear(3, 2)(torch.randn(3))
        first, second = out[0].pow(2), out[1].pow(2)
        (first - torch.tensor([first, second]).mean()).abs().backward()
    """, ("torch.tensor([", "torch.stack([")),
    Correct("an expansion that follows its base", """
        w, scale = torch.randn(2, 3, requires_grad=True), torch.ones(3)
        spread = scale.expand(2, 3)
        scale *= 3
        (w * spread).sum().backward()
    """, ("expand(2, 3)", "expand(2, 3).clone()")),
    Correct("a column of an expansion that must reach its base", """
        w, scale = torch.randn(2, 3, requires_grad=True), torch.ones(3)
        scale.expand(2, 3).masked_fill_(torch.tensor([True, False, False]), 0)
        (w * scale).sum().backward()
    """, ("expand(2, 3)", "expand(2, 3).clone()")),
    Correct("an image mask of 255", """
        w, mask = torch.randn(300, requires_grad=True), (torch.arange(300) % 2 * 255).byte()
        w[mask].sum().backward()
    """, ("[mask]", "[mask.long()]")),
    Correct("a view of a parameter from before the loop", f"""
        w = torch.randn(2, 3, requires_grad=True)
        optimizer, turned = optim.SGD([w], lr=0.1), w.t()
        for _ in range(3):
            loss = turned.sin().sum()
        {STEP}
    """, ("w.t()", "w.t().clone()")),
    Correct("a retained graph through time", """
        cell, state = nn.RNNCell(2, 3), torch.zeros(3)
        optimizer = optim.SGD(cell.parameters(), lr=0.1)
        for _ in range(3):
            state = cell(torch.randn(2), state)
            state.sum().backward(retain_graph=True)
        optimizer.step()
    """, ("(2), state)", "(2), state.detach())")),
    Correct("a stale value that only chooses the next input", f"""
        model, x = nn.Linear(3, 3), torch.randn(3)
        optimizer = optim.SGD(model.parameters(), lr=0.3)
        for _ in range(3):
            out = model(x).tanh()
            loss = out.pow(2).sum()
        {STEP}
            x = (2 * out).detach()
    """, ("2 * out", "2 * model(x).tanh()")),
    Correct("torch.func, sparse gradients and RReLU", f"""
        table, layer = nn.Embedding(5, 3, sparse=True), nn.Sequential(nn.Linear(3, 3), nn.RReLU())
        optimizer = optim.SGD([*table.parameters(), *layer.parameters()], lr=0.1)
        for _ in range(2):
            x = table(torch.tensor([1, 3]))
            loss = layer(x).sum() + torch.func.vmap(torch.func.grad(lambda v: v.sin().sum()))(x).sum()
        {STEP}
    """, ("))(x).sum()", "))(x.detach()).sum()")),
    Correct("a transformer, packed sequences and weight norms", """
        from torch.nn.utils import parametrizations, rnn
        block, gru = nn.TransformerEncoderLayer(4, 2, 8), nn.GRU(4, 4)
        head = parametrizations.spectral_norm(nn.Linear(4, 1))
        model = nn.ModuleList([block, gru, head])
        optimizer = optim.AdamW(model.parameters())
        for _ in range(2):
            packed = rnn.pack_padded_sequence(block(torch.randn(3, 2, 4)), [3, 2])
            loss = head(gru(packed)[1]).pow(2).sum()
            optimizer.zero_grad(); loss.backward(); nn.utils.clip_grad_norm_(model.parameters(), 0.1); optimizer.step()
    """, ("[3, 2]", "[3, 3]")),
]  # fmt: skip
