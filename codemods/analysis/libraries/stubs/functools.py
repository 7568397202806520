"""A stub is read by the interpreter in place of the package of its name, and is never imported."""

from typing import Any


def wraps(wrapped: Any, *arguments: Any, **options: Any) -> Any:
    return lambda wrapper: wrapper


def update_wrapper(wrapper: Any, *arguments: Any, **options: Any) -> Any:
    return wrapper
