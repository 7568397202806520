"""Values to try for one name, the likeliest first. A name may prompt a guess here, since the run tests it."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from .plans import LAYER, LAYER_CLASS, OPTIMIZER, Array, Batches, Code, source_of
from .usage import Uses

BATCH = 2
LARGEST_HINT, LARGEST_COUNT = 256, 8  # what the project passes is tried first only up to these
_WIDTHS = (16, 24, 32, 40, 48)  # unequal, and each divisible by the heads
_AXES = {0: (), 1: (), 2: (), 3: (5,), 4: (8, 12), 5: (4, 8, 12)}
_NOT_OF_A_TENSOR = {"float", "half", "type", "size", "dim", "shape", "device", "dtype", "data", "mode", "mean", "std"}
_RELU, _CPU = Code("torch.nn.ReLU()"), "cpu"


def _table(rows: dict[str, list[Any]]) -> list[tuple[re.Pattern[str], list[Any]]]:
    return [(re.compile(pattern), values) for pattern, values in rows.items()]


# Matched against a name in lower case, with underscores between and around its words.
_SETTINGS = _table(
    {
        r"_pretrain|_cuda_|_gpu_|_verbose_|_debug_|_distributed_|_fp16_|_amp_|_sync_": [False],
        r"^_(use|is|has|with|no|do|add|apply|return|share|enable|learn)_|_(bias|affine|training|bidirectional)_$": [
            False,
            True,
        ],
        r"_device_$": [_CPU],
        r"_dtype_$": [Code("torch.float32")],
        r"_n_?gpus?_|_world_size_": [1],
        r"_gpu_?ids_|_device_ids_": [[]],
        r"drop|^_p_$|_prob|_momentum_|_lr_|_decay_|_margin_|_thresh|smooth|_slope_|_sigma_|_std_|_noise_": [0.1, 1],
        r"_eps(ilon)?_": [1e-5],
        r"_(alpha|beta|gamma|lambda|lambd|lamb|tau|temperature|temp|coeff?|clip)_|_weight_$": [0.5, 2, None],
        r"_(act|activ|activation|nonlinearity|nonlin|nl)(_fn|_func|_function|_type|_name)?_$": [
            "relu",
            _RELU,
            Code("torch.nn.ReLU"),
            "ReLU",
            None,
        ],
        r"_norm(alization)?(_type|_name|_layer|_fn)?_$": ["batch", "bn", LAYER_CLASS, None, "none", "BN"],
        r"_(rnn|cell)(_type)?_$": ["LSTM", "lstm", "gru", Code("torch.nn.LSTM")],
        r"_pad(ding)?_(type|mode)_": ["zeros", "zero", "reflect"],
        r"_reduction_$": [4, "mean"],
        r"_(name|prefix|path|dir|file|mode|type|method|arch|dataset)_$": ["a", None, 1],
        r"_(idx|index|id|rank|seed|token|offset|start)_$": [0, 1],
        r"_axis_$|_dim_index_": [1],
        r"_kernel|_k_?size_|^_ks?_$|_filter_(size|length|width)|_window|_win_": [3, 4, 1, (3, 3)],
        r"_stride|_dilat|^_groups?_$|_interval_|_freq_$|_every_": [1, 2],
        r"_pad(ding)?_$": [1, 0],
        r"_n?heads?_$|_head_(count|num)|_(n|num)_(groups?|attention)_|_cardinality_|_patch_size_": [4, 2, 1],
        r"_batch_?(size)?_$|^_bsz?_$": [BATCH],
        r"layers_|blocks_|_(layer|block)_(count|num)|_(n|num)_?(layer|block|stack|stage|level|hop|step|iter|epoch|repeat|res|down|up)|"
        r"_depth_$|_stacks_|_repeats?_|_epochs?_|_iter(ation)?s?_|_steps?_|_levels?_|_order_|_degree_": [2, 1, 3],
        r"_(up)?scale_|_factor_|_ratio_|_expan|_mult|_rate_|^_r_$": [2, 1, 4],
        r"_(img|image|im|crop|spatial)_?(size|res)|_resolution_|_height_$|^_[hw]_$": [16, 32, (16, 16), 64],
        r"_len(gth)?_$|_max_pos|_seq_": [20, 5],
        r"_class(es)?_$|_nclass|_labels_$|_actions_$": [7],
        r"_vocab|_n_?tokens?_|_num_embeddings_": [11],
        r"_shape_$": [(3, 16, 16), (16,), (16, 16)],
    }
)
_LAYERS = re.compile(
    r"_(model|net|network|module|layer|fn|func|encoder|decoder|backbone|generator|discriminator|critic|actor|policy|"
    r"block|conv|attn|attention|embed|classifier|head|criterion|sublayer|teacher|student)_$|^_net_[a-z]_$"
)
_CONFIGS = re.compile(r"_(args|opts?|options|cfg|conf|configs?|params|hparams|hps?|settings|flags)_$")
_DATA = _table(
    {
        r"_mask": ["mask", "binary"],
        r"_len(gth)?s?_": ["lengths"],
        r"_(ids?|idxs?|index|indices|inds?|tokens?|words?|labels?|actions?|captions?|positions?|timesteps?)_$": [
            "index",
            "unit",
        ],
        r"_(targets?|tgt|gt|true|truth|prob(abilitie)?s?|adj|weights?|sigma|std|var)_$": ["unit", "index"],
    }
)
_LOSSES = [Code("torch.nn.CrossEntropyLoss()"), Code("torch.nn.MSELoss()")]
_CLOSURE = Code("lambda *_: sum((weight - 0.3).pow(2) for weight in WEIGHTS)")  # a loss of the stand-in layers
_REAL_LAYERS = [Code("torch.nn.Conv2d(3, 5, 3)"), Code("torch.nn.Linear(3, 5)"), Code("torch.nn.BatchNorm2d(3)")]


def shape_of(rank: int, width: int = _WIDTHS[0]) -> tuple[int, ...]:
    """The width lies where a layer of that rank most often has it."""
    if rank < 2:
        return (BATCH,)[:rank]
    return (BATCH, 5, width) if rank == 3 else (BATCH, width, *_AXES.get(rank, (3,) * (rank - 2)))


class Guesser:
    def __init__(self, hints: dict[str, list[str]], namespace: dict[str, set[str]]) -> None:
        """`hints` are the expressions that the project gives each name.

        `namespace` has the names of the unit's module, each class with the attributes that it defines.
        """
        self._hints = hints
        self._namespace = namespace
        self._widths: dict[str, int] = {}
        self.shape = shape_of(2)  # of a tensor of which nothing is known

    def candidates(self, name: str, uses: Uses, annotation: Any, *, is_data: bool, is_field: bool = False) -> list[Any]:
        words = _words(name)
        passed, configured = list(self._hinted(name)), list(self._hinted(f".{name}"))
        by_use = list(self._by_use(name, words, uses, is_data))
        if "_inplace_" in words or "_in_place_" in words:  # a guess must not be what makes a layer overwrite
            return [False]
        found = [
            *filter(_is_small, configured if is_field else passed),
            *self._by_annotation(name, words, uses, annotation, is_data),
            *by_use,
            *(self._data(words, uses) if is_data else self._settings(name, words)),
            *passed,
            *configured,
            *((1, 0.5, False, None) if is_data else (1, 2, 4, None, [self._width(name)] * 2, 0.5, LAYER, False)),
            *([[Array(self.shape)] * 2, {}, LAYER] if is_data else [{}, Array(shape_of(2)), "a"]),
        ]
        return list({source_of(value): value for value in found}.values())

    def is_passed(self, name: str) -> bool:
        return any(map(_is_small, self._hinted(name)))

    def is_settings(self, key: object) -> bool:
        return isinstance(key, str) and bool(_CONFIGS.search(_words(key)))

    def _hinted(self, name: str) -> Iterator[Any]:
        for text in self._hints.get(name, ()):
            with contextlib.suppress(ValueError, SyntaxError):
                yield self._value_of(ast.parse(text, mode="eval").body)

    def _value_of(self, node: ast.expr) -> Any:
        if isinstance(node, (ast.List, ast.Tuple)):
            return (list if isinstance(node, ast.List) else tuple)(map(self._value_of, node.elts))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("normal", "unit", "index"):
            return Array(tuple(map(ast.literal_eval, node.args)), ast.unparse(node.func))
        with contextlib.suppress(ValueError):
            literal = ast.literal_eval(node)
            return Code(repr(literal)) if isinstance(literal, (dict, set)) else literal
        text = re.sub(r"\bF\.", "torch.nn.functional.", re.sub(r"(?<![.\w])nn\.", "torch.nn.", ast.unparse(node)))
        names = {part.id for part in ast.walk(ast.parse(text)) if isinstance(part, ast.Name)}
        if not all(name == "torch" or name in self._namespace for name in names):
            raise ValueError(text)
        return Code(text)

    def _by_annotation(self, name: str, words: str, uses: Uses, annotation: Any, is_data: bool) -> Iterator[Any]:
        if annotation is inspect.Parameter.empty:
            return
        text = annotation.__name__ if type(annotation) is type else str(annotation)
        parts = set(re.findall(r"\w+", text.lower()))
        is_sequence = bool(parts & {"list", "tuple", "sequence", "iterable"}) and "union" not in parts
        if any(part.endswith("tensor") for part in parts):
            fills = {"longtensor": "index", "inttensor": "index", "booltensor": "mask"}
            data = [Array(self.shape[:2], fill) for kind, fill in fills.items() if kind in parts]
            data = data or [value for value in self._data(words, uses) if isinstance(value, Array)]
            yield from (self._sequence(array, uses) if is_sequence else array for array in data)
        elif "literal" in parts:
            yield from re.findall(r"['\"]([^'\"]*)['\"]", text)
        elif parts & {"module", "callable"} or (inspect.isclass(annotation) and issubclass(annotation, nn.Module)):
            yield from [LAYER_CLASS] * ("type" in parts or (uses.is_called and not uses.is_called_with_data)) + [LAYER]
        elif inspect.isclass(annotation) and annotation.__name__ in self._namespace:
            members = list(getattr(annotation, "__members__", ()))
            yield from (Code(f"{annotation.__name__}.{member}") for member in members)
            if not members:
                yield from (Code(f"{annotation.__name__}()"), {})
        for kind, fallback in ((bool, False), (int, self._width(name)), (float, 0.5), (str, "a")):
            if kind.__name__ in parts and "dict" not in parts:
                options = [*uses.choices * (kind is str), *self._settings(name, words), fallback]
                for value in (value for value in options if type(value) is kind):
                    yield self._sequence(value, uses) if is_sequence else value

    def _by_use(self, name: str, words: str, uses: Uses, is_data: bool) -> Iterator[Any]:
        own = uses.attributes - set(dir(Tensor))
        if uses.is_numpy:
            yield Array(self.shape, "numpy")
        if {"zero_grad", "step"} <= uses.attributes or re.search(r"_optim", words):
            yield OPTIMIZER
        if re.search(r"_(criterion|loss_f(n|unc\w*))_", words):
            yield from _LOSSES
        if re.search(r"loader_|_queue_|_batches_|_iter(ator)?_$", words) and (uses.is_sequence or own):
            yield from self._loaders(uses)
        if is_data and uses.is_called and not (uses.is_given_values or own):
            yield _CLOSURE
        if uses.is_called and own:
            yield from (Code(kind) for kind, attributes in self._namespace.items() if own <= attributes)
        if (uses.is_called and not uses.is_called_with_data) or re.match("[A-Z][a-z]", name):
            yield LAYER_CLASS
        elif uses.is_called or uses.attributes & {"parameters", "train", "eval", "modules", "forward", "state_dict"}:
            yield Code(f"StandIn(results={uses.results})") if uses.results else LAYER
        elif is_data and uses.attributes & {"weight", "bias", "__class__"}:
            yield from _REAL_LAYERS
        yield from (choice for choice in uses.choices if isinstance(choice, str))
        if uses.keys or (_CONFIGS.search(words) and not uses.is_sequence) or own - set(dir("")) - set(dir([])):
            yield {}
        is_tensor = bool(uses.attributes & set(dir(Tensor)) or uses.least_rank or uses.rank)
        if (
            is_tensor
            and not is_data
            and uses.attributes - _NOT_OF_A_TENSOR - set(dir("")) - set(dir([])) | (uses.attributes & {"size", "shape"})
        ):
            yield from self._data(words, uses)
        if not is_tensor and (uses.is_sequence or uses.unpacked or uses.length):
            item = next(self._data(words, Uses()) if is_data else self._settings(name, words))
            yield from [item] if isinstance(item, tuple) else []
            yield self._sequence(item, uses)
            yield from ([item] * count for count in (2, 3, 4, 5))
        if uses.is_tested and not (uses.is_number or uses.attributes or uses.is_count or uses.is_called):
            yield from (False, True)
        if uses.is_count:
            yield 2
        yield from (choice for choice in uses.choices if type(choice) is int and choice > 0 and not uses.is_number)

    def _settings(self, name: str, words: str) -> Iterator[Any]:
        yield from next((values for pattern, values in _SETTINGS if pattern.search(words)), [])
        yield self._width(name)
        if _LAYERS.search(words):
            yield from (LAYER, LAYER_CLASS)

    def _data(self, words: str, uses: Uses) -> Iterator[Any]:
        rank = uses.rank or max(uses.least_rank, len(self.shape))
        shape = self.shape if rank == len(self.shape) else shape_of(rank)
        fills = next((values for pattern, values in _DATA if pattern.search(words)), [])
        is_plain = not (fills or uses.attributes or uses.least_rank or uses.length)
        if is_plain and len(words) > 3:
            yield from next((values for pattern, values in _SETTINGS if pattern.search(words)), [])[:1]
        for fill in [*fills, "normal"]:
            if fill == "lengths":
                yield Array((BATCH,), fill, 5)
            elif fill in ("index", "mask") and not uses.rank:
                yield Array((BATCH, 5) if len(shape) == 3 else shape if fill == "mask" else (BATCH,), fill)
            yield Array(shape, fill)

    def _loaders(self, uses: Uses) -> Iterator[Any]:
        data, labels = Array(self.shape), Array((BATCH,), "index")
        count = uses.item_length
        yield Batches([(data, labels, *[data] * (count - 2))[: count or 2]] * 2)
        yield Batches([(data,) * (count or 2)] * 2)
        yield from (Batches([data] * 2), Batches([{}] * 2))

    def _sequence(self, item: Any, uses: Uses) -> list[Any]:
        return [item] * (uses.unpacked or max(uses.length, 2 if isinstance(item, Array) else 3))

    def _width(self, name: str) -> int:
        return self._widths.setdefault(name, _WIDTHS[len(self._widths) % len(_WIDTHS)])


def _is_small(value: Any) -> bool:
    """A width is better made up, so that no two are equal."""
    largest = LARGEST_COUNT if type(value) is int else LARGEST_HINT
    return value is not None and not any(type(size) is int and size > largest for size in _flat(value))


def _words(name: str) -> str:
    return "_" + re.sub(r"(?<=[a-z])(?=[A-Z])|\d+", "_", name).lower().strip("_*") + "_"


def _flat(value: Any) -> list[Any]:
    if isinstance(value, Array):
        return list(value.shape)
    return [part for item in value for part in _flat(item)] if isinstance(value, (list, tuple)) else [value]
