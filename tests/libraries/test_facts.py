"""What the analysis says of a library's result, against the result itself."""

import pytest
import torch

from codemods.analysis import run
from codemods.analysis.facts.values import Symbol
from codemods.analysis.modules import Modules
from codemods.analysis.triggers import when
from codemods.project import Project

pytestmark = pytest.mark.real

START = """
import einops, torch, torchvision
from torchvision import models, ops, transforms
x = torch.rand(2, 3, 4, 6, requires_grad=True) * 2
boxes = torch.tensor([[0.0, 0.0, 2.0, 2.0], [1.0, 1.0, 3.0, 3.0]])
"""
CALLS = [
    *(
        f"einops.rearrange({given}, {pattern})"
        for given in ("x", "x.transpose(1, 2)")
        for pattern in (
            "'a b c d -> a b c d'",
            "'a b c d -> d b a c'",
            "'a b c d -> (a b) 1 c d'",
            "'a b c d -> d (a b c) ()'",
            "'a b c d -> (a c) b d'",
            "'a b c (d e) -> e a b c d', e=2",
            "'a b c (d e) -> a b (c d) e', d=2",
            "'a ... d -> d ... a'",
            "'a ... -> a (...)'",
        )
    ),
    "einops.rearrange([x, x], 'n a b c d -> a n b c d')",
    "einops.repeat(x, 'a b c d -> a b n c d', n=5)",
    "einops.repeat(x, 'a b c d -> a b c d 2')",
    "einops.repeat(x, 'a b c d -> a b c d n', n=1)",
    "einops.repeat(x, 'a b c d -> (n a) b c d', n=5)",
    "einops.repeat(x, 'a b c d -> (n k) a b c d', n=5, k=2)",
    "einops.reduce(x, 'a b (c 2) (d e) -> a b c d', 'max', e=3)",
    "einops.reduce(x, 'a b c d -> d a 1', 'mean')",
    "einops.reduce(x, 'a b c d -> d c b a', 'sum')",
    "einops.einsum(x, x, 'a b c d, a b e d -> a c e')",
    "einops.pack([x, x], 'a * d')[0]",
    "models.resnet18()(x)",
    "models.resnet18().layer1(torch.ones(2, 64, 4, 4))",
    *(f"models.vgg{name}().features[{at}](x)" for name, at in [(11, 0), (13, 3), (16, 9), ("19_bn", 52)]),
    "transforms.Normalize(0.5, 0.5)(x)",
    "transforms.Compose([transforms.CenterCrop(2), transforms.Resize(2)])(x)",
    "transforms.ToTensor()(torch.ones(2, 2, 3).byte().numpy())",
    "ops.nms(boxes, torch.ones(2), 0.5)",
    "ops.roi_align(x, [boxes, boxes], 2)",
    "ops.box_iou(boxes.requires_grad_(), boxes)",
]


def read(text):
    modules = Modules(Project.of_texts({"/main.py": text}))
    trace = next(next(run.Entries(modules, modules.scope("/main.py"), when({"rand"})).regular()).traces())
    return trace.top.cells["x"], trace.top.cells["y"]


@pytest.mark.parametrize("call", CALLS)
def test_result(call):
    text = f"{START}y = {call}\n"
    exec(text, names := {})
    (source, said), (x, real) = read(text), (names["x"], names["y"])
    assert said.graph == real.requires_grad
    assert said.dtype in (None, str(real.dtype).removeprefix("torch."), "float" if real.is_floating_point() else None)
    assert said.contiguous in (None, real.is_contiguous())
    for size, own in zip(said.shape or real.shape, real.shape, strict=True):
        assert isinstance(size, Symbol) or size == own
    for size, stride, own in zip(real.shape, said.strides or real.stride(), real.stride(), strict=True):
        assert size == 1 or stride == own or any(isinstance(one, Symbol) for one in said.shape)
    shares = real.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
    assert said.may_alias is not None or (said.owner is source) == shares
    if "einops.re" in call and "..." not in call and "'sum'" not in call:
        assert said.shape is not None


@pytest.mark.parametrize("name", "resnet18 resnext50_32x4d vgg11 vgg13_bn vgg16 vgg19_bn".split())
def test_a_classifier_has_the_parts_of_the_real_one(name):
    from torchvision import models

    with torch.device("meta"):
        real = getattr(models, name)()
    said = read(f"{START}y = models.{name}()\n")[1]
    assert list(said.order) == [part for part, _ in real.named_children()]
    for part in {"features", "classifier"} & set(said.order):
        layers = said.cells[part].members.items.values
        assert [layer.library_class for layer in layers] == [type(layer).__name__ for layer in getattr(real, part)]
