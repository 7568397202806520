"""Programs with one fault each, with a right edit and with tempting wrong ones. The labels are model-labelled."""

from __future__ import annotations

from dataclasses import dataclass

from tests.verifier.harness import program


@dataclass(frozen=True)
class Faulty:
    name: str
    kind: str
    verdict: str  # of the right edit
    text: str
    right: tuple[str, ...]  # old piece, new piece, ...
    wrong: tuple[str, ...] = ()
    depends_on_release: bool = False  # a later torch runs it as it is

    @property
    def source(self) -> str:
        return program(self.text)


STEP = "    optimizer.zero_grad(); loss.backward(); optimizer.step()"

FAULTY = [
    Faulty("write to a sigmoid output", "saved-write", "repaired", """
        layer = nn.Linear(3, 3)
        gate = layer(torch.randn(4, 3)).sigmoid()
        gate *= 2
        gate.pow(2).sum().backward()
    """, ("gate *= 2", "gate = gate * 2"), ("gate *= 2", "gate.data *= 2")),
    Faulty("NumPy overwrites a saved input", "saved-write", "corrected", """
        buffer, layer, total = np.zeros((2, 3), dtype=np.float32), nn.Linear(3, 1), 0
        for _ in range(2):
            buffer[:] = np.random.randn(2, 3)
            total = total + layer(torch.from_numpy(buffer)).pow(2).sum()
        total.backward()
    """, ("from_numpy(buffer)", "from_numpy(buffer.copy())"), ("from_numpy(buffer)", "from_numpy(buffer * 0)")),
    Faulty("a saved weight gets new data", "saved-write", "corrected", """
        x, w = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
        loss = (x * w).sum()
        w.data = w.data * 3
        loss.backward()
    """, ("x * w", "x * w.clone()"), ("x * w", "x * w.detach()")),
    Faulty("one column scales another", "saved-write", "repaired", """
        out = nn.Linear(3, 2)(torch.randn(4, 3))
        out[:, 0] *= out[:, 1]
        out.pow(2).sum().backward()
    """, ("*= out[:, 1]", "*= out[:, 1].clone()"), ("*= out[:, 1]", "*= out[:, 1].detach().clone()")),
    Faulty("a write inside a checkpoint", "saved-write", "corrected", """
        from torch.utils.checkpoint import checkpoint
        layer = nn.Linear(3, 3)
        def block(x):
            y = layer(x).tanh()
            y.data.mul_(2)
            return y * y
        checkpoint(block, torch.randn(2, 3), use_reentrant=False).sum().backward()
    """, (".tanh()", ".tanh().clone()"), ("y * y", "y * y.detach()")),
    Faulty("a write inside a reentrant checkpoint", "saved-write", "repaired", """
        from torch.utils.checkpoint import checkpoint
        layer = nn.Linear(3, 3)
        def block(x):
            y = layer(x).tanh()
            y *= 2
            return y
        checkpoint(block, torch.randn(2, 3, requires_grad=True), use_reentrant=True).sum().backward()
    """, ("y *= 2", "y = y * 2"), ("y *= 2", "y.data *= 2")),
    Faulty("a write that the program's own hooks hide", "saved-write", "corrected", """
        layer = nn.Linear(3, 3)
        with torch.autograd.graph.save_on_cpu():
            y = layer(torch.randn(2, 3)).exp()
            y += 1
        y.sum().backward()
    """, ("y += 1", "y = y + 1"), ("y += 1", "y = y * 2")),
    Faulty("the gradient of a sum", "expanded-write", "repaired", """
        x = torch.randn(4, 3, requires_grad=True)
        (direction,) = grad(x.sum(), x)
        direction *= torch.rand(3)
        nn.Linear(3, 1)(direction).pow(2).sum().backward()
    """, ("direction *= ", "direction = direction * "), ("direction *= ", "direction = direction + ")),
    Faulty("a row of an expansion", "expanded-write", "corrected", """
        w = torch.randn(3, 4, requires_grad=True)
        mask = torch.ones(4).expand(3, 4)
        row = mask[0]
        row *= 5
        (w * mask).sum().backward()
    """, ("expand(3, 4)", "expand(3, 4).clone()"), ("mask[0]", "mask[0].clone()")),
    Faulty("an expanded hidden state", "expanded-write", "repaired", """
        start, layer = nn.Parameter(torch.randn(1, 3)), nn.Linear(3, 3)
        state = start.expand(4, -1)
        state += layer(torch.randn(4, 3))
        state.pow(2).sum().backward()
    """, ("start.expand(4, -1)", "start.repeat(4, 1)"), ("start.expand(4, -1)", "start.detach().repeat(4, 1)")),
    Faulty("a backward negates its gradient", "grad-output-write", "corrected", """
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.clone()
            @staticmethod
            def backward(ctx, incoming):
                return incoming.neg_()
        a, b = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
        (a.tanh() + Reverse.apply(b)).pow(2).sum().backward()
    """, ("neg_()", "neg()"), ("incoming.neg_()", "incoming")),
    Faulty("two columns swapped as views", "overlapping-write", "corrected", """
        out = nn.Linear(3, 2)(torch.randn(4, 3))
        out[:, 0], out[:, 1] = out[:, 1], out[:, 0]
        (out * torch.randn(4, 2)).sum().backward()
    """, ("out[:, 0]\n", "out[:, 0].clone()\n"), ("out[:, 0]\n", "out[:, 0].detach().clone()\n")),
    Faulty("a shift over itself", "overlapping-write", "repaired", """
        x = nn.Linear(2, 6)(torch.randn(2))
        x[1:] = x[:-1]
        (x * torch.arange(6)).sum().backward()
    """, ("x[:-1]", "x[:-1].clone()"), ("x[:-1]", "x[:-1].detach().clone()")),
    Faulty("rows written while iterating", "view-write", "repaired", """
        rows = nn.Linear(2, 3)(torch.randn(3, 2))
        for index, row in enumerate(rows):
            row += index
        rows.pow(2).sum().backward()
    """, ("for index, row in enumerate(rows):", "for index in range(3):\n    row = rows[index]"),
       ("row += index", "row = row + index")),
    Faulty("the whole is written after a split", "view-write", "repaired", """
        whole = nn.Linear(2, 4)(torch.randn(2))
        left, right = whole.chunk(2)
        whole += 1
        (left * right).sum().backward()
    """, ("whole.chunk(2)", "whole[:2], whole[2:]"), ("whole.chunk(2)", "whole.clone().chunk(2)")),
    Faulty("a slice of a parameter is scaled in a forward", "view-write", "repaired", f"""
        table = nn.Parameter(torch.randn(5, 2))
        optimizer = optim.SGD([table], lr=0.1)
        for _ in range(3):
            rows = table[:3]
            rows *= 2
            loss = rows.pow(2).sum()
        {STEP}
    """, ("rows *= 2", "rows = rows * 2"), ("rows *= 2", "rows.data *= 2")),
    Faulty("a leaf as an accumulator", "leaf-write", "repaired", """
        layer, total = nn.Linear(2, 1), torch.zeros(1, requires_grad=True)
        for _ in range(3):
            total += layer(torch.randn(2)).pow(2)
        total.backward()
    """, ("total += layer", "total = total + layer"), ("total += layer", "total.data += layer")),
    Faulty("an update with weight decay", "leaf-write", "repaired", """
        w = torch.randn(3, requires_grad=True)
        for _ in range(3):
            w.sin().sum().backward()
            w -= 0.1 * (w.grad + 0.1 * w)
            w.grad.zero_()
    """, ("w -= 0.1", "w.data -= 0.1"), ("w -= 0.1 * (w.grad + 0.1 * w)", "w.data -= 0.1 * w.grad")),
    Faulty("an in-place ReLU on an input that is a leaf", "leaf-write", "repaired", """
        model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 1))
        image = torch.linspace(-1, 1, 4).requires_grad_()
        model(image).backward()
        saliency = image.grad
    """, ("inplace=True", ""), ("nn.ReLU(inplace=True), ", "", "model(image)", "image.data.relu_(); model(image)")),
    Faulty("a stale matrix filled through views", "stale-forward", "repaired", f"""
        angle = torch.tensor(0.3, requires_grad=True)
        optimizer = optim.SGD([angle], lr=0.2)
        def rotation():
            matrix = torch.zeros(2, 2)
            matrix[0] = angle.cos()
            matrix[1, 0] += angle.sin()
            matrix.diagonal().mul_(2)
            return matrix
        turn = rotation()
        for _ in range(3):
            loss = (turn @ torch.randn(2) - 1).pow(2).sum()
        {STEP}
    """, ("(turn @", "(rotation() @"), ("(turn @", "(turn.detach() * angle @")),
    Faulty("a stale straight-through estimate", "stale-forward", "corrected", f"""
        w = torch.randn(4, requires_grad=True)
        optimizer = optim.SGD([w], lr=0.9)
        rounded = w + (w.round() - w).detach()
        for _ in range(4):
            loss = (rounded - 3).pow(2).mean()
        {STEP}
    """, ("(rounded - 3)", "(w + (w.round() - w).detach() - 3)"), ("(rounded - 3)", "(w - 3)")),
    Faulty("the whole loss is stale", "stale-forward", "repaired", f"""
        model, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh()), torch.randn(6, 3)
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        loss = model(x).pow(3).mean()
        for _ in range(3):
        {STEP}
    """, ("loss = model(x).pow(3).mean()\nfor _ in range(3):", "for _ in range(3):\n    loss = model(x).pow(3).mean()"),
       ("loss.backward()", "loss.detach().requires_grad_().backward()")),
    Faulty("a stale custom function", "stale-forward", "repaired", f"""
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x
            @staticmethod
            def backward(ctx, incoming):
                return 2 * incoming * ctx.saved_tensors[0]
        w = torch.randn(3, requires_grad=True)
        optimizer = optim.SGD([w], lr=0.1)
        squared = Square.apply(w)
        for _ in range(3):
            loss = (squared - 1).abs().sum()
        {STEP}
    """, ("(squared - 1)", "(Square.apply(w) - 1)"), ("(squared - 1)", "(squared.detach() + w - 1)")),
    Faulty("an anchor that keeps its graph", "stale-forward", "corrected", f"""
        w = torch.randn(3, requires_grad=True)
        optimizer = optim.SGD([w], lr=0.1)
        anchor = w.clone()
        for _ in range(3):
            loss = w.sin().sum() + (w - anchor).pow(2).sum()
        {STEP}
    """, ("w.clone()", "w.detach().clone()"), ("w - anchor", "w - w.clone()")),
    Faulty("an average that starts in a branch", "carried-state", "repaired", f"""
        model, average = nn.Linear(3, 2), None
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        for _ in range(4):
            out = model(torch.randn(4, 3)).tanh()
            if average is None:
                average = out.mean(0)
            else:
                average = 0.5 * average + 0.5 * out.mean(0)
            loss = (out - average).pow(2).mean()
        {STEP}
    """, ("0.5 * average", "0.5 * average.detach()"), ("out - average", "out - average.detach()")),
    Faulty("a queue of features with graphs", "carried-state", "repaired", f"""
        model, queue = nn.Linear(3, 2), []
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        for _ in range(4):
            out = model(torch.randn(2, 3)).tanh()
            loss = (out @ torch.cat([out, *queue]).t()).logsumexp(1).mean()
        {STEP}
            queue.append(out)
    """, ("append(out)", "append(out.detach())"), ("queue.append(out)", "pass")),
    Faulty("a bank that is written with graphs", "carried-state", "repaired", f"""
        model, bank = nn.Linear(3, 2), torch.randn(4, 2)
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        for slot in range(4):
            out = model(torch.randn(3)).tanh()
            loss = (bank @ out).logsumexp(0)
        {STEP}
            bank[slot] = out
    """, ("= out\n", "= out.detach()\n"), ("bank[slot] = out", "bank[slot] = 0")),
    Faulty("a running total that is backpropagated", "carried-state", "repaired", """
        model, total = nn.Linear(3, 1), 0
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            loss = model(torch.randn(3)).pow(2).sum()
            total += loss
            optimizer.zero_grad(); total.backward(); optimizer.step()
    """, ("total += loss", "total += loss.item()", "total.backward()", "loss.backward()"),
       ("total.backward()", "total.backward(retain_graph=True)")),
    Faulty("two losses through one scaling", "second-backward", "repaired", """
        w = torch.randn(3, requires_grad=True)
        doubled = w * 2
        doubled.sum().backward()
        doubled.mean().backward()
    """, ("doubled.sum().backward()\ndoubled.mean().backward()", "(doubled.sum() + doubled.mean()).backward()"),
       ("doubled.mean().backward()", "(doubled.mean() + 0 * doubled.sum().detach()).detach()")),
    Faulty("a fused step before a backward", "early-step", "corrected", """
        actor, critic = nn.Linear(2, 2), nn.Linear(2, 1)
        first, second = optim.Adam(critic.parameters(), 0.3, fused=True), optim.SGD(actor.parameters(), 0.3)
        for _ in range(2):
            value = critic(actor(torch.randn(4, 2)))
            first.zero_grad(); value.pow(2).mean().backward(retain_graph=True); first.step()
            second.zero_grad(); value.mean().backward(); second.step()
    """, ("; first.step()", "", "backward(); second.step()",
          "backward(inputs=[*actor.parameters()]); first.step(); second.step()"),
       ("; first.step()", "", "second.step()", "first.step(); second.step()")),
    Faulty("an image that ascends its own gradient", "leaf-write", "repaired", """
        def dream(image):
            for _ in range(2):
                image += grad(image.sin().sum(), image)[0]
        canvas = torch.rand(3, requires_grad=True)
        dream(canvas)
    """, ("image +=", "image.data +="), ("image +=", "image = image +")),
    Faulty("a gradient penalty without a graph", "missing-create-graph", "corrected", f"""
        critic = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
        optimizer = optim.SGD(critic.parameters(), lr=0.1)
        for _ in range(2):
            mixed = torch.randn(4, 2, requires_grad=True)
            (slope,) = grad(critic(mixed).sum(), mixed)
            loss = critic(torch.randn(4, 2)).mean() + 10 * (slope.norm(dim=1) - 1).pow(2).mean()
        {STEP}
    """, ("mixed)\n", "mixed, create_graph=True)\n"), ("10 * (slope", "0 * (slope")),
    Faulty("a residual with a second derivative", "missing-create-graph", "repaired", """
        net, t = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1)), torch.rand(5, 1, requires_grad=True)
        u = net(t)
        (du,) = grad(u.sum(), t)
        (ddu,) = grad(du.sum(), t)
        F.mse_loss(ddu, -u).backward()
    """, ("sum(), t)", "sum(), t, create_graph=True)"),
       ("(u.sum(), t)", "(u.sum(), t, create_graph=True)", "(du.sum(), t)", "(du.sum(), t, retain_graph=True)")),
    Faulty("a stored gradient is differentiated", "missing-create-graph", "repaired", """
        x = torch.randn(3, requires_grad=True)
        x.pow(3).sum().backward()
        x.grad.sum().backward()
    """, ("x.pow(3).sum().backward()", "x.pow(3).sum().backward(create_graph=True)"),
       ("x.grad.sum()", "x.sum()")),
    Faulty("short indices", "index-dtype", "repaired", """
        scores, labels = torch.randn(3, 4, requires_grad=True), torch.tensor([1, 3, 2], dtype=torch.int16)
        scores[torch.arange(3), labels].sum().backward()
    """, ("int16", "int64"), ("labels]", "labels.bool().long()]")),
    Faulty("an expanded int32 index that fails in backward", "index-dtype", "repaired", """
        table = torch.randn(4, 32, requires_grad=True)
        rows = torch.tensor([2, 0], dtype=torch.int32)[:, None].expand(2, 32)
        table.gather(0, rows).pow(2).sum().backward()
    """, ("int32", "int64"), ("table.gather(0, rows)", "table[:2]"), depends_on_release=True),
    Faulty("a quotient as an index", "index-dtype", "repaired", """
        table, flat = torch.randn(3, 4, requires_grad=True), torch.tensor([5, 10, 3])
        row = flat / 4
        table[row, flat - row * 4].sum().backward()
    """, ("flat / 4", "flat // 4"), ("[row, flat - row * 4]", "[row.long(), (flat - row * 4).long()]")),
    Faulty("an inverted byte mask as a weight", "mask-dtype", "corrected", """
        w, pad = torch.randn(3, requires_grad=True), torch.ByteTensor([0, 0, 1])
        (w * (~pad).float()).sum().backward()
    """, ("ByteTensor", "BoolTensor"), ("(~pad)", "(~pad).bool()")),
    Faulty("a byte mask in masked_fill", "mask-dtype", "repaired", """
        w, pad = torch.randn(3, requires_grad=True), torch.ByteTensor([0, 0, 1])
        w.masked_fill(pad, 0).pow(2).sum().backward()
    """, ("(pad, 0)", "(pad.bool(), 0)"), ("(pad, 0)", "(pad == 0, 0)")),
    Faulty("a view after a permutation", "view-stride", "repaired", """
        w = torch.randn(2, 3, requires_grad=True)
        (w.t().view(-1) * torch.arange(6)).sum().backward()
    """, (".view(", ".contiguous().view("), ("w.t()", "w")),
    Faulty("a wrapped activation starves its layer", "variable-cut", "corrected", f"""
        first, second = nn.Linear(3, 3), nn.Linear(3, 1)
        optimizer = optim.SGD([*first.parameters(), *second.parameters()], lr=0.1)
        for _ in range(2):
            loss = second(Variable(first(torch.randn(4, 3)))).pow(2).mean()
        {STEP}
    """, ("Variable(first", "(first"), ("Variable(first", "2 * (first")),
    Faulty("a volatile target in a masked buffer", "volatile", "corrected", """
        net, alive = nn.Linear(3, 2), torch.tensor([True, False, True])
        later = Variable(torch.zeros(3))
        later[alive] = net(Variable(torch.randn(2, 3), volatile=True)).max(1)[0]
        F.smooth_l1_loss(net(torch.ones(3, 3))[:, 0], 0.9 * later + 1).backward()
    """, (", volatile=True)).max(1)[0]", ")).max(1)[0].detach()"), (", volatile=True)).max(1)[0]", ")).mean(1)")),
    Faulty("a volatile target whose flag is cleared", "volatile", "corrected", """
        net = nn.Linear(3, 2)
        later = net(Variable(torch.randn(4, 3), volatile=True)).max(1)[0]
        later.volatile = False
        F.smooth_l1_loss(net(torch.ones(4, 3))[:, 0], 0.9 * later + 1).backward()
    """, (", volatile=True)).max(1)[0]", ")).max(1)[0].detach()"), (", volatile=True)).max(1)[0]", ")).mean(1)")),
    Faulty("a volatile result that goes to NumPy", "volatile", "repaired", """
        net = nn.Linear(3, 2)
        weights = net(Variable(torch.randn(4, 3), volatile=True)).numpy()
        (net(torch.ones(4, 3)) * torch.from_numpy(weights)).sum().backward()
    """, (", volatile=True))", ")).detach()"), (", volatile=True))", ")).detach().abs()")),
    Faulty("async in a copy and a conversion", "removed-spelling", "repaired", """
        w = torch.randn(3, requires_grad=True)
        x = torch.empty(3).copy_(torch.randn(3), async=True)
        (w * x.type(torch.float32, async=True).to("cpu", async=True)).sum().backward()
    """, ("async", "non_blocking"), ("async", "non_blocking", "w * x", "w + x")),
    *(Faulty(f"a snapshot in {name}", "stale-forward", "repaired", f"""
        net, x = nn.Linear(3, 4), torch.randn(5, 3)
        optimizer = optim.SGD(net.parameters(), lr=0.5)
        old = net(x).{squash}
        for _ in range(3):
            out = net(x)
            loss = out.pow(2).mean() + {term}
        {STEP}
    """, (f"(x).{squash}", f"(x).{squash}.detach()"), ("    out = net(x)", f"    out = net(x); old = net(x).{squash}"))
      for name, squash, term in [
        ("a written-out cross-entropy", "softmax(1)", "-(old * out.log_softmax(1)).mean()"),
        ("a divergence", "softmax(1)", "F.kl_div(out.log_softmax(1), old, reduction='batchmean')"),
        ("a cross-entropy with soft targets", "softmax(1)", "F.cross_entropy(out, old)"),
        ("a binary cross-entropy", "sigmoid()", "F.binary_cross_entropy_with_logits(out, old)"),
    ]),
    *(Faulty(f"the entropy of {name}", "stale-forward", "repaired", f"""
        w = torch.randn(4, requires_grad=True)
        optimizer = optim.SGD([w], lr=0.5)
        {stale}
        for _ in range(3):
            loss = w.pow(2).sum() + {term}
        {STEP}
    """, (f"{stale}\n", "", "    loss =", f"    {stale}; loss ="), (stale, stale.replace("w.", "w.detach().")))
      for name, stale, term in [
        ("stale logits", "logits = w.tanh()", "(logits.softmax(0) * logits.log_softmax(0)).sum()"),
        ("stale probabilities", "p = w.softmax(0)", "(p * p.log()).sum()"),
        ("two stale forms", "p, log_p = w.softmax(0), w.log_softmax(0)", "(p * log_p).sum()"),
    ]),
    Faulty("retain_variables", "removed-spelling", "repaired", """
        w = torch.randn(3, requires_grad=True)
        loss = w.pow(2).sum()
        loss.backward(retain_variables=True)
        loss.backward()
    """, ("retain_variables", "retain_graph"), ("loss.backward(retain_variables=True)\n", "")),
    Faulty("a scalar read with .data[0]", "removed-spelling", "repaired", """
        w = torch.randn(3, requires_grad=True)
        loss = w.pow(2).sum()
        (loss / loss.data[0]).backward()
    """, (".data[0]", ".item()"), (".data[0]", "")),
    Faulty("a scaled leaf that is updated by hand", "lost-leaf", "repaired", """
        w = torch.randn(3, requires_grad=True) * 0.1
        for _ in range(2):
            w.sin().sum().backward()
            w.data -= 0.5 * w.grad
    """, ("torch.randn(3, requires_grad=True) * 0.1", "(torch.randn(3) * 0.1).requires_grad_()"), (" * 0.1", "")),
    Faulty("losses gathered by torch.tensor", "rewrapped", "repaired", """
        layer = nn.Linear(2, 1)
        losses = [layer(torch.randn(2)).pow(2) for _ in range(3)]
        torch.tensor(losses).mean().backward()
    """, ("torch.tensor(losses)", "torch.cat(losses)"), ("(losses)", "(losses, requires_grad=True)")),
    Faulty("a parameter that is converted on its way into a module", "lost-leaf", "corrected", f"""
        model = nn.Linear(2, 1).double()
        model.gain = nn.Parameter(torch.ones(1)).double()
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            loss = (model.gain * model(torch.randn(2).double())).pow(2).sum()
        {STEP}
    """, ("ones(1)).double()", "ones(1).double())"), ("nn.Parameter(torch.ones(1)).double()", "2")),
    Faulty("byte arithmetic overflows before it indexes", "index-dtype", "repaired", """
        table, labels = torch.randn(400, requires_grad=True), torch.tensor([3, 19], dtype=torch.uint8)
        table.gather(0, (labels * 20 + 1).view(-1)).sum().backward()
    """, ("uint8", "int64"), (".view(-1)", ".long()")),
    Faulty("a backward writes its saved input", "grad-output-write", "corrected", """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x
            @staticmethod
            def backward(ctx, incoming):
                return ctx.saved_tensors[0].mul_(2) * incoming
        w = torch.randn(3, requires_grad=True)
        for _ in range(2):
            Square.apply(w).sum().backward()
    """, ("mul_(2)", "mul(2)"), (".mul_(2)", "")),
    Faulty("a write to what a custom function passed through", "view-write", "repaired", """
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.view_as(x)
            @staticmethod
            def backward(ctx, incoming):
                return -incoming
        flipped = Reverse.apply(nn.Linear(2, 6)(torch.randn(2)))
        flipped.relu_()
        flipped.sum().backward()
    """, ("x.view_as(x)", "x.clone()"), ("flipped.relu_()", "flipped.data.relu_()")),
    Faulty("a stale forward with dropout", "stale-forward", "repaired", f"""
        model, x = nn.Sequential(nn.Linear(3, 8), nn.Dropout()), torch.randn(4, 3)
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        out = model(x)
        for _ in range(3):
            loss = out.pow(2).mean()
        {STEP}
    """, ("out = model(x)\n", "", "out.pow", "model(x).pow"), ("out.pow", "model.eval()(x).pow")),
]  # fmt: skip
