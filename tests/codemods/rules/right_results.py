"""What each rule fixture whose fix changes its numbers is meant to compute, worked out another way than by its fix.

Each function draws the same random numbers as its fixture, in the same order, and gives the values of its RESULT.
"""

import torch
from torch import nn
from torch.autograd import grad


def descend(parameters, losses, rate=0.1):
    """Plain gradient descent. `losses` is lazy, so each is computed from the weights of its own step."""
    parameters = list(parameters)
    for loss in losses:
        for parameter, slope in zip(parameters, grad(loss, parameters), strict=True):
            parameter.data = parameter.data - rate * slope


def leaf_view_init():
    return [torch.ones(2)]


def leaf_view_prune():
    return [(nn.Linear(3, 3).weight.abs() < 0.3).sum()]


def pieces():
    layer = nn.Linear(3, 7)
    out, rows, stacked, sized = (layer(torch.randn(2, 3)) for _ in range(4))
    total = out + torch.tensor([0, 0, 0, 1, 1, 1, 0]) + rows * 2 + stacked - torch.tensor([[3], [0]])
    return grad((total + sized * torch.tensor([1, 1, 4, 4, 4, 4, 4])).pow(2).sum(), layer.weight)


def keeps_dtype_and_aliases():
    layer = nn.Linear(3, 3)
    first, _, second = (torch.randn(2, 3) for _ in range(3))
    return grad(layer(first).bfloat16().tanh().sum() + 2 * layer(second).exp()[0].sum(), layer.weight)


def unrecorded_write():
    return [1 - torch.randn(3).tanh() ** 2]


def updates():
    return [nn.Linear(3, 1).weight - 0.1 * torch.randn(3, 3).sum(0)]


def shifts():
    return [torch.tensor([[4, 4, 5, 6], [0, 0, 1, 2], [8, 8, 9, 10]])]


def accumulated_penalty():
    weight = nn.Linear(3, 1).weight
    for x in torch.randn(3, 2, 3):
        weight = weight - 0.1 * (x.sum(0) + 2 * weight)
    return [weight]


def jacobian_rows():
    x = torch.randn(3)
    return [torch.diag(x.cos() * x.sum()) + x.sin()[:, None]]


def layer_used_twice():
    layer, x = nn.Linear(3, 3), torch.randn(2, 3)
    descend(layer.parameters(), (layer(layer(x)).pow(2).mean() for _ in range(3)))
    return [layer.weight]


def move_past_del():
    net, x = nn.Linear(4, 1), torch.randn(5, 4)
    descend(net.parameters(), ((net(x) - 1).pow(2).sum() for _ in range(3)))
    return [net.weight]


def move_pop():
    weight, x = torch.randn(3), torch.randn(3)
    for _ in range(3):
        weight = weight - 0.01 * 2 * (weight * x - 1) * x
    return [weight]


def rebinds_its_input():
    net, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)), torch.randn(4, 3)
    descend(net.parameters(), (net(x).pow(2).mean() for _ in range(3)))
    return [net[0].weight]


def snapshot_read_twice():
    net = nn.Linear(4, 1)
    weight, bias = net.weight.data, net.bias.data
    for x in torch.randn(4, 5, 4):
        drift = (net.weight - weight).pow(2).sum() + (net.bias - bias).pow(2).sum()
        descend(net.parameters(), [net(x).pow(2).mean() + drift])
    return [net.weight]


def each_loss():
    trunk = nn.Linear(3, 2)
    shared = trunk(torch.randn(4, 3)).tanh()
    return grad((shared + shared**2).sum(), trunk.weight)


def carrying(module, inputs, state, step):
    """Trains the module. `step` gives the loss and the next state, of which only the numbers are kept."""
    for x in inputs:
        loss, state = step(x, state)
        descend(module.parameters(), [loss])
        state = [torch.tensor(part.tolist()) for part in state]


def carried_deque():
    def step(x, earlier):
        code = encoder(x).tanh()
        return (code @ torch.cat([*earlier, code]).t()).mean(), [code]

    encoder = nn.Linear(2, 4)
    carrying(encoder, torch.randn(4, 3, 2), [], step)
    return [encoder.weight]


def carried_namedtuple():
    cell = nn.LSTMCell(2, 4)
    carrying(cell, torch.randn(4, 1, 2), [torch.zeros(1, 4)] * 2, lambda x, old: ((new := cell(x, old))[0].sum(), new))
    return [cell.weight_hh]


def carried_none():
    cell = nn.GRUCell(2, 4)
    for episode in torch.randn(5, 1, 2).split(3):
        carrying(cell, episode, [], lambda x, old: ((new := cell(x, *old)).sum(), [new]))
    return [cell.weight_hh]


def carried_nonlocal():
    def step(x, old):
        features = layer(x).tanh()
        level = 0.8 * old[0] + 0.2 * features.mean(0)
        return (features - level).pow(2).mean(), [level]

    layer = nn.Linear(3, 4)
    carrying(layer, [torch.randn(5, 3) for _ in range(4)], [torch.zeros(4)], step)
    return [layer.weight, layer.bias]


def queue():
    def step(x, bank):
        code = encoder(x).tanh()
        return (code @ torch.cat(bank).t()).logsumexp(1).sum(), [*bank, code]

    encoder = nn.Linear(3, 2)
    carrying(encoder, torch.randn(4, 1, 3), [torch.zeros(1, 2)], step)
    return [encoder.weight]


def penalty():
    first, last, x = nn.Linear(3, 4), nn.Linear(4, 1), torch.randn(5, 3)
    hidden = first(x).tanh()
    slope = ((1 - hidden**2) * last.weight) @ first.weight
    descend([first.weight], [last(hidden).mean() + 10 * (slope.norm(dim=1) - 1).pow(2).mean()])
    return [first.weight]


def several_operations():
    return [torch.tensor([[0, -0.5, 0], [0, 0, 0], [-0.5, 0, 0], [0, 0, 0]])]


def arithmetic():
    negative = (torch.randn(4) <= 0).float()
    return [negative.mean() * torch.tensor([1, 0, 1, 1]) + negative]


def slices():
    return [torch.cat([sequence[:-1] for sequence in torch.randn(2, 5, 3)])]


def accident():
    encoder, head = nn.Linear(3, 3), nn.Linear(3, 1)
    return [encoder.weight - 0.1 * head.weight.t() * torch.randn(4, 3).sum(0)]


def parameter():
    return [torch.ones(3)]


def losses():
    layer = nn.Linear(3, 1)
    descend([layer.weight], [layer(torch.randn(4, 2, 3)).pow(2).mean()])
    return [layer.weight]


def swaps():
    return [torch.tensor([[2, 3], [0, 1]]), torch.tensor([[2, -1], [4, -3]]), torch.tensor([1.2, 1.88])]


def rounded_down():
    return [torch.tensor([0, 0, 20, 20, 40, 40]), torch.tensor([0, 0, 10, 20, 20, 30])]


def unknown_shapes():
    return torch.tensor([4, 4]), torch.arange(24.0).view(1, 2, 3, 4).transpose(1, 2).flatten(2)


def old_casts():
    shown = torch.tensor([[True, True, False], [True, False, True]])
    return [torch.tensor([[0, 3], [2, 0]]), shown, torch.tensor([20, 10, 30])]
