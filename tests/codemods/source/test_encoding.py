import ast
import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemods.source.encoding import UnreadableError, decode

ALPHABETS = {"utf-8": "aé損😀", "latin-1": "aéß", "gbk": "a損失", "cp1251": "aжы", "shift_jis": "a表ソ"}
COOKIES = [
    "# coding: {}",
    "# -*- coding: {} -*-",
    "#!/usr/bin/env python\n# vim: set fileencoding={} :",
    "\n#coding={}",
]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.sampled_from(sorted(ALPHABETS)), st.sampled_from(COOKIES), st.sampled_from(["\n", "\r\n"]), st.data())
def test_a_file_reads_as_python_reads_it_and_is_saved_as_it_was(name, cookie, line_end, data):
    word = data.draw(st.text(ALPHABETS[name], max_size=5))
    text = f"{cookie.format(name)} {word}\nx = '{word}'\n".replace("\n", line_end)
    saved = text.encode(name)
    decoded, encoding = decode(saved)
    assert decoded == text
    assert ast.dump(ast.parse(decoded)) == ast.dump(ast.parse(saved))
    assert encoding.encode(decoded) == saved


def test_a_bom_overrules_a_coding_line():
    assert decode(codecs.BOM_UTF8 + "# coding: latin-1\n'é'".encode())[0].endswith("'é'")


@pytest.mark.parametrize("line_end", ["\n", "\r"])
def test_the_line_above_a_coding_line_may_be_in_its_encoding(line_end):
    text = "# é\n# coding: iso-latin-1-unix\nx = 'ß'\n".replace("\n", line_end)
    assert decode(text.encode("latin-1"))[0] == text


def test_a_bom_is_hidden_and_kept():
    text, encoding = decode(codecs.BOM_UTF8 + b"x = 1")
    assert (text, encoding.encode("y")) == ("x = 1", codecs.BOM_UTF8 + b"y")


@pytest.mark.parametrize("head", [b"x = 1\n# coding: latin-1\n", b"\n\n# coding: latin-1\n", b"# coding: utf-8-unix\n"])
def test_only_a_real_cookie_changes_the_encoding(head):
    assert decode(head + "'é'".encode())[0].endswith("'é'")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"x = 1\ny = '\xe9'\n", "byte 0xe9 on line 2 is not utf-8; save it"),
        (b"# coding: klingon\n", "unknown encoding: klingon"),
        (b"# coding: hex\n", "'hex' is not a text encoding"),
        ("x = 1".encode("utf-16"), "UTF-16"),
        (b"\x7fELF\0\0", "null bytes"),
    ],
)
def test_a_refusal_names_its_cause(data, cause):
    with pytest.raises(UnreadableError, match=cause):
        decode(data)
