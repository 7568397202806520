"""A command line's options, and the built-ins that turn a name into a class. A default is one possibility."""

from __future__ import annotations

from codemods.analysis.facts.arguments import Arguments
from codemods.analysis.facts.program import Method, Module, Namespace
from codemods.analysis.facts.values import NONE, Const, External, Sequence, Value, plain
from codemods.analysis.interpreter import attributes
from codemods.analysis.libraries.registry import CLASSES, models, register
from codemods.analysis.machine import Machine, Model

_GROUPS = ("add_argument_group", "add_mutually_exclusive_group")


@register(CLASSES, "argparse.ArgumentParser")
class ArgumentParser(Model):
    methods = ("add_argument", "set_defaults", "parse_args", "parse_known_args", *_GROUPS)
    defaults: tuple[tuple[str, Value], ...] = ()

    def call_method(self, m: Machine, method: Method, arguments: Arguments) -> Value:
        if method.name == "add_argument":
            self.defaults += ((_destination(arguments), arguments.value(-1, "default")),)
        elif method.name == "set_defaults":
            self.defaults += tuple((name, given.value) for name, given in arguments.keywords.items())
        elif method.name.startswith("parse"):
            return self._parsed() if method.name == "parse_args" else Sequence("tuple", (self._parsed(), plain()))
        return self if method.name in _GROUPS else NONE

    def _parsed(self) -> Value:
        parsed = plain()
        for name, default in self.defaults:
            if isinstance(default, Const) and isinstance(default.value, str):
                option = parsed.members[name] = plain()
                option.holder, option.default = parsed, default.value
        return parsed


def _destination(arguments: Arguments) -> str:
    given = [arguments.value(-1, "dest"), *(value for value, _ in arguments.positional)]
    flags = [value.value for value in given if isinstance(value, Const) and isinstance(value.value, str)]
    flags.sort(key=lambda flag: flag.startswith("-") and not flag.startswith("--"))
    return flags[0].lstrip("-").replace("-", "_") if flags else ""


@models("argparse.ArgumentParser")
def _parser(m: Machine, arguments: Arguments) -> Value:
    return ArgumentParser(None, m.site)


@models("globals")
def _globals(m: Machine, arguments: Arguments) -> Value:
    return Namespace(Module(m.frame.source.path))


@models("vars")
def _vars(m: Machine, arguments: Arguments) -> Value | None:
    holder = arguments.value(0)
    return Namespace(holder) if isinstance(holder, Module | External) else None


@models("eval")
def _eval(m: Machine, arguments: Arguments) -> Value | None:
    """Of a bare name, as a way to choose a class."""
    text = arguments.value(0)
    name = text.value if isinstance(text, Const) else getattr(text, "default", None)
    is_name = isinstance(name, str) and name.isidentifier() and len(arguments.all()) == 1
    return attributes.named(m, Module(m.frame.source.path), text) if is_name else None


@models("importlib.import_module")
def _import(m: Machine, arguments: Arguments) -> Value | None:
    name = arguments.value(0, "name")
    if not isinstance(name, Const) or not isinstance(name.value, str) or name.value.startswith("."):
        return None
    return m.modules.find(m.frame.source, name.value)
