"""Spellings of early torch that now raise, and that have only been renamed. GM404 reports and fixes every row."""

from typing import NamedTuple

Release = tuple[int, ...]


def release(text: str) -> Release:
    """Raises `ValueError` for anything but numbers with dots between them."""
    return (*map(int, text.split(".")), 0, 0)[:3]


def _by_word(rows: dict[str, str]) -> dict[str, str]:
    return {word: since for since, words in rows.items() for word in words.split()}


# Words of `syntax.words` that date a file: those that went out with a release, and those that came in with it.
OUTDATED = _by_word({"0.2": "retain_variables=", "0.4": "volatile=", "0.4.1": "ASYNC="})
INTRODUCED = _by_word(
    {
        "0.4": "no_grad set_grad_enabled requires_grad_ item/0 non_blocking= clip_grad_norm_ align_corners=",
        "0.4.1": "as_tensor ModuleDict",
        "1.1": "SyncBatchNorm MultiheadAttention repeat_interleave OneCycleLR CosineAnnealingWarmRestarts",
        "1.2": "bool/0 BoolTensor AdamW TransformerEncoderLayer",
        "1.4": "get_last_lr GELU",
        "1.6": "autocast GradScaler true_divide",
        "1.7": "SiLU set_to_none= amax persistent_workers=",
        "1.8": "rounding_mode=",
        "1.9": "inference_mode",
        "1.10": "label_smoothing= use_reentrant=",
        "2.0": "scaled_dot_product_attention weights_only=",
    }
)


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
