"""Lets code that hard-codes CUDA fall back on the CPU. With a GPU, every rewrite does what the old code did.

The device is chosen by a function and not by a global, since asking for CUDA at import time would fix the visible
GPUs before the program sets `CUDA_VISIBLE_DEVICES`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codemods.analysis.modules import Modules
from codemods.analysis.resolution import Resolved
from codemods.findings import Guess, Rewrite
from codemods.repairs.migration import guards, imports, switches, uses
from codemods.rewrites import builders
from codemods.rewrites.kinds import Insert, Respell
from codemods.source.blocks import blocks_of
from codemods.syntax import tree
from codemods.syntax.scopes import Scope, last_name

_ASKING = frozenset({"is_available", "is_cuda", "device_count"})
_IDLE = frozenset({"set_device", "synchronize", "reset_peak_memory_stats", "reset_max_memory_allocated"})
_NAMING = frozenset({"current_device", "get_device_name"})
_WORDS = _IDLE | _NAMING | {"cuda", "device"}
_TAKERS = frozenset({"device", "map_location", "to", "type", "set_default_tensor_type"})
_OF_VALUES = frozenset({"isinstance", "is_tensor", "hasattr", "type"})
_CHOOSER = "pick_device"
_DEFINITION = """

def {name}(gpu=None):
\tif not {torch}.cuda.is_available():
\t\treturn {torch}.device("cpu")
\treturn {torch}.device("cuda" if gpu is None else gpu)
"""


class Use(NamedTuple):
    at: Resolved
    message: str
    rewrites: Sequence[Rewrite | None]
    guess: Guess | None = None
    is_switch: bool = False  # an option may turn it off


def hard_coded(modules: Modules, module: Scope) -> Iterator[Use]:
    for scope in module.descendants():
        for node in uses.own_nodes(scope):
            at = Resolved(module.source, node, modules=modules, around=scope)
            word = last_name(at.source, node)
            if word == "is_available":
                yield from _test_of_cuda(at)
            elif word == "get_device":
                yield from _index_as_device(at)
            elif _is_cuda(at, node) and not _is_guarded(at):
                switch = _switch_over(at)
                yield from _switched(at, switch) if switch else _use(at)


def _use(at: Resolved) -> Iterator[Use]:
    return _text(at) if isinstance(at.node, ast.Constant) else _name(at)


def _is_cuda(at: Resolved, node: ast.AST) -> bool:
    if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
        return text.partition(":")[0] == "cuda" or (text.startswith("torch.cuda.") and text.endswith("Tensor"))
    word = last_name(at.source, node)
    is_candidate = word.endswith("Tensor") or word in _WORDS
    return is_candidate and any(name == ".cuda" or name.startswith("torch.cuda.") for name in uses.names(at, node))


def _needs_cuda(at: Resolved, *nodes: ast.AST) -> bool:
    return any(_is_cuda(at, inner) for node in nodes for inner in ast.walk(node))


def _only_moves(at: Resolved, statement: ast.stmt) -> bool:
    """It moves what there already is, and makes nothing."""
    if isinstance(statement, ast.Assert):
        return guards.asks(at, statement.test, _ASKING, 0)
    value = getattr(statement, "value", None)
    parts = value.elts if isinstance(value, ast.Tuple) else [value] if value else []
    callees = [part.func if isinstance(part, ast.Call) else part for part in parts]
    makes = any(isinstance(getattr(callee, "value", None), ast.Call) for callee in callees)
    return bool(callees) and not makes and all(_is_cuda(at, callee) for callee in callees)


def _is_guarded(at: Resolved) -> bool:
    return any(guards.asks(at, test, _ASKING) for test in guards.tests_over(at))


def _switch_over(at: Resolved) -> ast.If | ast.IfExp | None:
    """The branch around it that is there only to choose the device."""
    for outer in tree.ancestors(at.source, at.node):
        if not isinstance(outer, ast.If | ast.IfExp) or tree.contains(outer.test, at.node):
            continue
        if any(last_name(at.source, node) in _OF_VALUES for node in ast.walk(outer.test)):
            continue
        if isinstance(outer, ast.IfExp):
            if _needs_cuda(at, outer.body) != _needs_cuda(at, outer.orelse):
                return outer
            continue
        arms = [arm for arm in blocks_of(outer) if _needs_cuda(at, *arm)]
        if len(arms) == 1 and 2 * sum(_only_moves(at, statement) for statement in arms[0]) > len(arms[0]):
            return outer
    return None


def _switched(at: Resolved, branch: ast.If | ast.IfExp) -> Iterator[Use]:
    """Its default may be the GPU. The branch may do more than it seems to, so only a choice of names is overruled."""
    wanted = _needs_cuda(at, *(branch.body if isinstance(branch, ast.If) else [branch.body]))
    if wanted and switches.is_off(at, branch.test):
        return
    found = list(_use(at))
    if isinstance(branch, ast.IfExp) and _is_choice_of_names(at, branch):
        available, needed = _available(at)
        rewrites = [switches.only_with(at, branch.test, available, wanted=wanted), *needed]
        found = [Use(uses.moved(at, branch.test), "this may choose CUDA where there is none", rewrites)]
    yield from (use._replace(guess=use.guess or Guess.INTENT, is_switch=True) for use in found)


def _is_choice_of_names(at: Resolved, choice: ast.IfExp) -> bool:
    """As in `"cuda" if fast else "cpu"`."""
    arms = (choice.body, choice.orelse)
    texts = (str(arm.value) if isinstance(arm, ast.Constant) else last_name(at.source, arm) for arm in arms)
    return at.node in arms and all(text.endswith("Tensor") or text.startswith(("cuda", "cpu")) for text in texts)


def _available(at: Resolved) -> tuple[str, tuple[Rewrite | None, ...]]:
    name, needed = imports.spelled(at, "torch.cuda.is_available")
    return f"{name}()", needed


def _chooser(at: Resolved) -> tuple[str, list[Rewrite | None]]:
    """The function's name, and what defines it if this file does not yet."""
    file, (torch, needed) = uses.file_of(at.around), imports.spelled(at, "torch")
    for child in file.children:
        is_ours = ast.dump(child.node) == ast.dump(
            ast.parse(_DEFINITION.format(name=child.name or "_", torch=torch)).body[0]
        )
        if is_ours and tree.start_of(child.node) < tree.start_of(at.node):
            return child.name, []
    name, last = tree.unused_name(at.source, _CHOOSER), imports.last_import(at.source, at.node)
    code = "import torch\n" * bool(needed) + _DEFINITION.format(name=name, torch=torch)
    if last is None or None in needed:
        return name, [None]
    blank = [not at.source.line_text((last.end_lineno or 0) + below).strip() for below in (1, 2)]
    code = code.rstrip("\n") + "\n" * (0 if all(blank) else 1 if blank[0] else 2)
    return name, [Insert(at.source.range_of(last), code, after=True)]


def _name(at: Resolved) -> Iterator[Use]:
    node, outer, name = at.node, uses.parent(at), next(iter(uses.names(at)), "")
    call = outer if isinstance(outer, ast.Call) and outer.func is node else None
    word, (available, needed) = name.removeprefix("torch.cuda."), _available(at)
    if name == ".cuda" and call is not None:
        guess = Guess.FACT if any(uses.methods_named(at, "cuda")) else None
        yield Use(uses.moved(at, call), "`.cuda()` raises without a GPU", _moved(at, call), guess)
    elif name.startswith("torch.cuda.") and name.endswith("Tensor") and not _is_compared(at, outer):
        plain = imports.spelled(at, name.replace(".cuda", ""), node)[0]
        rewrite = builders.template(at.source, node, f"{tree.dotted(node)} if {available} else {plain}")
        yield Use(at, f"`{name}` cannot be made without a GPU", [rewrite, *needed])
    elif word in _NAMING and call is not None:
        rewrite = builders.template(at.source, call, f'__0 if {available} else "cpu"', call)
        yield Use(at, f"`{name}` raises without a GPU", [rewrite, *needed], Guess.FACT)
    elif word in _IDLE and call is not None and getattr(at.statement, "value", None) is call:
        start, indent = at.source.range_of(at.statement)[0], imports.indent_of(at.source, at.statement)
        header = f"if {available}:{imports.separator(at.source, at.statement)}{at.source.indent_unit}"
        later = (s for s in at.around.statements if tree.start_of(s) > tree.start_of(at.statement))
        is_alone = indent is not None and all(s.lineno != at.statement.end_lineno for s in later)
        yield Use(
            at, f"`{name}` raises without a GPU", [Respell((start, start), header) if is_alone else None, *needed]
        )
    elif name == "torch.cuda.device" and call is not None and len(call.args) == 1:
        rewrite = builders.template(at.source, call.args[0], f"__0 if {available} else -1", call.args[0])
        if not guards.asks(at, call.args[0], _ASKING):
            yield Use(at, f"`{name}` raises without a GPU", [rewrite, *needed])


def _is_compared(at: Resolved, outer: ast.AST) -> bool:
    if isinstance(outer, ast.Tuple):
        outer = tree.parent_of(at.source, outer)
    return isinstance(outer, ast.Compare) or (
        isinstance(outer, ast.Call) and "builtins.isinstance" in uses.names(at, outer)
    )


def _moved(at: Resolved, call: ast.Call) -> list[Rewrite | None]:
    source, (chooser, rewrites) = at.source, _chooser(at)
    if uses.is_open(call) or len(call.args) > 1 or any(w.arg not in ("device", "non_blocking") for w in call.keywords):
        return [None]
    end = source.range_of(call.func)[1]
    rewrites.append(Respell((end - len("cuda"), end), "to"))
    if gpu := uses.argument(call, 0, "device"):
        return [*rewrites, builders.template(source, gpu, f"{chooser}(__0)", gpu)]
    opening = source.text.index("(", end) + 1
    return [*rewrites, Respell((opening, opening), f"{chooser}()" + ", " * bool(call.keywords))]


def _text(at: Resolved) -> Iterator[Use]:
    """A device or a type by its name, where it is given to something that takes one."""
    node, outer, file = at.node, uses.parent(at), uses.file_of(at.around)
    text, (available, needed) = str(getattr(node, "value", "")), _available(at)
    if isinstance(outer, ast.Attribute | ast.BinOp | ast.JoinedStr):  # "cuda:{}".format(gpu), and the like
        node = tree.parent_of(at.source, outer) if isinstance(outer, ast.Attribute) else outer
        outer = tree.parent_of(at.source, node)
    taker = outer.arg if isinstance(outer, ast.keyword) else last_name(at.source, getattr(outer, "func", None))
    # A default is worked out early, which would fix the visible GPUs before the program chooses them.
    is_default = (
        taker == "default" or isinstance(outer, ast.FunctionDef | ast.arguments)
    ) and "environ" not in file.words
    if is_default or isinstance(outer, ast.Assign) or taker in _TAKERS:
        plain = text.replace(".cuda", "") if text.startswith("torch.") else "cpu"
        rewrite = builders.template(at.source, node, f'__0 if {available} else "{plain}"', node)
        guess, message = None if taker in _TAKERS else Guess.FACT, "this names CUDA, with no choice of the CPU"
        if "torch" in file.packages:
            yield Use(uses.moved(at, node), message, [rewrite, *needed], guess, is_default)


def _test_of_cuda(at: Resolved) -> Iterator[Use]:
    if "torch.cuda.is_available" not in uses.names(at):
        return
    outer = uses.parent(at)
    if getattr(outer, "test", None) is at.node or isinstance(outer, ast.BoolOp | ast.UnaryOp):
        rewrite = builders.template(at.source, at.node, "__0()", at.node)
        yield Use(at, "`is_available` is not called, so this test is always true", [rewrite])
    elif removal := switches.without_insisting(at, outer):
        around = uses.moved(at, at.statement)
        tests = list(guards.tests_over(around))
        if not (_is_guarded(around) or any(switches.is_off(at, test) for test in tests)):
            yield Use(at, "the program stops here without a GPU", [removal], Guess.INTENT, bool(tests))


def _index_as_device(at: Resolved) -> Iterator[Use]:
    """`x.get_device()` is -1 on the CPU, which names no device."""
    match call := uses.parent(at):
        case ast.Call(ast.Attribute(tensor), []) if uses.names(at) == [".get_device"]:
            outer = tree.parent_of(at.source, call)
            taker = getattr(outer, "arg", None) or last_name(at.source, getattr(outer, "func", None))
            if taker in ("to", "device") and not _is_guarded(at) and not any(uses.methods_named(at, "get_device")):
                rewrite = builders.template(at.source, call, "__0.device", tensor)
                yield Use(uses.moved(at, call), "`get_device()` names no device on the CPU", [rewrite])
