"""Code with no caller in view. The rules read a module alone, and torch then trains it for two steps as the judge."""

import textwrap

import pytest
import torch

from codemods import api

HEAD = "import torch\nfrom torch import nn\nimport torch.nn.functional as F\n"


def net(members, forward, *, parameters="", more=""):
    body = f"def __init__(self{parameters}):\n    super().__init__()\n" + textwrap.indent(members, "    ")
    body += "\ndef forward(self, x):\n" + textwrap.indent(forward, "    ") + "\n" + more
    return HEAD + "class Net(nn.Module):\n" + textwrap.indent(body, "    ") + "\n"


def train(text, *, raw=False):
    """The gradient of the last input, which has a graph unless it is `raw` data."""
    space = {}
    exec(text, space)
    torch.manual_seed(0)
    module = space["Net"]()
    getattr(module, "prepare", lambda: None)()
    for _ in range(2):
        given = torch.rand(4, 4, requires_grad=not raw)
        module(given * 1).sum().backward()
    return given.grad


def loud(text, **modules):
    found = api.check(text, modules={f"{name}.py": HEAD + other for name, other in modules.items()})
    return [(one.code, one.severity) for one in found if one.severity != "hint"]


RESIDUAL = "y = self.act(self.fc(x))\ny += x\nreturn y"
FC = "self.fc = nn.Linear(4, 4)\n"
MENDED = {
    "input saved, then written": (net("pass", "x /= x.pow(2).sum(1, keepdim=True)\nreturn x"), "GM104", "warning"),
    "slice of the input saved": (net("pass", "n = x[:, :1].pow(2) + 1\nx /= n\nreturn x"), "GM104", "warning"),
    "constant saved for the input": (
        net("pass", "w = torch.ones_like(x)\ny = x * w\nw.mul_(0.5)\nreturn y + w"),
        "GM104",
        "warning",
    ),
    "piece of the input": (net("pass", "a, b = x.chunk(2, 1)\nreturn a * b.sigmoid_()"), "GM103", "warning"),
    "default": (net(FC + "self.act = act", RESIDUAL, parameters=", act=nn.Tanh()"), "GM104", "error"),
    "default class": (net(FC + "self.act = act()", RESIDUAL, parameters=", act=nn.ReLU"), "GM104", "error"),
    "default name": (net(FC + "self.act = getattr(torch, act)", RESIDUAL, parameters=", act='tanh'"), "GM104", "error"),
    "dict of classes": (
        net(FC + "self.act = {'a': nn.GELU, 'b': nn.Tanh}[act.lower()]()", RESIDUAL, parameters=", act='B'"),
        "GM104",
        "error",
    ),
    "set-up method": (net(FC, RESIDUAL, more="def prepare(self):\n    self.act = nn.Tanh()"), "GM104", "error"),
    "append": (
        net(
            "self.all = nn.ModuleList()\nfor _ in range(n):\n    self.all.append(nn.Linear(4, 4))",
            "for layer in self.all:\n    x += layer(x)\nreturn x",
            parameters=", n=2",
        ),
        "GM104",
        "error",
    ),
    "children in order": (
        net(FC + "self.act = nn.Tanh()", "for layer in self.children():\n    x = layer(x)\nx += 1\nreturn x"),
        "GM104",
        "error",
    ),
    "function of a parameter": (
        net("self.w = nn.Parameter(torch.ones(4))", "return x * self.w.exp_()"),
        "GM105",
        "error",
    ),
    "unknown layer's bias": (
        net("self.fc = eval('nn.' + 'Linear')(4, 4)\nself.fc.bias.view(2, 2)[0] += 1", "return self.fc(x)"),
        "GM105",
        "warning",
    ),
}
CELL = "self.cell = nn.GRUCell(4, 4)\nself.h = None"
STEP = "self.h = self.cell(x, self.h)\nreturn self.h"
LEFT_TO_THE_AUTHOR = {
    "state": (net(CELL, STEP), "GM203"),
    "average": (
        net("self.register_buffer('m', torch.ones(4))", "self.m = self.m * x.mean(0)\nreturn x - self.m"),
        "GM203",
    ),
    "inner backward": (net(FC, "y = self.fc(x).tanh()\ny.square().mean().backward()\nreturn y"), "GM202"),
}
CORRECT = {
    "detached state": net(CELL, "y = self.cell(x, self.h)\nself.h = y.detach()\nreturn y"),
    "output kept for a look": net(FC, "self.last = self.fc(x)\nreturn self.last * 2"),
    "default that saves its input": net(FC + "self.act = act", RESIDUAL, parameters=", act=nn.GELU()"),
    "unknown layer in a Sequential": net(
        "self.s = nn.Sequential()\nself.s.add_module('a', nn.ReLU())\nself.s.add_module('b', eval('nn.' + 'GELU')())\n"
        "self.s.add_module('c', nn.ReLU(True))",
        "return self.s(x)",
    ),
    "batch that is filled row by row": net(
        "pass", "out = torch.zeros(4, 4)\nfor row in out:\n    row.copy_(torch.ones(4))\nreturn out * x"
    ),
}


@pytest.mark.parametrize("name", MENDED)
def test_a_fault_is_found_and_mended(name):
    text, *expected = MENDED[name]
    with pytest.raises(RuntimeError, match=r"in-?place"):
        train(text)
    assert loud(text) == [tuple(expected)]
    assert train(api.fix(text).text) is not None


OPTIONS = "".join(f"if self.on[{at}]:\n    y = y + {at}\n" for at in range(8))
ANY_LAYER = "self.s = nn.Sequential(eval('nn.' + 'GELU')(), nn.ReLU(True), nn.Dropout(0.5{}))"
SLIPS = {  # members, `forward`, and what fills the gap in one of them wrongly and rightly
    "axis added in place": (FC, "y = self.fc(x).exp()\n{}\nreturn y", "y.unsqueeze_(1)", ""),
    "axes swapped in place": (FC, "return self.fc(x).tanh().{}()", "t_", "t"),
    "more options than are followed": (
        "self.on = eval('[1] * 8')",
        "y = x.exp()\n{}\n" + OPTIONS + "return y",
        "y += 1",
        "",
    ),
    "function chosen by position": (
        "self.all = [lambda t: t + 1, lambda t: t**2]",
        "y = x.sin()\nz = self.all[self.at](y)\ny {} 2\nreturn y + z",
        "*=",
        "= y *",
    ),
    "cast that converts nothing": ("pass", "y = x.float().softmax(1).type_as(x)\ny {} 2\nreturn y", "*=", "= y *"),
    "unknown layer first": (ANY_LAYER, "return self.s(x)", ", inplace=True", ""),
    "result of an unknown call": (
        "self.f = eval('torch.sin')",
        "y = self.f(x)\ny {} y.norm(dim=1, keepdim=True)\nreturn y",
        "/=",
        "= y /",
    ),
    "pieces of a nameless tensor": (
        "pass",
        "rows = x.reshape(4, 2, 2).split(1, 1)\nreturn rows[1].{}(2)",
        "mul_",
        "mul",
    ),
    "view of a piece": (
        FC,
        "q, k = map(lambda t: t.view(4, 1, 2), self.fc(x).chunk(2, 1))\nq {} 0.5\nreturn q * k",
        "*=",
        "= q *",
    ),
    "product of axes": (
        "pass",
        "h, w = x.size(0), 2\nreturn torch.stack((x, x), 1).permute(0, 2, 1).{}(-1, h * w)",
        "view",
        "reshape",
    ),
    "mask of floats": ("pass", "return x.masked_fill(torch.eye(4){}, 0)", "", ".bool()"),
    "complement of an unknown mask": (
        "self.m = eval('torch.eye(4) > 0')",
        "return x.masked_fill({}self.m, 0)",
        "1 - ",
        "~",
    ),
    "complement of a comparison": (
        "self.a = eval('torch.eye(4)')",
        "return x * ({}(self.a == 0)).float()",
        "1 - ",
        "~",
    ),
    "complement of any": ("pass", "return x * ({}x.gt(0.9).any(1)).float()", "1 - ", "~"),
    "labels from an unknown array": (
        "import numpy\nself.a, self.kind = eval('numpy.arange(4)'), numpy.int32",
        "return F.cross_entropy(x, torch.from_numpy(self.a.astype(self.kind)){})",
        "",
        ".long()",
    ),
    "remainder by hand": (
        "self.n = eval('4')",
        "at = x.view(-1).topk(3)[1]\nrow = at {} self.n\nreturn x[row, at - row * self.n]",
        "/",
        "//",
    ),
}


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_undone(name):
    members, forward, *fillings = SLIPS[name]
    text = net(members + "\nself.at = at", forward, parameters=", at=1")
    faulty, right = (text.replace("{}", one) for one in fillings)
    with pytest.raises((RuntimeError, IndexError)):
        train(faulty)
    assert torch.allclose(train(api.fix(faulty).text), train(right))
    assert not loud(right)


@pytest.mark.parametrize(
    "use",
    [
        "y.gather(1, torch.eye(4).long())",
        "y.take(torch.arange(3))",
        "y.masked_select(torch.eye(4) > 0)",
        "F.nll_loss(y, torch.arange(4))",
        "F.pad(y, (1, 1), 'reflect')",
        "F.avg_pool2d(y[None], 2)",
        "F.max_pool2d(y[None], 2)",
    ],
)
def test_an_unseen_write_spoils_no_input_that_is_saved_for_its_size(use):
    plain, written = (net(FC, f"y = self.fc(x)\nz = {use}\n{write}\nreturn z") for write in ("", "y.data.neg_()"))
    assert torch.equal(train(plain), train(written))
    assert not loud(written)


def test_a_subclass_of_sequential_runs_the_layers_that_it_adds():
    forward = "return F.dropout(super().forward(x), inplace=True)"
    text = net("self.add_module('a', nn.Tanh()),", forward).replace("nn.Module", "nn.Sequential")
    with pytest.raises(RuntimeError, match="inplace"):
        train(text)
    assert train(api.fix(text).text) is not None


def test_an_expanded_int32_index_of_unknown_width_is_likely_refused():
    forward = "y = x.repeat(1, 4)\nat = torch.arange(4).int()[:, None].expand_as(y)\nreturn y.scatter_add(0, at, y)"
    text = net("pass", forward)
    with pytest.raises(RuntimeError):
        train(text)
    assert loud(text) == [("GM301", "warning")]
    assert train(api.fix(text).text) is not None


def test_a_distribution_that_is_returned_goes_into_a_loss():
    text = net(FC, "scale = self.fc(x).exp()\nscale += 0.1\nreturn torch.distributions.Normal(x, scale)")
    assert loud(text) == [("GM104", "error")]


def test_a_tensor_that_both_arms_of_a_test_save_is_saved():
    forward = "y = self.fc(x)\nz = y.sin() if self.n < 2 else y.cos()\nif self.m.get('on'):\n    y += 1\nreturn y + z"
    assert loud(net(FC + "self.n, self.m = eval('1'), eval('{}')", forward)) == [("GM104", "error")]


def test_a_test_that_holds_in_one_step_may_hold_in_the_next():
    text = """
        def learn(memory, options):
            layer = nn.Linear(2, 2)
            total = 0
            for x in torch.ones(9, 2):
                total = total + layer(x).exp().sum()
                if memory.count() > options.least:
                    total.backward()
    """
    assert loud(HEAD + textwrap.dedent(text)) == [("GM203", "error")]


@pytest.mark.parametrize("name", LEFT_TO_THE_AUTHOR)
def test_a_likely_fault_with_no_harmless_edit_is_only_reported(name):
    text, code = LEFT_TO_THE_AUTHOR[name]
    with pytest.raises(RuntimeError, match=r"second time"):
        train(text)
    assert loud(text) == [(code, "warning")]
    assert api.fix(text).text == text


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_module_is_quiet(name):
    assert train(CORRECT[name]) is not None
    assert not loud(CORRECT[name])


def test_the_input_of_a_whole_model_may_be_data():
    text = net(FC, "x /= x.std(1, keepdim=True)\nreturn self.fc(x)")
    train(text, raw=True)
    assert not loud(text)


def test_state_that_something_resets_is_meant_to_span_several_calls():
    assert not loud(net(CELL, STEP, more="def restart(self):\n    self.h = None"))
    assert not loud(net(CELL, STEP) + "def restart(model):\n    model.h = None\n")


def test_a_buffer_that_is_updated_with_a_graph_keeps_every_step():
    update = "self.m.mul_(0.9).add_(x.mean(0){})\nreturn x * 2"
    members = "self.register_buffer('m', torch.ones(4))"
    assert loud(net(members, update.format(""))) == [("GM203", "warning")]
    assert not loud(net(members, update.format(".detach()")))


@pytest.mark.parametrize(
    ("caller", "expected"),
    [
        ("", [("GM104", "warning")]),
        ("@torch.no_grad()\ndef show(things):\n    return things.gate(1)\n", []),
        ("def show(things):\n    things.gate(1)\n", []),
    ],
)
def test_a_function_is_taken_to_be_trained_unless_its_callers_say_otherwise(caller, expected):
    text = HEAD + "class Gate:\n    def gate(self, x):\n        y = x.sigmoid()\n        y[0] = 0\n        return y\n"
    assert loud(text + caller) == expected


def test_a_file_that_tries_its_module_out_hides_nothing():
    text = MENDED["default"][0] + "if __name__ == '__main__':\n    print(Net()(torch.ones(4, 4)))\n"
    assert loud(text) == [("GM104", "error")]


@pytest.mark.parametrize(("later", "expected"), [("critic(actor(x))", [("GM204", "warning")]), ("actor(x)", [])])
def test_an_unknown_optimizer_steps_what_its_loss_reached(later, expected):
    text = f"""
        def learn(actor, critic, optimizer, x):
            regret = {later}.mean()
            critic(x).square().mean().backward()
            optimizer.step()
            regret.backward()
    """
    assert loud(HEAD + textwrap.dedent(text)) == expected


def test_the_lists_of_an_object_that_the_entry_makes_are_followed():
    text = """
        class Log:
            def __init__(self):
                self.terms = []
            def add(self, term):
                self.terms.append(term)
        def main():
            log, layer = Log(), nn.Linear(2, 2)
            for x in torch.ones(9, 2):
                log.add(layer(x).sum())
                sum(log.terms).backward()
    """
    assert loud(HEAD + textwrap.dedent(text)) == [("GM203", "error")]


def test_an_empty_method_is_left_to_subclasses():
    text = "class Base:\n    def loss(self):\n        pass\n    def fit(self):\n        loss = self.loss()\n"
    assert loud(HEAD + text + "        loss.backward()\n        return loss.data[0]\n") == [("GM404", "error")]


def test_slices_that_are_shifted_by_an_unknown_amount_overlap():
    text = HEAD + "def slide(history: torch.Tensor, n):\n    history[:, :-n] = history[:, {}:]\n"
    assert loud(text.format("n")) == [("GM106", "warning")]
    assert not loud(text.format("-n"))


ZOO = """
class Plain(nn.Linear):
    pass
{}
class Gated(nn.Module):
    def forward(self, x):
        return x.tanh()
"""
LISTING = """
ALL = {}
def register(name):
    def add(cls):
        ALL[name] = cls
        return cls
    return add
class Registry:
    def __init__(self):
        self.known = {}
    def register(self):
        return lambda cls: self.known.setdefault(cls.__name__, cls)
    def get(self, name):
        return self.known[name]
MODELS = Registry()
"""


@pytest.mark.parametrize(
    ("choice", "decorator"),
    [
        ("getattr(zoo, args.arch)", ""),
        ("zoo.__dict__[args.arch]", ""),
        ("vars(zoo)[args.arch]", ""),
        ("globals()[args.arch]", ""),
        ("eval(args.arch)", ""),
        ("getattr(importlib.import_module('zoo'), args.arch)", ""),
        ("{'Plain': zoo.Plain, 'Gated': zoo.Gated}.get(args.arch)", ""),
        ("listing.ALL[args.arch]", "@register('Gated')"),
        ("listing.MODELS.get(args.arch)", "@MODELS.register()"),
    ],
)
def test_a_default_names_one_possible_class(choice, decorator):
    text = f"""
        import argparse, importlib, listing, zoo
        from zoo import Gated
        parser = argparse.ArgumentParser()
        parser.add_argument("-a", "--arch", default="Gated")
        args = parser.parse_args()
        y = {choice}()(torch.ones(3, requires_grad=True))
        y += 1
        y.sum().backward()
    """
    zoo = "from listing import MODELS, register\n" + ZOO.format(decorator)
    assert loud(HEAD + textwrap.dedent(text), zoo=zoo, listing=LISTING) == [("GM104", "error")]


def test_a_fault_is_shown_in_the_checked_file_that_mends_it():
    text = "from layer import Net\nnet = Net()\nfor x in torch.ones(9, 4, 4):\n    net(x).sum().backward()\n"
    (found,) = api.check(HEAD + text, modules={"layer.py": net(CELL, STEP)})
    assert found.code == "GM203"
    assert found.related[0].span.path.endswith("layer.py")


SOLVER = """
def relax(start, steps):
    rest = start.clone()
    for _ in range(steps):
        size = torch.norm(rest)
        rest -= rest.roll(1) / size
    return rest * size

def update(model, batch, tools):
    model(batch).backward()
    return tools.relax({}, steps=3)
"""


@pytest.mark.parametrize("given", ["model.slope.data", "start=model.slope.detach()", "model.slope"])
def test_an_input_that_every_caller_detaches_has_no_likely_graph(given):
    text = HEAD + SOLVER.format(given)
    assert loud(text) == ([("GM104", "warning")] if given == "model.slope" else [])


def test_a_sum_with_one_detached_term_is_not_detached():
    assert loud(HEAD + SOLVER.format("model.slope + model.bias.data")) == [("GM104", "warning")]


def test_an_empty_tuple_is_a_subscript():
    assert loud(HEAD + "def read(store):\n    depth = torch.as_tensor(store[()]).t()\n    return depth.view(-1)") == []


def test_a_suppression_of_boxes_counts_where_an_attack_backpropagates_through_it():
    text = HEAD + (
        "import torchvision\n"
        "def suppress(prediction):\n"
        "    x = torch.cat(prediction)\n"
        "    x[:, 5:] *= x[:, 4:5]\n"
        "    return x[torchvision.ops.nms(x[:, :4], x[:, 5], 0.5)]\n"
        "def attack(tools, prediction):\n"
        "    tools.suppress(prediction).sum().{}()\n"
    )
    assert [loud(text.format(then)) for then in ("backward", "item")] == [[("GM104", "warning")], []]


@pytest.mark.parametrize("start", ["[w]", "(w,)", "'w'"])
@pytest.mark.parametrize(
    "doubling", ["x = x * 2", "x = x + x", "x += x", "x = [*x, *x]", "x = f'{x}{x}'", "x = [x, x]"]
)
def test_a_value_that_doubles_in_each_line_stays_small(start, doubling):
    lines = ["w = torch.ones(1).expand(3)", f"x = {start}", *[doubling] * 60, "w += 1"]
    assert loud(HEAD + "\n".join(lines) + "\n") == [("GM101", "error")]


@pytest.mark.parametrize(
    ("result", "name"), [("self.act(x)", "this tensor"), ("F.relu(x)", "this tensor"), ("y[:2]", "`y`")]
)
def test_a_message_names_no_object_that_is_not_the_tensor(result, name):
    text = net("self.act = nn.Tanh()", f"y = x.exp()\nreturn {result}.mul_(2), y")
    assert [one.message.partition(",")[0] for one in api.check(text)] == [f"this write changes {name}"]
