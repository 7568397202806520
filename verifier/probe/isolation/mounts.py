"""Moves this process into a mount namespace of its own, where overlays take every write to the user's folders."""

from __future__ import annotations

import ctypes
import os
from typing import Any

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount in a user namespace must repeat
_CAPABILITY_VERSION = 0x20080522


def enter(plan: dict[str, Any]) -> None:
    """Raises OSError if the kernel refuses. The process must have one thread.

    Every layer is mounted at a place of its own first, since each bind may hide the source of the next.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    unprivileged = libc.unshare(_NEW_MOUNTS) != 0
    if unprivileged:
        _become_own_user(libc)
    if plan.get("offline"):
        libc.unshare(_NEW_NETWORK)  # where this is refused, Python's own sockets are still denied
    _mount(libc, None, "/", _RECURSIVE | _SLAVE)
    for layer in plan["layers"]:
        try:
            _overlay(libc, layer)
        except OSError:
            if layer["must_be_writable"]:
                raise
            _read_only(libc, layer["lower"], layer["merged"])
    for source, target in plan["read_only"]:
        _read_only(libc, source, target)
    binds = [(os.open(source, os.O_PATH), target) for source, target in plan["binds"]]
    for source, target in binds:
        _mount(libc, f"/proc/self/fd/{source}", target, _BIND | _RECURSIVE)
        os.close(source)
    if unprivileged:  # a forked run executes nothing, and would keep the namespace's capabilities
        _check(libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()), "capset")


def _become_own_user(libc: ctypes.CDLL) -> None:
    user, group = os.geteuid(), os.getegid()
    _check(libc.unshare(_NEW_USER | _NEW_MOUNTS), "user namespaces")
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
            file.write(text)


def _overlay(libc: ctypes.CDLL, layer: dict[str, Any]) -> None:
    # By descriptor, since a comma or a colon in a path would end the option.
    folders = {name: os.open(layer[name], os.O_PATH) for name in ("lower", "upper", "work")}
    options = ",".join(f"{name}dir=/proc/self/fd/{folder}" for name, folder in folders.items())
    options += ",volatile"  # or the end of each run would sync the whole disk
    try:
        _mount(libc, "overlay", layer["merged"], 0, "overlay", f"{options},redirect_dir=on")
    except PermissionError:  # only the machine's own root may rename folders there
        _mount(libc, "overlay", layer["merged"], 0, "overlay", f"{options},userxattr")
    finally:
        for folder in folders.values():
            os.close(folder)


def _read_only(libc: ctypes.CDLL, source: str, target: str) -> None:
    _mount(libc, source, target, _BIND)
    _mount(libc, None, target, _BIND | _REMOUNT | _READ_ONLY | (os.statvfs(target).f_flag & _LOCKED_FLAGS))


def _mount(
    libc: ctypes.CDLL, source: str | None, target: str, flags: int, kind: str | None = None, options: str | None = None
) -> None:
    words = [None if word is None else os.fsencode(word) for word in (source, target, kind, options)]
    _check(libc.mount(*words[:3], ctypes.c_ulong(flags), words[3]), f"{kind or 'bind'} mounts")


def _check(result: int, what: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno()).lower()}")
