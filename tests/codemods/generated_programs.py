"""Small random tensor programs, each with a twin that says what it means.

In a sketch, `<<a|b>>` stands for `a` in the program and `b` in the twin. The twin's written expansions own their
memory, its sources are copied before a write, its indices are int64, its forward passes are fresh and its state is cut
between steps. It also runs with saved tensors as snapshots. None of this asks gradmend.
"""

import random
import re
import textwrap
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch

HEAD = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable
"""
HELPERS = """\
def scale(t):
    t *= 0.5
def shifted(t):
    t += 1
    return t
def first_row(t):
    return t[0]
def squash(t):
    return t.tanh()
"""
SQUARE, HALF, ROW = (4, 4), (2, 4), (4,)
UNARY = (
    "{}.tanh()", "torch.sigmoid({})", "F.relu({})", "{}.sin()", "{}.softmax(-1)", "{} * 2", "{} + 1", "-{}",
    "{}.clone()", "{} ** 2", "layer({})", "squash({})", "F.normalize({}, dim=-1)", "{}.detach().clone()",
    "<<Variable({0})|{0}>>.clone()", "torch.zeros_like({})",
)  # fmt: skip
SAME_MEMORY = (
    "{}", "{}[:]", "{0}.view_as({0})", "{}.contiguous()", "{}.float()", "{}.detach()", "{}.data", "{}.to('cpu')",
    "<<Variable({0})|{0}>>", "Variable({}.data)", "F.dropout({}, 0.0)", "[{}][0]", "{0}.reshape({0}.shape)",
)  # fmt: skip
PARTS = {
    SQUARE: {"{}.t()": SQUARE, "{}[:2]": HALF, "{}[1:3]": HALF, "{}[1]": ROW, "{}[:, 0]": ROW, "{}.diagonal()": ROW},
    HALF: {"{}[0]": ROW, "first_row({})": ROW, "{}.view(2, 4)": HALF},
    ROW: {"{}.view(-1)": ROW, "{}.unsqueeze(0)[0]": ROW},
}
EXPANSIONS = ("{}.expand(4, 4)", "{}.unsqueeze(1).expand(-1, 4)", "{}.expand_as(x)", "torch.broadcast_to({}, (4, 4))")
WRITES = (
    "{t} += {s}", "{t} -= {s}", "{t} *= {s}", "{t} /= {s} ** 2 + 1", "{t}.add_({s})", "{t}.mul_({s})", "{t}[:] = {s}",
    "{t}.copy_({s})", "{t} += 1", "{t} *= 0.5", "{t}[0] = 0", "{t}[1] += 1", "{t}[..., :2] *= 2", "{t}.clamp_(min=0.1)",
    "{t}.relu_()", "{t}.sigmoid_()", "F.relu({t}, inplace=True)", "{t} = nn.ReLU(inplace=True)({t})", "{t}.zero_()",
    "{t}[{t} > 0.3] = 0.3", "{t}.masked_fill_({s} > 0, 0.5)", "{t} /= {t}.norm() + 1", "{t} -= {t}.mean()",
    "{t}[1:] = <<{t}[:-1]|{t}[:-1].clone()>>", "{t}[0] = {t}[1] * {t}[0]", "scale({t})", "{t} = shifted({t})",
    "{t} = {t}.mul_(2)", "with torch.no_grad():\n    {t} *= 0.5", "for part in [{t}]:\n    part += 1",
    "for i in range(1, len({t})):\n    {t}[i] = {t}[i - 1].sin()",
    "for row in <<{t}|map({t}.__getitem__, range(len({t})))>>:\n    row *= 2",
)  # fmt: skip
INDEXED = (
    "{}.gather(0, INDEX.view(1, 4).expand(4, 4))", "{}[INDEX]", "{}.index_select(1, INDEX)",
    "torch.zeros(4, 4).scatter_add(1, INDEX.view(4, 1), {})", "{} * F.one_hot(INDEX, 4)",
    "{0} * F.cross_entropy({0}, INDEX)", "{}.clone().index_fill_(0, INDEX[:2], 0.5)",
)  # fmt: skip
MASKED = ("{}.masked_fill(MASK, 0.0)", "torch.where(MASK, {}, x)", "{} * MASK", "{0} + {0}[MASK].sum()")


@dataclass(frozen=True)
class Name:
    text: str
    shape: tuple
    expansions: tuple = ()  # the marks of the expansions that it may be a view of


class Writer:
    """Writes straight-line code and branches, from the tensors that exist so far."""

    def __init__(self, rng, names):
        self.rng, self.names, self.written = rng, names, set()

    def pick(self, shape=None):
        fitting = [name for name in self.names if shape in (None, name.shape)]
        return self.rng.choice(fitting[-3:] if self.rng.random() < 0.7 else fitting)

    def bind(self, shape, expansions=()):
        self.names.append(Name(f"t{len(self.names)}", shape, expansions))
        return self.names[-1].text

    def compute(self):
        a = self.pick()
        value = self.rng.choice(UNARY).format(a.text)
        if self.rng.random() < 0.4:
            value = f"{a.text} {self.rng.choice('+-**')} {self.pick(a.shape).text}"
        return f"{self.bind(a.shape)} = {value}"

    def view(self):
        a = self.pick()
        forms = self.rng.choice([dict.fromkeys(SAME_MEMORY, a.shape), PARTS[a.shape]])
        form = self.rng.choice(list(forms))
        return f"{self.bind(forms[form], a.expansions)} = {form.format(a.text)}"

    def expand(self):
        a, mark = self.pick(ROW), f"@{len(self.names)}@"
        return f"{self.bind(SQUARE, (*a.expansions, mark))} = {self.rng.choice(EXPANSIONS).format(a.text)}{mark}"

    def chunk(self):
        a = self.pick(SQUARE)
        pieces = f"<<{a.text}.{self.rng.choice(['chunk', 'split'])}(2)|{a.text}[:2], {a.text}[2:]>>"
        return f"{self.bind(HALF, a.expansions)}, {self.bind(HALF, a.expansions)} = {pieces}"

    def index(self):
        a, name = self.pick(SQUARE), f"i{len(self.names)}"
        if self.rng.random() < 0.6:
            dtype = self.rng.choice(["long", "long", "int", "short", "float", "uint8"])
            made = f"torch.tensor([2, 0, 3, 1], dtype=torch.<<{dtype}|long>>)"
            used = self.rng.choice(INDEXED).replace("INDEX", name)
        else:
            made = f"(x > 0)<<{self.rng.choice(['', '.byte()', '.to(torch.uint8)'])}|>>"
            used = self.rng.choice(MASKED).replace("MASK", name)
        return f"{name} = {made}\n{self.bind(SQUARE)} = {used.format(a.text)}"

    def write(self):
        target = self.pick()
        source = self.pick(target.shape).text
        self.written.update(target.expansions)
        return self.rng.choice(WRITES).format(t=target.text, s=f"<<{source}|{source}.clone()>>")

    def rebind(self):
        old = self.pick()
        new = self.pick(old.shape)
        self.names[self.names.index(old)] = replace(old, expansions=old.expansions + new.expansions)
        return f"{old.text} = {new.text}{self.rng.choice(['', '.clone()', '.tanh()'])}"

    def branch(self):
        arms = [indent(self.rng.choice([self.write, self.rebind])()) for _ in range(self.rng.randint(1, 2))]
        return f"if x.sum() {self.rng.choice('<>')} 0:\n" + "\nelse:\n".join(arms)

    def look(self):
        return f"print({self.pick().text})"

    def block(self, length):
        kinds = {self.compute: 6, self.view: 4, self.write: 5, self.expand: 1, self.chunk: 1, self.index: 1}
        kinds |= {self.branch: 1, self.rebind: 0.5, self.look: 0.5}
        text = "\n".join(kind() for kind in self.rng.choices(list(kinds), list(kinds.values()), k=length))
        return re.sub(r"@\d+@", lambda mark: "<<|.clone()>>" * (mark[0] in self.written), text)

    def loss(self):
        picked = [self.pick().text for _ in range(self.rng.randint(1, 3))]
        terms = dict.fromkeys(picked if self.rng.random() < 0.4 else ["h", *picked])
        return " + ".join(self.rng.choice(["{}.mean()", "({} ** 2).mean()"]).format(term) for term in terms)


def indent(text):
    return textwrap.indent(text, "    ")


def single_pass(rng):
    writer = Writer(rng, [Name("x", SQUARE), Name("h", SQUARE), Name("v", ROW)])
    start = f"h = {rng.choice(['x @ w', 'layer(x * w)', '(x + w).tanh()'])}\nv = {rng.choice(['h.sum(0)', 'x[0] * 2'])}"
    body, loss = f"{start}\n{writer.block(rng.randint(2, 8))}", writer.loss()
    ending = "\n".join(writer.look() for _ in range(rng.randint(0, 2)))
    match rng.choice(["script", "function", "module", "twice"]):
        case "function":
            text = f"def compute(x):\n{indent(body)}\n{indent(ending)}\n    return {loss}\nloss = compute(x)"
        case "module":
            forward = indent(indent(f"{body}\n{ending}\nreturn {loss}"))
            text = f"class Net(nn.Module):\n    def forward(self, x):\n{forward}\nloss = Net()(x)"
        case "twice":
            retain = rng.choice(["<<|retain_graph=True>>", "retain_graph=True"])
            text = f"{body}\n({loss}).backward({retain})\nloss = {writer.loss()}\n{ending}"
        case _:
            text = f"{body}\nloss = {loss}\n{ending}"
    data = rng.choice(["", "print(x)"])
    return f"{text}\nloss.backward()\nprint(loss)\nprint(w.grad)\nprint(layer.weight.grad)\n{data}"


def training(rng):
    early = rng.choice(["w * 2", "w.tanh()", "w.t()", "w + 1", "layer(x)", "torch.cat([w[:2], w[2:]])", "w[:]"])
    fixed = rng.choice(["x.tanh()", "(w * 2).detach()", "w.detach().clone()", "torch.randn(4, 4)", "w.data"])
    before, inside = rng.choice(
        [(f"early = {early}", f"<<|early = {early}>>"), (f"early = {fixed}", ""), ("", f"early = {early}")]
    )
    carried = rng.choice(
        [
            "",
            "state = <<h|h.detach()>>",
            "state = h.detach()",
            "state = Variable(h.data)",
            "state = h.data.clone()",
            "state = 0.9 * state + 0.1 * <<h|h.detach()>>",
            "with torch.no_grad():\n    state = 0.5 * state + h",
            "state = Variable(h)",
            "state.copy_(h.detach())",
        ]
    )
    total = rng.choice(["", "total += loss.item()", "total += <<loss|loss.detach()>>", "total = total + loss.detach()"])
    update = rng.choice(
        ["optimizer.step()"] * 3
        + ["with torch.no_grad():\n    w -= 0.1 * w.grad", "w.data -= 0.1 * w.grad", "print(w.grad)"]
        + ["if step % 2:\n    optimizer.step()"]
    )
    writer = Writer(rng, [Name("h", SQUARE), Name("v", ROW)])
    step = [
        inside,
        f"h = {rng.choice(['(x @ w + state + early).tanh()', 'layer(early * w) + state', 'early + state + w'])}",
        "v = h.mean(0)",
        writer.block(rng.randint(0, 3)),
        f"loss = h.mean() + {writer.loss()}",
        rng.choice(["optimizer.zero_grad()"] * 3 + [""]),
        f"loss.backward({rng.choice(['', '', '', 'retain_graph=True'])})",
        *rng.sample([update, carried, total, "print(loss)"], 4),
    ]
    text = [
        "optimizer = torch.optim.SGD([w, *layer.parameters()], lr=0.05)\nstate = torch.zeros(4, 4)\ntotal = 0",
        before,
        "for step in range(3):",
        indent("\n".join(step)),
        "print(w)\nprint(layer.weight)\nprint(total)",
        rng.choice(["", "print(state)", "print(early)"]),
    ]
    return "\n".join(text)


def sketch(seed):
    rng = random.Random(seed)
    weight = rng.choice(["torch.randn(4, 4, requires_grad=True)", "Variable(torch.randn(4, 4), requires_grad=True)"])
    data = rng.choice(["torch.randn(4, 4)", "torch.randn(4, 4)", "Variable(torch.randn(4, 4))"])
    body = (training if rng.random() < 0.3 else single_pass)(rng)
    return f"{HEAD}{HELPERS}w = {weight}\nx = {data}\nlayer = nn.Linear(4, 4)\n{body}"


def versions(sketched):
    """The program and its twin."""
    texts = (re.sub(r"<<(.*?)\|(.*?)>>", side, sketched) for side in (r"\1", r"\2"))
    return ["".join(f"{line}\n" for line in text.splitlines() if line.strip()) for text in texts]


def run(text, *, snapshots=False):
    """What the program prints, or None if it raises."""
    printed = []

    def record(value):
        printed.append(None if value is None else torch.as_tensor(value).detach().clone())

    hooks = torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved)
    torch.default_generator.manual_seed(0)
    with warnings.catch_warnings(action="ignore"), hooks if snapshots else nullcontext():
        try:
            exec(text, {"__name__": "__main__", "print": record})
        except (RuntimeError, IndexError, TypeError, ValueError, NameError, AttributeError):
            return None
    return printed


def agree(first, second):
    def same(a, b):
        if a is None or b is None:
            return a is b
        return (a.shape, a.dtype) == (b.shape, b.dtype) and torch.allclose(a, b, 1e-4, 1e-6, equal_nan=True)

    return first is not None and second is not None and len(first) == len(second) and all(map(same, first, second))
