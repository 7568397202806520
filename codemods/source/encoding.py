"""Bytes to text and back, as PEP 263 has it. Line ends are left alone."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass

# tokenize.detect_encoding refuses a first line that is not UTF-8, though the interpreter accepts it beside a cookie.
_COOKIE = re.compile(rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n|\n|\r))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)")
_EDITOR_SUFFIX = re.compile(r"^(utf-8|latin-1|iso-8859-1|iso-latin-1)-.*")  # Emacs writes utf-8-unix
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
    if data.startswith(codecs.BOM_UTF8):
        encoding, cookie = Encoding(bom=codecs.BOM_UTF8), None
    elif cookie := _COOKIE.match(data):
        name = _EDITOR_SUFFIX.sub(r"\1", cookie[1].decode().lower().replace("_", "-"))
        encoding = Encoding(name.removeprefix("iso-") if name == "iso-latin-1" else name)
    else:
        encoding = Encoding()
    body = data[len(encoding.bom) :]
    try:
        return body.decode(encoding.name), encoding
    except LookupError:
        raise UnreadableError(f"its coding line names an unknown encoding, {encoding.name}") from None
    except UnicodeDecodeError as error:
        line = len(body[: error.start + 1].splitlines())
        advice = "" if cookie else "; save it as UTF-8, or name its encoding in a `# coding:` line"
        raise UnreadableError(f"byte 0x{body[error.start]:02x} on line {line} is not {encoding.name}{advice}") from None
    except UnicodeError as error:
        raise UnreadableError(f"it cannot be decoded as {encoding.name}: {error}") from None
