"""Tar uploads: plain, or compressed with gzip, bzip2 or xz.

A tar has no directory, so it is unpacked in one pass, and each member is checked as it comes.
"""

import bz2
import contextlib
import functools
import gzip
import io
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Self, cast

from hardshot.errors import InvalidError
from hardshot.intake.encodings import detect_encoding, encoding_warnings
from hardshot.intake.entries import (
    CHUNK_BYTES,
    GENEROUS_ENTRY_BYTES,
    Entry,
    Tree,
    clean_path,
    hidden_images,
    notices,
)
from hardshot.intake.spool import Spool
from hardshot_models.spec.image_files import is_clutter

_GZIP, _BZIP2, _XZ = b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0"
_MOST_HEADER_BYTES = 2**16  # tarfile holds a member's long name and attributes in memory.
_MOST_GLOBAL_HEADERS = 100
_XZ_MEMORY = 70 * 2**20  # Enough for `xz -9`.
_ERRORS = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError, IndexError)

_Stretch = tuple[int, int]
"""A file's start and size among the unpacked bytes."""


def is_tar(head: bytes) -> bool:
    if head.startswith((_GZIP, _BZIP2, _XZ)):
        return True
    with contextlib.suppress(tarfile.HeaderError, ValueError):
        return bool(tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape"))
    return False


def read_tar(file: IO[bytes], spool: Spool, check_count: Callable[[int], None]) -> Tree:
    path = spool.new_path()
    try:
        with path.open("wb") as unpacked:
            members = list(_unpack(_Metered(file), unpacked, spool, check_count))
    except _ERRORS as error:
        detail = f"The upload is not a tar file, or is cut short ({error})."
        raise InvalidError("bad_archive", detail) from None
    raw = [name.encode(errors="surrogateescape") for name, _ in members]
    encoding = detect_encoding(b"\n".join(raw), "cp1252")
    names = [clean_path(name.decode(encoding, "replace")) for name in raw]
    kept = [(n, s) for n, (_, s) in zip(names, members, strict=True) if n and not is_clutter(n)]
    entries = [
        Entry(name, None, None, functools.partial(_chunks, path, *stretch), stretch[1])
        for name, stretch in kept
        if stretch
    ]
    links = [name for name, stretch in kept if not stretch and not name.endswith("/")]
    why = "Skipped links and devices. To pack the files that links point to, use tar -h"
    warnings = [
        *encoding_warnings(encoding, [entry.file for entry in entries if not entry.file.isascii()]),
        *hidden_images(names),
        *notices({"skipped_link": (why, links)}),
    ]
    return Tree(entries, warnings, [name for name, _ in kept if name.endswith("/")])


def _unpack(
    stream: "_Metered", unpacked: IO[bytes], spool: Spool, check_count: Callable[[int], None]
) -> Iterator[tuple[str, _Stretch | None]]:
    stretches, count, name_bytes = dict[str, _Stretch](), 0, 0
    source = cast(IO[bytes], stream)
    with tarfile.open(fileobj=source, mode="r|", tarinfo=_Header, encoding="utf-8") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if member.size < 0 or len(archive.pax_headers) > _MOST_GLOBAL_HEADERS:
                raise ValueError("a header is damaged")
            count, name_bytes = count + 1, name_bytes + len(member.name)
            check_count(max(count, name_bytes // GENEROUS_ENTRY_BYTES))
            stretch = stretches.get(member.linkname) if member.islnk() else None
            if member.isreg():
                spool.check_room(unpacked.tell(), member.size)
                stream.allowed = member.size + _MOST_HEADER_BYTES
                stretch = stretches[member.name] = (unpacked.tell(), member.size)
                content = cast(IO[bytes], archive.extractfile(member))
                unpacked.writelines(iter(functools.partial(content.read, CHUNK_BYTES), b""))
            stream.allowed = _MOST_HEADER_BYTES
            yield member.name + "/" * member.isdir(), stretch
    stream.read(
        _MOST_HEADER_BYTES // 2
    )  # To the compression's checksum, which follows the padding.


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """tarfile takes a damaged or missing header for the archive's end."""
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from None


class _Metered:
    """The decompressed bytes, of which no more may be read than are `allowed`."""

    def __init__(self, file: IO[bytes]) -> None:
        head = file.read(len(_XZ))
        file.seek(0)
        self.allowed = _MOST_HEADER_BYTES
        self._read: Callable[[int], bytes] = file.read
        if head.startswith(_GZIP):
            self._read = gzip.GzipFile(fileobj=file, mode="rb").read
        elif head.startswith(_BZIP2):
            self._read = bz2.BZ2File(file).read
        elif head.startswith(_XZ):
            self._read = functools.partial(
                _read_xz, file, lzma.LZMADecompressor(memlimit=_XZ_MEMORY)
            )

    def read(self, size: int) -> bytes:
        self.allowed -= size
        if self.allowed < -tarfile.RECORDSIZE * 4:
            raise ValueError("a header is too long")
        try:
            return self._read(size)
        except OSError as error:  # So gzip and bz2 report damage.
            raise ValueError(error) from None


def _read_xz(file: IO[bytes], decompressor: lzma.LZMADecompressor, size: int) -> bytes:
    """LZMAFile has no limit on the memory that a file may ask for."""
    content = io.BytesIO()
    while content.tell() < size and not decompressor.eof:
        packed = file.read(CHUNK_BYTES) if decompressor.needs_input else b""
        if decompressor.needs_input and not packed:
            raise EOFError("it ends too early")
        content.write(decompressor.decompress(packed, size - content.tell()))
    return content.getvalue()


def _chunks(path: Path, start: int, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        for done in range(0, size, CHUNK_BYTES):
            yield file.read(min(CHUNK_BYTES, size - done))
