"""The common parts of torchvision: its classifiers, data sets and transforms, and some of its operations."""

from __future__ import annotations

import re
from collections.abc import Iterator

from codemods.analysis.facts import memory
from codemods.analysis.facts.arguments import Argument, Arguments, flag
from codemods.analysis.facts.program import Method
from codemods.analysis.facts.values import NONE, TRUE, Const, Kind, Sequence, Tensor, Value, plain, unknown
from codemods.analysis.interpreter import attributes
from codemods.analysis.libraries.registry import FUNCTIONS, models, register
from codemods.analysis.libraries.torch import weights
from codemods.analysis.libraries.torch.nn import TorchModule
from codemods.analysis.machine import Machine, Model, Native
from codemods.analysis.tensors import apply, recorder

_RESNET = re.compile(r"(wide_)?res(net|next)\d+(_\w+)?")
_VGG = re.compile(r"vgg(11|13|16|19)(_bn)?")
_VGG_STAGES = {"11": (1, 1, 2, 2, 2), "13": (2, 2, 2, 2, 2), "16": (2, 2, 3, 3, 3), "19": (2, 2, 4, 4, 4)}
_OTHER_MODEL = re.compile(
    r"(alexnet|googlenet|get_model|(densenet|mobilenet|efficientnet|squeezenet|shufflenet|mnasnet|regnet|convnext|vit|swin"
    r"|inception|fcn|deeplabv3|lraspp)[_\d]\w*)"
)
_CLASSIFIED = "MNIST FashionMNIST KMNIST CIFAR10 CIFAR100 SVHN ImageFolder".split()


def _layer(m: Machine, name: str, **settings: Value) -> Value:
    return m.libraries.call(m, f"torch.nn.{name}", Arguments([], {key: Argument(one) for key, one in settings.items()}))


def _sequence(m: Machine, *layers: Value) -> Value:
    return m.libraries.call(m, "torch.nn.Sequential", Arguments.of(*layers))


class Chain(TorchModule):
    """A network that runs its named parts in turn, and flattens before the last. Programs cut and replace them."""

    order: tuple[str, ...]

    def call(self, m: Machine, arguments: Arguments) -> Value:
        given = arguments.get(0, "x") or Argument(unknown())
        if "forward" in self.cells or self.hooks:
            return super().call(m, arguments)
        parts = [attributes.read(m, self, name) for name in self.order]
        flatten = [_layer(m, "Flatten")] if self.library_class != "Stage" else []
        return m.call(_sequence(m, *parts[:-1], *flatten, parts[-1]), Arguments([given]))

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value | None:
        if method.name == "forward":
            return None
        if self.library_class == "Stage" and method.name.endswith(("children", "modules")):
            return unknown()
        if method.name == "children":
            return Sequence("iterator", tuple(self.cells[name] for name in self.order))
        return super().call_method(m, method, arguments)


def _chain(m: Machine, name: str, parts: dict[str, Value]) -> Chain:
    chain = Chain(None, m.site, name)
    chain.cells, chain.order, chain.open = dict(parts.items()), tuple(parts), True
    return chain


def _resnet(m: Machine) -> Value:
    """One block stands for each stage. What matters of it is that it ends in a ReLU."""
    parts = {"conv1": _layer(m, "Conv2d"), "bn1": _layer(m, "BatchNorm2d"), "relu": _layer(m, "ReLU", inplace=TRUE)}
    parts["maxpool"] = _layer(m, "MaxPool2d")
    for n in "1234":
        parts[f"layer{n}"] = _chain(m, "Stage", {"<first>": _layer(m, "Conv2d"), "<last>": _layer(m, "ReLU")})
    return _chain(m, "ResNet", parts | {"avgpool": _layer(m, "AdaptiveAvgPool2d"), "fc": _layer(m, "Linear")})


def _vgg_features(m: Machine, depth: str, normalised: bool) -> Iterator[Value]:
    for convolutions in _VGG_STAGES[depth]:
        for _ in range(convolutions):
            yield from (_layer(m, name) for name in ("Conv2d", "BatchNorm2d")[: 1 + normalised])
            yield _layer(m, "ReLU", inplace=TRUE)
        yield _layer(m, "MaxPool2d")


def _vgg(m: Machine, depth: str, normalised: bool) -> Value:
    head = [_layer(m, name) for name in "Linear ReLU Dropout Linear ReLU Dropout Linear".split()]
    parts = {"features": _sequence(m, *_vgg_features(m, depth, normalised)), "avgpool": _layer(m, "AdaptiveAvgPool2d")}
    return _chain(m, "VGG", parts | {"classifier": _sequence(m, *head)})


@register(FUNCTIONS, "torchvision.**")
def _model(m: Machine, dotted: str, arguments: Arguments) -> Value | None:
    module, _, name = dotted.rpartition(".")
    if not module.startswith("torchvision.models") or "quantization" in module:
        return None
    if vgg := _VGG.fullmatch(name):
        return _vgg(m, vgg[1], bool(vgg[2]))
    if _RESNET.fullmatch(name) and module in ("torchvision.models", "torchvision.models.resnet"):
        return _resnet(m)
    return weights.trainable(m, arguments) if _OTHER_MODEL.fullmatch(name) else None


def _picture(m: Machine, given: Value) -> Value:
    """Pictures of 8 bits become float32, and others keep their dtype."""
    image = recorder.result_of(recorder.note(m, "image"))
    image.dtype = "float32" if isinstance(given, Tensor) and given.dtype == "uint8" else None
    image.shape = (m.symbol(), m.symbol(), m.symbol())
    return image


models("torchvision.transforms.functional.to_tensor")(lambda m, arguments: _picture(m, arguments.value(0, "pic")))


@models("torchvision.transforms.functional.normalize", runs="div")
def _normalize(m: Machine, arguments: Arguments) -> Value | None:
    given, in_place = arguments.get(0, "tensor"), flag(arguments.get(3, "inplace"))
    if given is None or in_place is None:
        return None
    return apply.run(m, "div", Arguments([given, Argument(Const(0.5))]), in_place=in_place)


class Transform(TorchModule):
    given: Arguments

    def call(self, m: Machine, arguments: Arguments) -> Value:
        image, steps = arguments.get(0, "img") or Argument(unknown()), self.given.value(0, "transforms")
        if self.library_class == "Compose" and isinstance(steps, Sequence) and steps.items.exact:
            return m.call(_sequence(m, *steps.items.values), Arguments([image]))
        if self.library_class == "ToTensor":
            return _picture(m, image.value)
        if self.library_class == "Normalize":
            return _normalize(m, self.given.after(image)) or recorder.opaque(m, [image])
        if self.library_class == "Compose" or not isinstance(image.value, Tensor):
            return recorder.opaque(m, [image])
        if image.value.kind is Kind.PLAIN:
            return image.value
        # A crop is a view, and a resize or a flip may have nothing to do.
        result = recorder.derive(m, "transform", [image], frees_buffers=False)
        result.kind, result.dtype = image.value.kind, image.value.dtype
        memory.may_alias(result, image.value)
        return result


_TRANSFORMS = """Compose ToTensor Normalize Resize CenterCrop RandomCrop RandomResizedCrop RandomHorizontalFlip
    RandomVerticalFlip RandomRotation ColorJitter Pad""".split()


@register(FUNCTIONS, *(f"torchvision.transforms{home}.{name}" for home in ("", ".transforms") for name in _TRANSFORMS))
def _transform(m: Machine, dotted: str, arguments: Arguments) -> Value:
    transform = Transform(None, m.site, dotted.rpartition(".")[2])
    transform.given = arguments
    return transform


@models(*(f"torchvision.datasets.{name}" for name in _CLASSIFIED))
def _dataset(m: Machine, arguments: Arguments) -> Value | None:
    """Each item is a picture of 8 bits, transformed, and the number of its class."""
    transform = arguments.value(-1, "transform")
    if not isinstance(transform, Transform) or "target_transform" in arguments.keywords or arguments.open:
        return None

    def item(m: Machine, _: Arguments) -> Value:
        return Sequence("tuple", (m.call(transform, Arguments.of(plain("uint8"))), plain("int64")))

    dataset = Model(None, m.site)
    dataset.cells["__getitem__"], dataset.open = Native(item), True
    return dataset


@models("torchvision.utils.save_image")
def _save_image(m: Machine, arguments: Arguments) -> Value:
    recorder.note(m, "numpy", *arguments.all()[:1])
    m.effect()
    return NONE


@models("torchvision.ops.nms", "torchvision.ops.batched_nms")
def _suppress(m: Machine, arguments: Arguments) -> Value:
    kept = recorder.result_of(recorder.note(m, "nms", *arguments.all()))
    kept.dtype, kept.shape = "int64", (m.symbol(),)
    return kept


@models("torchvision.ops.roi_align", "torchvision.ops.roi_pool")
def _pool_regions(m: Machine, arguments: Arguments) -> Value | None:
    """No gradient goes to the boxes."""
    return recorder.derive(m, "roi", arguments.positional[:1], frees_buffers=True) if arguments.positional else None


@models(*(f"torchvision.ops.{name}" for name in ("deform_conv2d", "sigmoid_focal_loss")))
@models(*(f"torchvision.ops.{name}" for name in ("box_iou", "generalized_box_iou", "generalized_box_iou_loss")))
def _differentiable(m: Machine, arguments: Arguments) -> Value:
    return recorder.derive(m, "torchvision", arguments.all(), frees_buffers=True)
