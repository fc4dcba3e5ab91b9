"""The encoding of an archive's names or of a table, which neither format states."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import chardet

from hardshot.errors import listing
from hardshot.intake.entries import clean_name, notices
from hardshot.schemas import Notice

_CANDIDATES = ("utf-8", "utf-8-sig", "utf-16", "gbk", "big5", "cp949", "cp932", "cp1251", "cp866")
_WORD = re.compile(rb"(?<![\x40-\xff])[\x40-\x7f]*+[\x80-\xff][\x40-\xff]*")  # Not all ASCII.
_MOST_WORDS = 100_000
_WORDS_SHOWN = 4


class Encoding(NamedTuple):
    name: str
    doubt: str = ""
    """If it is a guess, a sentence that shows some words as it reads them."""

    def warnings(self, files: Sequence[str]) -> list[Notice]:
        why = f"{self.doubt} If that is wrong, name the right one as encoding. It was used for"
        return notices("guessed_encoding", why, files) if self.doubt else []


def detect_encoding(content: bytes, western: str, named: str | None) -> Encoding:
    """The encoding of text. `western` is the code page that a Western European Windows would use
    for this format, and is the fallback. The sender's `named` one replaces a guess."""
    # Each telling word once: ASCII file names and repeated labels would drown out a short label.
    telling = () if content.isascii() else islice(_WORD.finditer(content), _MOST_WORDS)
    words = list(dict.fromkeys(match[0] for match in telling))
    found = chardet.detect(
        b"\n".join(words),
        include_encodings=(*_CANDIDATES, western),
        no_match_encoding=western,
        compat_names=False,
    )
    if (name := found["encoding"] or "utf-8").startswith("utf"):
        return Encoding(name)
    if named:
        return Encoding(named)
    readings = (
        f"{each} gives "
        + listing([f"'{clean_name(w.decode(each, 'replace'))}'" for w in words[:_WORDS_SHOWN]])
        for each in dict.fromkeys((name, western))
    )
    return Encoding(name, f"The encoding was guessed to be {name}: {', and '.join(readings)}.")
