"""Starts each run as its child, and ends all that the run leaves behind. Linux only.

It imports torch once where the command allows that. It runs no tensor operation, or its children would hang. Each line
on standard input is a job. The replies are the child's process id, and then its exit status. For runs side by side it
forks into lanes, each of which is such a server on a pair of pipes of its own.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import ctypes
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
import weakref
from importlib.machinery import SourceFileLoader
from typing import Any, NoReturn

from .config import NOT_ISOLATED, NOT_STARTED
from .isolation import mounts
from .start import start

_SET_CHILD_SUBREAPER = 36  # a daemon that leaves its parent becomes a child of this process


def serve(arguments: list[str]) -> None:
    """The descriptors of each lane's jobs and replies, as JSON, and then the modules to import."""
    lanes, preloads = json.loads(arguments[0]), arguments[1:]
    if sys.path[0] == "":  # the working folder of `python -c`
        del sys.path[0]
    for name in preloads:
        with contextlib.suppress(Exception):  # the run will meet it again, and report it
            importlib.import_module(name)
    with contextlib.suppress(KeyError):  # each run would spend 40 ms on unregistering torch's operators
        for finalizer in vars(weakref.finalize)["_registry"]:
            finalizer.atexit = False
    gc.freeze()
    replies = os.fdopen(_take_lane(lanes), "w", buffering=1)
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    print("ready", file=replies)
    while line := sys.stdin.readline():
        job = json.loads(line)
        if job["unit_code"]:
            _parse_ahead(job["unit_code"].encode("latin-1"))
        child = os.fork()
        if child == 0:
            replies.close()
            _run(job)
        try:
            print(child, file=replies)
            status = _wait(child)
        finally:
            _end_descendants()
        print(status, file=replies)
    os._exit(0)


def _parse_ahead(code: bytes) -> None:
    with contextlib.suppress(Exception):  # the run will meet it again, and report it
        sys.modules[f"{__package__}.exercise.definitions"].definitions_in(code)
    gc.freeze()


def _take_lane(lanes: list[list[int]]) -> int:
    """Returns its descriptor for replies. A lane ends all its descendants, so none may be another's parent."""
    own = next((lane for lane in lanes if len(lanes) == 1 or os.fork() == 0), None)
    for descriptor in (descriptor for lane in lanes if lane is not own for descriptor in lane):
        os.close(descriptor)
    if own is None:
        for _ in lanes:
            os.wait()
        os._exit(0)
    os.dup2(own[0], 0)
    os.close(own[0])
    os.set_inheritable(own[1], False)
    return own[1]


def _wait(child: int) -> int:
    while True:
        finished, status = os.waitpid(-1, os.WNOHANG)
        if finished == child:
            return os.waitstatus_to_exitcode(status)
        if not finished and select.select([0], [], [], 0.005)[0]:  # nothing is sent during a job: the verifier is gone
            return -signal.SIGKILL


def _end_descendants() -> None:
    """The children of each one that is killed become this process's own."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for name in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as status:
                    if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(name), signal.SIGKILL)
            os.waitpid(-1, 0)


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
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(job["output"], os.O_WRONLY)
    os.dup2(output, 1)
    os.dup2(output, 2)
    try:
        if job["mounts"]:
            mounts.enter(job["mounts"])
        os.chdir(job["cwd"])
    except OSError as error:
        _give_up(job, NOT_ISOLATED, error)
    os.environ.clear()
    os.environ.update(job["environment"])
    arguments = job["arguments"]
    if not arguments or not (arguments[0] == "-m" or os.path.isfile(arguments[0])):
        _execute(job)
    first = os.getcwd() if arguments[0] == "-m" else os.path.dirname(os.path.realpath(arguments[0]))
    search = [os.path.abspath(entry) for entry in os.environ["PYTHONPATH"].split(os.pathsep)[1:]]
    if any(_hides_loaded_module(folder) for folder in (first, *search) if folder not in sys.path):
        _execute(job)
    sys.path[:] = [first, *dict.fromkeys([*search, *sys.path])]
    importlib.invalidate_caches()
    start()


def _execute(job: dict[str, Any]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a shell would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(job["command"][0], job["command"])
    except OSError as error:
        _give_up(job, NOT_STARTED, error)


def _give_up(job: dict[str, Any], marker: str, error: OSError) -> NoReturn:
    with open(os.path.join(job["records"], marker), "w", encoding="utf-8") as file:
        file.write(error.strerror or str(error))
    os._exit(127)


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
