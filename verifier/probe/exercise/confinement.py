"""Keeps a unit from the network, from starting processes, from the command line and from using up the memory."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import sys
from typing import Any

MEMORY = 4 * 2**30  # bytes, on top of what torch holds
_NETWORK = ("socket.connect", "socket.bind", "socket.send", "socket.getaddrinfo", "socket.gethostbyname")
_PROCESSES = ("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.startfile")
_PROCESSES += ("_winapi.CreateProcess",)  # type: ignore[assignment]
_FREQUENT = {"object.__getattr__", "builtins.id", "sys._getframe"}  # the probe raises several for each operation
_BY_TYPE = {int: 4, float: 0.1}


def confine() -> None:
    sys.addaudithook(_refuse)
    with contextlib.suppress(ImportError):  # `multiprocessing` calls it without an audit event
        vars(importlib.import_module("_posixsubprocess"))["fork_exec"] = lambda *_: _refuse("os.fork", ())
    if sys.platform == "linux":
        _limit_memory()
    _parse_defaults()


def _refuse(event: str, _arguments: tuple[Any, ...]) -> None:
    if event in _FREQUENT:
        return
    if event.startswith(_NETWORK):
        raise PermissionError("a unit may not use the network")
    if event.startswith(_PROCESSES):
        raise PermissionError("a unit may not start a process")


def _limit_memory() -> None:
    import resource

    with open("/proc/self/statm", encoding="ascii") as file:
        limit = int(file.read().split()[5]) * resource.getpagesize() + MEMORY
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _parse_defaults() -> None:
    """There is no command line, so an option that is required gets a value of its type."""
    parse = argparse.ArgumentParser.parse_known_args
    del sys.argv[1:]

    def parse_leniently(parser: Any, args: Any = None, namespace: Any = None) -> Any:
        for action in (action for action in parser._actions if action.required and not args):
            action.required = False
            if action.default is None:
                action.default = next(iter(action.choices)) if action.choices else _BY_TYPE.get(action.type, "")
        return parse(parser, args, namespace)

    setattr(argparse.ArgumentParser, "parse_known_args", parse_leniently)  # noqa: B010  (a type checker refuses it)
