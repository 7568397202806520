"""Spellings that torch, torchvision or NumPy has removed, changed or deprecated, each with its equivalent today.

A row's fate says which rule reports it. A test runs the old and the new spelling of every row.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto


class Fate(Enum):
    RAISES = auto()
    DIFFERS = auto()  # it runs, and means something else
    WARNS = auto()
    GOING = auto()  # it warns on some releases that are in use, and raises on the latest


@dataclass(frozen=True)
class _Row:
    where: str  # dotted names with spaces between them, and ".name" for a tensor's method
    _: KW_ONLY
    since: str  # a release of torch, or a library and its release; approximate where the row raises
    fate: Fate = Fate.RAISES
    advice: str = "Port it by hand."  # for where there is no safe fix
    unsure: bool = False  # the new spelling differs on some inputs

    @property
    def names(self) -> list[str]:
        return self.where.split()

    @property
    def library(self) -> str:
        return self.since.rpartition(" ")[0] or "torch"


@dataclass(frozen=True)
class Name(_Row):
    """A function, class or constant that has another name, or none."""

    new: str | None = None
    optional: bool = False  # a function that it decorates gives the same results without it

    @property
    def old(self) -> str:
        return self.where


@dataclass(frozen=True)
class Call(_Row):
    """A call whose arguments or results differ. The first form of `new` whose conditions hold replaces it.

    A form is "parameter=value ... -> template", or only the template. A method's receiver is the first parameter.
    """

    parameters: str
    new: tuple[str, ...]
    overloaded: bool = False  # a call with other arguments is fine


@dataclass(frozen=True)
class Keyword(_Row):
    old: str
    new: str | None = None


@dataclass(frozen=True)
class Default(_Row):
    """An argument that was left out, and its default of old."""

    keyword: str
    position: int
    value: str
    mode: int | None = None  # it matters only if the `mode` at this position is linear, bilinear or trilinear


Row = Name | Call | Keyword | Default
SPELLINGS: list[Row] = []
add = SPELLINGS.append


def moved(module: str, since: str, fate: Fate = Fate.RAISES, **names: str) -> None:
    """A new name that starts with a dot is in the same module."""
    for old, new in names.items():
        add(Name(f"{module}.{old}", module + new if new[0] == "." else new, since=since, fate=fate))


def within(module: str, names: str) -> str:
    return " ".join(f"{module}.{name}" for name in names.split())


F, LINALG, FFT, VISION = "torch.nn.functional", "torch.linalg", "torch.fft", "torchvision.transforms"
WARNS, DIFFERS, GOING = Fate.WARNS, Fate.DIFFERS, Fate.GOING

# fmt: off
# Names
moved("numpy", "NumPy 1.24", Fate.RAISES, **{name: f"builtins.{name}" for name in
      "float int complex object str".split()})
moved("numpy", "NumPy 2.0", float_=".float64", complex_=".complex128", string_=".bytes_", unicode_=".str_", Inf=".inf",
      Infinity=".inf", infty=".inf", NaN=".nan", product=".prod", cumproduct=".cumprod", alltrue=".all",
      sometrue=".any", round_=".round", bool8=".bool_", NAN=".nan", PINF=".inf", mat=".asmatrix")
moved("numpy", "NumPy 1.24", unicode="builtins.str")
moved("numpy", "NumPy 2.4", trapz=".trapezoid")
moved("numpy.lib", "NumPy 2.0", pad="numpy.pad")
moved("fractions", "Python 3.9", gcd="math.gcd")
moved("time", "Python 3.8", clock=".perf_counter")
moved("collections", "Python 3.10", Fate.RAISES, **{name: f".abc.{name}" for name in
      "Iterable Iterator Mapping MutableMapping Sequence MutableSequence Callable Sized Hashable".split()})
moved(VISION, "torchvision 0.12", Scale=".Resize", RandomSizedCrop=".RandomResizedCrop")
moved(f"{VISION}.functional", "torchvision 0.12", scale=".resize")
moved("torchvision.models.utils", "torchvision 0.11", load_state_dict_from_url="torch.hub.load_state_dict_from_url")
moved(f"{VISION}.functional_tensor", "torchvision 0.17", rgb_to_grayscale=f"{VISION}.functional.rgb_to_grayscale")
moved("torch._six", "1.9", container_abcs="collections.abc", int_classes="builtins.int",
      FileNotFoundError="builtins.FileNotFoundError")
moved("torch._six", "2.0", string_classes="builtins.str", inf="math.inf", nan="math.nan")
moved("torch._utils", "2.3", _accumulate="itertools.accumulate")
moved("torch.utils.data.dataloader", "1.2", _DataLoaderIter="._BaseDataLoaderIter",
      DataLoaderIter="._BaseDataLoaderIter")
for name, since, advice in (
    ("torch._six.PY3", "1.9", "It was true on Python 3."),
    ("torch.autograd.gradcheck.zero_gradients", "1.9", "Set `x.grad = None` in its place."),
    ("torch.utils.serialization.load_lua", "1.0", "Convert the file once, with torch 0.4.1 or the torchfile package."),
    ("torch.utils.ffi._wrap_function", "1.0", "Port the extension to `torch.utils.cpp_extension`."),
    ("torch.utils.ffi.create_extension", "1.0", "Port the extension to `torch.utils.cpp_extension`."),
    *((f"torchvision.models.{name}.model_urls", "torchvision 0.15", "Use the `url` of a member of its `Weights` class.")
      for name in "resnet vgg densenet inception squeezenet".split()),
):
    add(Name(name, since=since, advice=advice))
add(Name("torch.nn.modules.loss._assert_no_grad", since="1.0", advice="Assert `not target.requires_grad`."))
for name in """script script_method trace trace_module save load freeze fork wait interface optimize_for_inference
               set_fusion_strategy""".split():
    add(Name(f"torch.jit.{name}", since="2.16", fate=GOING, advice="Use `torch.compile` or `torch.export`.",
             optional=name.startswith("script")))
moved("torch.nn.init", "0.4", WARNS, **{name: f".{name}_" for name in """uniform normal constant eye dirac
      xavier_uniform xavier_normal kaiming_uniform kaiming_normal orthogonal sparse""".split()})
for module in ("torch.nn.utils", "torch.nn.utils.clip_grad"):
    moved(module, "0.4", WARNS, clip_grad_norm=".clip_grad_norm_")
moved("torch.nn", "0.4", WARNS, NLLLoss2d=".NLLLoss")
moved(F, "0.4.1", WARNS, upsample=".interpolate")
add(Name(".saved_variables", ".saved_tensors", since="0.4", fate=WARNS))
moved("torch.distributed", "1.0", WARNS, reduce_op=".ReduceOp")

# Linear algebra
add(Call("torch.symeig", "input eigenvectors=False upper=True", (
    f'upper=True -> {LINALG}.eigh(input, UPLO="U")', f"upper=False -> {LINALG}.eigh(input)"), since="2.0"))
add(Call("torch.eig", "input eigenvectors=False", (f"torch.view_as_real({LINALG}.eigvals(input)), _",), since="1.13",
         advice="Use `torch.linalg.eig`, whose results are complex."))
add(Call("torch.solve torch.gesv", "input A", (f"{LINALG}.solve(A, input), _",), since="1.13",
         advice="Use `torch.linalg.solve(A, B)`, which returns only the solution."))
add(Call("torch.lstsq torch.gels", "input A", (f"{LINALG}.lstsq(A, input).solution, _",), since="1.13", unsure=True,
         advice="Use `torch.linalg.lstsq(A, B).solution`, which lacks the rows of residuals."))
add(Call("torch.trtrs", "b A upper=True", (f"{LINALG}.solve_triangular(A, b, upper=upper), _",), since="1.2"))
add(Call("torch.potrf .potrf", "input upper=True", (f"{LINALG}.cholesky(input, upper=upper)",), since="1.2"))
add(Call("torch.potrs", "b u upper=True", ("torch.cholesky_solve(b, u, upper=upper)",), since="1.2"))
add(Call("torch.potri", "u upper=True", ("torch.cholesky_inverse(u, upper=upper)",), since="1.2"))
add(Call("torch.btrifact .btrifact", "A", (f"{LINALG}.lu_factor(A)",), since="1.2"))
add(Call("torch.matrix_rank", "input", (f"{LINALG}.matrix_rank(input)",), since="1.13"))
for holder in ("torch", ""):  # other libraries' matrices have these methods too
    add(Call(f"{holder}.cholesky", "input upper=False", (
        f"upper=False -> {LINALG}.cholesky(input)", f"{LINALG}.cholesky(input, upper=upper)"),
        since="2.14", fate=GOING, unsure=not holder))
    add(Call(f"{holder}.qr", "input some=True", (
        f"some=True -> {LINALG}.qr(input)", f'some=False -> {LINALG}.qr(input, mode="complete")'),
        since="2.14", fate=GOING, unsure=not holder))
add(Call("torch.lu", "A", (f"{LINALG}.lu_factor(A)",), since="1.13", fate=WARNS, advice="Use `linalg.lu_factor`."))
add(Call("torch.lu_solve", "b LU_data LU_pivots", (f"{LINALG}.lu_solve(LU_data, LU_pivots, b)",), since="1.13",
         fate=WARNS))
add(Call("torch.triangular_solve", "b A upper=True", (f"{LINALG}.solve_triangular(A, b, upper=upper), _",),
         since="1.11", fate=WARNS, advice="Use `torch.linalg.solve_triangular(A, B, upper=...)`."))


# Fourier transforms, which kept the two parts of a complex number on a last axis
def _transforms(*forms: tuple[str, str]) -> tuple[str, ...]:
    return tuple(
        f"signal_ndim={axes} normalized={normalized} {condition} -> {template.format(suffix, norm)}"
        for axes, suffix in ((1, ""), (2, "2"))
        for normalized, norm in ((False, ""), (True, ', norm="ortho"'))
        for condition, template in forms
    )


REAL, COMPLEX = "torch.view_as_real", "torch.view_as_complex(input.contiguous())"
BY_FFT = "Use the module `torch.fft`, with `torch.view_as_real` and `torch.view_as_complex`."
add(Call("torch.rfft", "input signal_ndim normalized=False onesided=True", _transforms(
    ("onesided=True", f"{REAL}({FFT}.rfft{{}}(input{{}}))"), ("onesided=False", f"{REAL}({FFT}.fft{{}}(input{{}}))")),
    since="1.8", advice=BY_FFT))
add(Call("torch.irfft", "input signal_ndim normalized=False onesided=True signal_sizes=None", (
    *_transforms(("onesided=False", f"{FFT}.ifft{{}}({COMPLEX}{{}}).real")),
    f"signal_ndim=2 normalized=False signal_sizes=None -> {FFT}.irfft2({COMPLEX})",
    f"signal_ndim=2 normalized=False onesided=True -> {FFT}.irfft2({COMPLEX}, s=signal_sizes)"),
    since="1.8", advice=BY_FFT, unsure=True))
for name in ("fft", "ifft"):
    add(Call(f"torch.{name}", "input signal_ndim normalized=False",
             _transforms(("", f"{REAL}({FFT}.{name}{{}}({COMPLEX}{{}}))")), since="1.8", advice=BY_FFT))

# Other calls
add(Call(".masked_copy_", "input mask source", ("input.masked_scatter_(mask, source)",), since="0.4"))
add(Call("numpy.asscalar", "a", ("a.item()",), since="NumPy 1.23"))
add(Call("torch.autograd.profiler.profile", "enabled=True use_cuda", (
    "use_cuda=False -> torch.autograd.profiler.profile(enabled)",
    'torch.autograd.profiler.profile(enabled, use_device="cuda" if use_cuda else None)'),
    True, since="2.14", fate=GOING))
add(Call(f"{F}.upsample_nearest", "input size=None scale_factor=None", (
    f"size=None -> {F}.interpolate(input, scale_factor=scale_factor)", f"{F}.interpolate(input, size)"),
    since="0.4", fate=WARNS))
add(Call(".reinforce", "action reward", (), since="0.3",
         advice="Backpropagate `-Categorical(probs).log_prob(action) * reward`."))
add(Call("torch.range", "start end", ("torch.arange(start, end + 1.0)",), since="0.2", fate=WARNS, unsure=True,
         advice="Use `torch.arange`, which leaves the end out."))
add(Call(f"{F}.upsample_bilinear", "input size=None scale_factor=None", tuple(
    f'{other}=None -> {F}.interpolate(input, {given}={given}, mode="bilinear", align_corners=True)'
    for given, other in (("size", "scale_factor"), ("scale_factor", "size"))), since="0.4", fate=WARNS))
add(Call("torch.sparse.FloatTensor", "indices values size", ("torch.sparse_coo_tensor(indices, values, size)",),
         since="2.1", fate=WARNS, advice="Use `torch.sparse_coo_tensor`."))
add(Call("torch.set_default_tensor_type", "t", tuple(
    f"t={quote}torch.{kind}Tensor{quote} -> torch.set_default_dtype(torch.{kind.lower()})"
    for kind in ("Float", "Double") for quote in ("", "'")), since="2.1", fate=WARNS, unsure=True,
    advice="Use `torch.set_default_dtype` and `torch.set_default_device`."))
for name, first in (("autocast", ""), ("GradScaler", "init_scale=65536.0")):
    add(Call(f"torch.cuda.amp.{name}", f"{first} enabled=True", (
        f'{first} enabled=True -> torch.amp.{name}("cuda")', f'{first} -> torch.amp.{name}("cuda", enabled=enabled)'),
        since="2.4", fate=WARNS, advice=f'Use `torch.amp.{name}("cuda", ...)`.'))
for name, parameters, arguments in (
    ("add sub", "alpha other", "other, alpha=alpha"),
    ("addcmul addcdiv", "value tensor1 tensor2", "tensor1, tensor2, value=value"),
    ("addmm", "beta alpha mat1 mat2", "mat1, mat2, beta=beta, alpha=alpha"),
):
    for one in name.split():
        add(Call(f".{one}_", f"input {parameters}", (f"input.{one}_({arguments})",), True, since="1.5", fate=WARNS))
        add(Call(f"torch.{one}", f"input {parameters}" if one != "addmm" else "beta input alpha mat1 mat2",
                 (f"torch.{one}(input, {arguments})",), True, since="1.5", fate=WARNS))

# Keywords
SCHEDULERS = within("torch.optim.lr_scheduler", """ReduceLROnPlateau StepLR MultiStepLR ExponentialLR LambdaLR CyclicLR
    CosineAnnealingLR CosineAnnealingWarmRestarts OneCycleLR MultiplicativeLR LinearLR ConstantLR PolynomialLR""")
add(Keyword(SCHEDULERS, "verbose", since="2.7"))
add(Keyword(".cuda", "device_id", "device", since="0.3"))
add(Keyword("torch.normal", "means", "mean", since="0.4"))
add(Keyword("torchvision.datasets.LSUN", "db_path", "root", since="torchvision 0.2.1"))
add(Keyword(within("torchvision.utils", "make_grid save_image"), "range", "value_range", since="torchvision 0.14"))
add(Keyword(f"{VISION}.RandomAffine", "fillcolor", "fill", since="torchvision 0.14"))
add(Keyword(within(VISION, "RandomAffine RandomRotation"), "resample", "interpolation", since="torchvision 0.14"))
add(Keyword("torch.autograd.backward", "grad_variables", "grad_tensors", since="0.4", fate=WARNS))

# Defaults
add(Default("torch.linspace torch.logspace", "steps", 2, "100", since="1.11"))
add(Default("torch.stft", "return_complex", 9, "False", since="2.0"))
add(Default(".multinomial", "num_samples", 0, "1", since="0.4"))
add(Default(f"{F}.grid_sample", "align_corners", 4, "True", since="1.3", fate=DIFFERS))
add(Default(f"{F}.affine_grid", "align_corners", 2, "True", since="1.3", fate=DIFFERS))
add(Default(f"{F}.upsample {F}.interpolate", "align_corners", 4, "True", 3, since="0.4", fate=DIFFERS))
add(Default("torch.nn.Upsample", "align_corners", 3, "True", 2, since="0.4", fate=DIFFERS))
add(Default(f"{F}.pairwise_distance", "keepdim", 4, "True", since="0.4", fate=DIFFERS))
add(Default(within(F, "dropout dropout2d dropout3d"), "training", 2, "False", since="0.4.1", fate=DIFFERS, unsure=True,
            advice="It never dropped anything. Pass `training=False` to keep that, or `self.training` as was meant."))
add(Default("torch.utils.checkpoint.checkpoint", "use_reentrant", -1, "True", since="2.1", fate=WARNS))
add(Default("torch.utils.checkpoint.checkpoint_sequential", "use_reentrant", 3, "True", since="2.1", fate=WARNS))
add(Default("torch.meshgrid", "indexing", -1, '"ij"', since="1.10", fate=WARNS))

# Packages that are gone whole, with the release and what to do
PACKAGES = {
    "torch.legacy": ("1.0", "Port the model to `torch.nn`."),
    "torch._thnn": ("1.4", "Call `torch.nn.functional` in its place."),
    "torch.nn._functions": ("1.4", "Call `torch.nn.functional` in its place."),
}
# fmt: on

RENAMED = {row.old: row.new for row in SPELLINGS if isinstance(row, Name) and row.new and row.old[0] != "."}
