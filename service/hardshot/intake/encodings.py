"""The encoding of a zip's names or of a table, which neither format states."""

import re
from collections.abc import Sequence

from hardshot.intake.entries import notices
from hardshot.schemas import Notice

UTF8 = "utf-8"
_CHINESE_PAIR = re.compile(r"[\u4e00-\u9fff]{2}")
_WITHIN_A_WORD = re.compile(r"[A-Za-z][^\x00-\x7f][a-z]")


def guess_encoding(content: bytes, western: str) -> str:
    """UTF-8, else GBK, else the code page `western`.

    A few names are too little for a statistical detector, which misread even UTF-8 in trials. But
    accented letters stand within words, and seldom make GB2312, the everyday part of GBK.
    """
    if _decoded(content, UTF8) is not None:
        return UTF8
    text = _decoded(content, "gbk")
    if text is None or _WITHIN_A_WORD.search(text):
        return western
    everyday = text.encode("gb2312", "replace").decode("gb2312")
    return "gbk" if everyday == text or _CHINESE_PAIR.search(everyday) else western


def doubts(encoding: str, files: Sequence[str]) -> list[Notice]:
    """A warning, if the encoding of these files' names or text was a guess."""
    text = f"Read as {encoding}, for want of a stated encoding. If names look wrong, use UTF-8"
    return [] if encoding.startswith("utf") else notices({"guessed_encoding": (text, files)})


def _decoded(content: bytes, encoding: str) -> str | None:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError:
        return None
