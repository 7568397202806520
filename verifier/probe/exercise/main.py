"""Does one job for one unit, and writes the answer to the run's record."""

from __future__ import annotations

import atexit
import base64
import functools
import importlib
import os
import pickle
import sys
import types
import warnings
from typing import Any

import torch

from ..config import Config
from ..log import Log
from ..observe.private import internals
from ..sites import Sites
from . import differences, stand_ins, template
from .choices import Choices
from .clearing import Clearing
from .confinement import confine
from .effects import Effects
from .loading import Project, UndefinedError
from .plans import GLOBALS, Code
from .search import Found, Search, is_usable
from .targets import NotDrivableError, Target
from .trials import CPU_SECONDS, MOST_WEIGHTS, Result, Stage, TooLarge, TooSlow, Trials, time_limit


def main(job: dict[str, Any]) -> None:
    """`job["task"]` is "search", "clear", "run" or "differences"."""
    config = Config.from_environment()
    assert config is not None
    log, project = Log(config.output), Project(Sites(config.root))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    confine()
    sys.path[:1] = [os.path.normpath(os.path.join(config.root, folder)) for folder in job["search_path"]]
    sys.meta_path.insert(0, project)
    _refuse_training_while_loading(project)
    if job["task"] in ("search", "clear"):
        try:
            _search(job, project, log)
        except NotDrivableError as error:
            log.write("not-driven", reason=str(error))
        os._exit(0)  # the recorder has nothing to add
    module = importlib.import_module(job["module"])  # so that a saved test has no need to load a script by itself
    driver = _load_driver(os.path.join(config.root, job["driver"]))
    if job["task"] == "differences":
        with time_limit():
            log.write("differences", **differences.compare(driver, project.sites))
        return
    atexit.register(lambda: log.write("stand-ins", packages=sorted(stand_ins.used)))
    Effects(driver, module, log)
    for name, test in list(driver.items()):
        if name.startswith("test") and isinstance(test, types.FunctionType) and test.__globals__ is driver:
            test()


def _search(job: dict[str, Any], project: Project, log: Log) -> None:
    try:
        with time_limit():
            target = Target(job["module"], job["name"])
    except NotDrivableError:
        raise
    except (Exception, TooSlow) as error:
        raise NotDrivableError(f"loading it {_failure(Result(error=error), project)}") from None
    trials, contents = Trials(target, project), vars(target.source)["__builtins__"]
    search = Search(target, trials, Choices(target, project, job["hints"]))

    def write(found: Found, unsure: set[str]) -> None:
        (plan, style, _), result = found
        lines: dict[str | None, list[int]] = {}
        for filename, line in sorted(result.lines):
            lines.setdefault(project.sites.path_of(filename), []).append(line)
        missing = result.stand_ins | (stand_ins.missing_bases(target.object) if target.is_built else set())
        if target.is_module:  # its layers are part of what is judged, unlike the model that a function trains
            made_up = (pair for values in plan[GLOBALS].values() for pair in values.items())
            missing |= {name for name, value in made_up if isinstance(value, Code)}
        standard, imports, body = template.driver_source(target, plan, style)
        log.write(
            "driver",
            standard=standard,
            imports=imports,
            body=body,
            script_values=contents.values_run() if contents.definitions.is_script() else None,
            module=target.module,
            call=template.call_text(target, plan),
            lines=lines,
            files=[project.sites.path_of(filename) for filename in project.modules],
            stand_ins=sorted(missing),
            has_gradient=result.has_gradient,
            cut=result.cut and f"{project.sites.path_of(result.cut[0])}:{result.cut[1]}",
            trains=bool(style.own_steps),
            is_function=target.is_function_class,
            is_old_function=target.is_old_function,
            unsure=sorted(unsure),
            state=base64.b64encode(pickle.dumps((found[0], target.skips_init))).decode(),
        )

    if job["task"] == "clear":
        attempt, target.skips_init = pickle.loads(base64.b64decode(job["state"]))
        write(*Clearing(target, trials, search, job["ignored"], job["proven"], job["is_outermost"]).clear(attempt))
        return
    found = search.first()
    if not is_usable(found[1]):
        stage = "building it" if found[1].stage is Stage.BUILD else "calling it"
        raise NotDrivableError(f"{stage} {_failure(found[1], project)}")
    write(found, set())
    for other in search.reaching(found, str(target.source.__file__), set(job["wanted"])):
        write(other, set())


def _failure(result: Result, project: Project) -> str:
    error = result.error
    place = "".join(f" at {project.sites.path_of(filename)}:{line}" for filename, line in result.frames[:1])
    if error is None:
        return "gives NaN on all the inputs that were tried"
    if isinstance(error, TooLarge):
        return f"takes over {MOST_WEIGHTS // 10**6} million weights"
    if isinstance(error, TooSlow):
        return f"hangs or takes over {CPU_SECONDS} seconds{place}"
    if isinstance(error, SystemExit):
        return f"exits the interpreter{place}"
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        return f"runs out of memory{place}"
    error = error.__cause__ or error if isinstance(error, UndefinedError) else error
    missing = f"; {', '.join(sorted(result.stand_ins))} is not installed" if result.stand_ins else ""
    return f"raises {type(error).__name__}{place}: {str(error).strip().partition(chr(10))[0][:160]}{missing}"


def _load_driver(path: str) -> dict[str, Any]:
    driver = {"__name__": "driver", "__file__": path}
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec", dont_inherit=True), driver)
    return driver


def _refuse_training_while_loading(project: Project) -> None:
    """A global such as `best = train()` is a script's own work."""
    backward: Any = torch.Tensor.backward

    @functools.wraps(backward)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if project.depth:
            raise RuntimeError("a definition may not train")
        return backward(*args, **kwargs)

    internals.Tensor.backward = guarded
