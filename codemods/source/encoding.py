"""Bytes to text and back, as PEP 263 has it. Line ends are left alone."""

from __future__ import annotations

import codecs
import tokenize
from dataclasses import dataclass

_WIDE_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


class UnreadableError(ValueError):
    """The content is not a program that can be read. The message names the cause."""


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    bom: bytes = b""

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.name)


def decode(data: bytes) -> tuple[str, Encoding]:
    """The text of a Python file, without its BOM, and the way back to its bytes."""
    if data.startswith(_WIDE_BOMS):
        raise UnreadableError("it is saved as UTF-16 or UTF-32, which Python cannot run; save it as UTF-8")
    if b"\0" in data:
        raise UnreadableError("it contains null bytes, so it is not Python source")
    body = data.removeprefix(codecs.BOM_UTF8)
    # tokenize refuses a coding line that also has text in its encoding, which Python runs, so it is shown only ASCII.
    head = (line.decode("ascii", "replace").encode() for line in data.splitlines(keepends=True)[:2])
    name = "utf-8"
    try:
        name = tokenize.detect_encoding(head.__next__)[0] if body == data else name
        return body.decode(name), Encoding(name, data.removesuffix(body))
    except (SyntaxError, LookupError) as error:
        raise UnreadableError(f"its coding line cannot be followed: {error}") from None
    except UnicodeDecodeError as error:
        line = len(body[: error.start + 1].splitlines())
        advice = "; save it as UTF-8, or name its encoding in a `# coding:` line" if name == "utf-8" else ""
        raise UnreadableError(f"byte 0x{body[error.start]:02x} on line {line} is not {name}{advice}") from None
    except UnicodeError as error:
        raise UnreadableError(f"it cannot be decoded as {name}: {error}") from None
