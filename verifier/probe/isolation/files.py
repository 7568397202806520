"""Keeps Python's own writes off the user's files, where the kernel does not.

Large files are links in the shadow tree, so a link is replaced by a copy before anything is written through it. A path
that names a real folder is turned into the shadow's, for reading too, or the program would not find what it wrote.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable
from typing import Any

from ..config import Config, is_installed, is_under

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
# Audit events that change a folder's entries: the positions of each path, and of the folder that it is relative to.
_ENTRY_EVENTS = {
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.mkdir": ((0, 2),),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
}
_CONTENT_EVENTS = {"os.truncate", "os.chmod", "os.chown", "os.utime", "os.rmdir", "shutil.rmtree", "sqlite3.connect"}
_CONTENT_EVENTS |= {"os.chdir"}  # or relative paths would lead into the real folder
_REDIRECTED = {
    **dict.fromkeys(("open", "mkdir", "remove", "unlink", "rmdir", "chmod", "utime", "truncate"), 1),
    **dict.fromkeys(("stat", "access", "listdir", "scandir", "chdir"), 1),
    **dict.fromkeys(("rename", "replace"), 2),
}


def move_across_mounts() -> None:
    """An overlay is a file system of its own, and without privileges it cannot rename a folder that it did not make."""

    def moving(rename: Callable[..., None]) -> Callable[..., None]:
        def move(src: Any, dst: Any, **folders: Any) -> None:
            try:
                rename(src, dst, **folders)
            except OSError as error:
                if error.errno != errno.EXDEV or any(folder is not None for folder in folders.values()):
                    raise
                if os.path.isdir(src) and not os.path.islink(src):
                    with contextlib.suppress(FileNotFoundError):
                        os.rmdir(dst)
                    shutil.copytree(src, dst, symlinks=True)
                    shutil.rmtree(src)
                else:
                    staged = f"{os.fsdecode(dst)}.{os.getpid()}.staged"
                    shutil.copy2(src, staged, follow_symlinks=False)
                    rename(staged, dst)
                    os.unlink(src)

        return move

    for name in ("rename", "replace"):
        _patch(name, moving(getattr(os, name)))


class FileGuard:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._twins = {**config.mirrors, **dict.fromkeys(config.originals, config.root)}
        self._state = threading.local()

    def install(self) -> None:
        sys.addaudithook(self._audit)
        for module in (builtins, io):
            vars(module)["open"] = _BuiltIn(module.open, self._redirecting(module.open, 1))
        lstat, stat = os.lstat, os.stat

        def lstat_of_twin(path: Any, **folder: Any) -> os.stat_result:
            twin = self.redirect(path)
            return lstat(path, **folder) if twin is path else stat(twin)  # the real file is no link

        _patch("lstat", lstat_of_twin)
        for name, count in _REDIRECTED.items():
            _patch(name, self._redirecting(getattr(os, name), count))

    def redirect(self, path: Any) -> Any:
        """The shadow's twin of an absolute path into a real folder; anything else as it came."""
        text = os.fspath(path) if isinstance(path, (str, os.PathLike)) else None
        if not isinstance(text, str) or not os.path.isabs(text) or getattr(self._state, "busy", False):
            return path
        return self._twin_of(os.path.normpath(text)) or path

    def before_native_write(self, path: Any) -> Any:
        """For writers in C++, which raise no audit event. Returns the path to write to."""
        path = self.redirect(path)
        self._audit("open", (path, "w", os.O_WRONLY | os.O_TRUNC))
        return path

    def _redirecting(self, function: Callable[..., Any], paths: int) -> Callable[..., Any]:
        return lambda *args, **kwargs: function(*map(self.redirect, args[:paths]), *args[paths:], **kwargs)

    def _twin_of(self, path: str) -> str | None:
        if is_under(path, os.path.dirname(self._config.area)) or is_installed(path):
            return None
        real = path
        while real not in self._twins and real != os.path.dirname(real):
            real = os.path.dirname(real)
        return self._twins[real] + path[len(real) :] if real in self._twins else None

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & _WRITING:
                self._protect(arguments[0], follows=True, keeps=not arguments[2] & os.O_TRUNC)
        elif event in _ENTRY_EVENTS:
            for path, folder in _ENTRY_EVENTS[event]:
                if arguments[folder] in (None, -1):
                    self._protect(arguments[path], follows=False, keeps=True)
        elif event in _CONTENT_EVENTS:
            self._protect(arguments[0], follows=True, keeps=True)

    def _protect(self, path: Any, *, follows: bool, keeps: bool) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)) or getattr(self._state, "busy", False):
            return
        self._state.busy = True
        try:
            full = os.path.abspath(os.fsdecode(path))
            if is_under(full, self._config.area):
                self._break_links(full if follows else os.path.dirname(full), keeps)
            reached = os.path.realpath(full) if follows else os.path.realpath(os.path.dirname(full))
            if self._twin_of(reached) is not None:
                raise PermissionError(f"gradmend does not let the program change {full}; give it a relative path")
        finally:
            self._state.busy = False

    def _break_links(self, path: str, keeps: bool) -> None:
        current = self._config.area
        for part in os.path.relpath(path, current).split(os.sep):
            current = os.path.join(current, part)
            if not os.path.islink(current):
                continue
            target = os.path.normpath(os.path.join(os.path.dirname(current), os.readlink(current)))
            if is_under(target, self._config.area):
                if os.path.exists(target):
                    self._break_links(target, keeps)
                    current = target
            else:
                _replace_link(current, os.path.realpath(current), keeps)


def _replace_link(link: str, target: str, keeps: bool) -> None:
    if os.path.exists(target) and not (os.path.isdir(target) or os.path.isfile(target)):
        return  # a device or a pipe
    staged = f"{link}.{os.getpid()}.staged"
    if os.path.isdir(target):
        os.mkdir(staged)
        for name in os.listdir(target):
            os.symlink(os.path.join(target, name), os.path.join(staged, name))
    elif keeps and os.path.exists(target):
        shutil.copyfile(target, staged)
    else:
        open(staged, "wb").close()
    try:
        if os.path.isdir(staged):
            os.unlink(link)
        os.replace(staged, link)
    except OSError:  # another rank broke the link first
        shutil.rmtree(staged, ignore_errors=True)


def _patch(name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(os, name)
    setattr(os, name, _BuiltIn(original, replacement))
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in supported:
            supported.add(getattr(os, name))


class _BuiltIn:
    """Not a function, because a built-in one that is stored on a class does not bind."""

    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        self.__wrapped__ = original
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__ = original.__module__
        self._replacement = replacement

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__
