"""The encoding of names in a zip, which the format does not state."""

import re
from collections.abc import Collection

_CHINESE_PAIR = re.compile(r"[\u4e00-\u9fff]{2}")


def name_encoding(names: Collection[bytes]) -> str:
    """For a zip's names: UTF-8, else GBK, else the format's own cp437.

    Names are too short for a statistical guess. But cp437's accented letters lie outside GB2312,
    the everyday part of GBK, and stand among ASCII letters where Chinese stands together.
    """
    joined = b"\n".join(names)
    if _decoded(joined, "utf-8") is not None:
        return "utf-8"
    if (text := _decoded(joined, "gbk")) is not None:
        if _decoded(joined, "gb2312") is not None:
            return "gbk"
        everyday = text.encode("gb2312", "ignore").decode("gb2312")
        if _CHINESE_PAIR.search(everyday):
            return "gbk"
    return "cp437"


def _decoded(content: bytes, encoding: str) -> str | None:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError:
        return None
