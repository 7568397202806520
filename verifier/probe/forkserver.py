"""Imports torch once, then forks for each run. The parent runs no tensor operation, or its children would hang.

Each line on standard input is a job. The replies are the child's process id, and then its exit status.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import sys
import threading
import types
from importlib.machinery import SourceFileLoader
from typing import Any, NoReturn

from .start import start


def serve(preloads: list[str]) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    del sys.path[0]  # the working folder of `python -c`
    for name in preloads:
        importlib.import_module(name)
    gc.freeze()
    print("ready", file=replies)
    while line := sys.stdin.readline():
        job = json.loads(line)
        child = os.fork()
        if child == 0:
            replies.close()
            _run(job)
        print(child, file=replies)
        print(_wait(child), file=replies)
    os._exit(0)


def _wait(child: int) -> int:
    while True:
        finished, status = os.waitpid(child, os.WNOHANG)
        if finished:
            return os.waitstatus_to_exitcode(status)
        if select.select([0], [], [], 0.005)[0]:  # nothing is sent during a job, so the verifier has died
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGKILL)
            os._exit(1)


def _run(job: dict[str, Any]) -> NoReturn:
    code = 1
    try:
        _become(job)
        code = _run_main(job["arguments"])
        vars(threading)["_shutdown"]()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


def _become(job: dict[str, Any]) -> None:
    os.setsid()
    os.chdir(job["cwd"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(job["output"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ.clear()
    os.environ.update(job["environment"])
    arguments = job["arguments"]
    first = os.getcwd() if arguments[0] == "-m" else os.path.dirname(os.path.realpath(arguments[0]))
    if _hides_loaded_module(first):
        os.execvp(job["command"][0], job["command"])
    sys.path.insert(0, first)
    start()


def _hides_loaded_module(folder: str) -> bool:
    """A fresh interpreter would import the project's `profile.py`, where this one already holds the library's."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    modules = {name[:-3] for name in names if name.endswith(".py")}
    packages = {name for name in names if os.path.exists(os.path.join(folder, name, "__init__.py"))}
    return any(name in sys.modules for name in (modules | packages) - {"__main__"})


def _run_main(arguments: list[str]) -> int:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    try:
        if arguments[0] == "-m":
            sys.argv = ["-m", *arguments[2:]]
            vars(runpy)["_run_module_as_main"](arguments[1])
        else:
            sys.argv = list(arguments)
            path = main.__file__ = os.path.abspath(arguments[0])
            main.__loader__ = loader = SourceFileLoader("__main__", path)
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        trace = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0
