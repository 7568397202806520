"""Spellings of early torch that now raise, and that have only been renamed. GM404 reports and fixes every row."""

from typing import NamedTuple


class Renamed(NamedTuple):
    old: str  # a keyword of one of `calls`, or with no `calls` the dotted name of a function or class
    new: str
    calls: tuple[str, ...] = ()  # dotted names, and ".name" for a tensor's method
    message: str = "`{old}` is now `{new}`"


RENAMED = [
    Renamed("retain_variables", "retain_graph", (".backward", "torch.autograd.backward", "torch.autograd.grad")),
    Renamed(
        "async",
        "non_blocking",
        (".cuda", ".to", ".copy_", ".type"),
        "`{old}` is a keyword, and the argument is now `{new}`",
    ),
]
