"""The program's own parts: its running functions, the places in them, and its classes and objects."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from codemods.analysis.facts.arguments import Argument
from codemods.analysis.facts.values import Cells, Const, External, Mapping, Sequence, Value
from codemods.findings import Span
from codemods.source.text import Source
from codemods.syntax.scopes import Scope


class Frame:
    """One activation of a function, or of a file's top level."""

    lazy = False  # its names are worked out on first use, from the statements that bind them

    def __init__(self, scope: Scope, parent: Frame | None, caller: Site | None, function: Function | None) -> None:
        self.scope, self.parent, self.caller, self.function = scope, parent, caller, function
        self.source: Source = scope.source
        self.cells: Cells = {}
        self.depth: int = caller.frame.depth + (not (function and function.is_wrapper)) if caller else 0
        self.receiver: Value | None = None
        self.redirected: dict[str, Frame] = {}  # by `global` and `nonlocal`
        self.skipped: list[ast.AST] = []  # arms that a known condition ruled out
        self.yielded: list[Value] = []


class Site(NamedTuple):
    frame: Frame
    node: ast.AST
    statement: ast.stmt

    @property
    def source(self) -> Source:
        return self.frame.source

    @property
    def span(self) -> Span:
        """Its range. For a place inside a stub, the range of the call that entered the stub."""
        site = next((site for site in self.stack() if not site.source.is_stub), self)
        return site.source.span_of(site.node)

    def stack(self) -> Iterator[Site]:
        site: Site | None = self
        while site is not None:
            yield site
            site = site.frame.caller

    def within(self, frame: Frame) -> Site | None:
        """The site in `frame` that led to this one, if `frame` is on its stack."""
        return next((site for site in self.stack() if site.frame is frame), None)

    def common_frame(self, other: Site) -> Frame | None:
        return next((site.frame for site in self.stack() if other.within(site.frame)), None)


class Use(Enum):
    """How a chain of callers runs a function."""

    WITHOUT_GRADIENTS = auto()
    WITH_GRADIENTS = auto()
    FOR_ITS_EFFECT = auto()  # its own caller drops what it returns
    IN_TRAINING = auto()  # and from a `forward`, or from code that backpropagates
    BEFORE_BACKWARD = auto()  # the second of those


class Callers(Protocol):
    """What the code around a function says of it, going by names alone. Each answer is worked out when asked for."""

    @property
    def uses(self) -> frozenset[Use]: ...
    def detach(self, parameter: str) -> bool: ...
    def resets(self, holder: Class, name: str, ran: set[tuple[str, int]], *, outsiders: bool) -> bool: ...


@dataclass(eq=False)
class Function(Value):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    frame: Frame  # where it was defined
    owner: Class | None = None
    binding: str = "function"  # or "staticmethod", "classmethod", "property"
    recording: Const | None = None  # the gradient mode that a decorator runs it in, which may be an unknown one
    cached: Site | None = None  # the decorator that memoises it
    replaced: bool = False  # a decorator replaces or compiles it, so a call need not run its body
    is_wrapper: bool = False  # a decorator put it in another function's place
    assumed: dict[str, Value] | None = None  # its arguments, when it is run with no caller in view
    callers: Callers | None = None  # likewise


@dataclass(eq=False)
class Class(Value):
    node: ast.ClassDef
    frame: Frame
    scope: Scope
    members: Cells = field(default_factory=dict)
    ancestry: list[Value] | None = None


@dataclass(eq=False)
class Module(Value):
    path: str


class Instance(Value):
    """An object of a project class (`cls`), of a library's class, or of both. Libraries subclass it through `Model`."""

    pending: Callable[[str], Value | None] | None = None  # works out an attribute on first use
    passes_over: Callable[[ast.stmt], bool] | None = None  # which statements of its methods to leave out for now
    open = False  # it may have attributes that are not known
    members: Sequence | Mapping | None = None  # of a container, such as `nn.ModuleList`
    is_optimizer = False
    is_wrapped = False  # for parallel training, so a variable that seems to hold it may not have its attributes

    def __init__(self, cls: Class | None, site: Site | None, library_class: str | None = None) -> None:
        self.cls, self.site, self.library_class = cls, site, library_class
        self.cells: Cells = {}
        self.settings: dict[str, Argument] = {}  # what a library's constructor was given


@dataclass(eq=False)
class Bound(Value):
    receiver: Value
    function: Function
    name: str = ""


@dataclass(eq=False)
class Method(Value):
    """A method that the analysis models, or does not know, not yet called."""

    receiver: Value
    name: str
    expression: ast.expr | None = None


@dataclass(eq=False)
class Namespace(Value):
    """The `__dict__` of a module, or the `globals()` of a file."""

    holder: Module | External


class Registry(Mapping):
    """A file's empty dict, which decorators in files that were not run may have filled."""

    def __init__(self, frame: Frame, name: str) -> None:
        super().__init__({}, True)
        self.frame, self.name = frame, name


def members_of(value: Value) -> Value:
    """A torch container's own list or dict, and any other value itself."""
    return value.members or value if isinstance(value, Instance) else value
