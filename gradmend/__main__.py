"""The `gradmend` command."""

from __future__ import annotations

import errno
import gc
import io
import os
import sys
from typing import NoReturn

from gradmend.errors import UsageError
from gradmend.siblings import prefer_siblings

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)


def main() -> NoReturn:
    prefer_siblings()
    from gradmend.workers.gc_tuning import tune_interpreter

    tune_interpreter()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()  # spares the last collection, of everything
    sys.exit(status)


def run(arguments: list[str]) -> int:
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
    except UsageError as error:
        status = _fail(str(error))
    except BrokenPipeError:
        _abandon_output()
        status = 1
    except KeyboardInterrupt:
        status = 130
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            _abandon_output()
            return _fail(f"cannot write {error.filename or 'the output'}: {str(error.strerror).lower()}")
        if os.environ.get("GRADMEND_DEBUG"):
            raise
        status = _fail(f"internal error: {type(error).__name__}: {error} (GRADMEND_DEBUG=1 shows where)")
    return status


def _dispatch(arguments: list[str]) -> int:
    from gradmend.cli.app import application

    try:
        application(next(iter(arguments), None))(arguments, prog_name="gradmend")
    except SystemExit as done:
        return done.code if isinstance(done.code, int) else 0
    return 0


def _abandon_output() -> None:
    """Or Python complains again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str) -> int:
    from gradmend.terminal.output import print_error

    print_error(message)
    return 2


if __name__ == "__main__":
    main()
