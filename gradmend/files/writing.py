"""Writes a fixed file so that it is wholly old or wholly new, whatever happens."""

from __future__ import annotations

import os
import shutil
import signal
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gradmend.files.reading import CHANGED_MEANWHILE, Change, WriteError


def write(change: Change) -> None:
    """Keeps the file's mode, owner and links. Raises `WriteError` if it is left as it was."""
    path = os.path.realpath(change.path)
    try:
        status = os.stat(path)
        if not (status.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) and os.access(path, os.W_OK)):
            raise WriteError("it is read-only")
        with _uninterrupted():
            (_overwrite if status.st_nlink > 1 else _replace)(path, change, status)
    except OSError as error:
        raise WriteError(str(error.strerror or error).lower()) from None


def _replace(path: str, change: Change, status: os.stat_result) -> None:
    draft = _save_beside(path, change.data, ".new")
    try:
        if hasattr(os, "chown"):
            with suppress(PermissionError):
                os.chown(draft, status.st_uid, status.st_gid)
        shutil.copystat(path, draft)
        os.utime(draft)
        _require_unchanged(path, change)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def _overwrite(path: str, change: Change, _: os.stat_result) -> None:
    """A rename would part the file from its other hard links, so it is written in place, with a copy at hand."""
    _require_unchanged(path, change)
    backup = _save_beside(path, change.old.data, ".old")
    try:
        _write_in_place(path, change.data)
    except OSError:
        try:
            _write_in_place(path, change.old.data)
        except OSError as error:
            raise WriteError(f"{error.strerror}; its old content is in {backup}") from None
        os.unlink(backup)
        raise
    os.unlink(backup)


def _write_in_place(path: str, data: bytes) -> None:
    with open(path, "r+b") as stream:
        stream.write(data)
        stream.truncate()
        os.fsync(stream.fileno())


def _save_beside(path: str, data: bytes, suffix: str) -> str:
    descriptor, name = tempfile.mkstemp(suffix, ".gradmend-", os.path.dirname(path))
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
    except BaseException:
        os.unlink(name)
        raise
    return name


def _require_unchanged(path: str, change: Change) -> None:
    with open(path, "rb") as stream:
        if stream.read(len(change.old.data) + 1) != change.old.data:
            raise WriteError(CHANGED_MEANWHILE)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and a polite kill, so that no draft is left behind."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
