"""Tar uploads: plain, or compressed with gzip, bzip2 or xz.

A tar has no directory, so it is unpacked in one pass, and each member is checked as it comes.
"""

import bz2
import contextlib
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Self, cast

from hardshot.errors import InvalidError
from hardshot.intake.encodings import detect_encoding
from hardshot.intake.entries import CHUNK_BYTES, Entry, Tree, clean_path, notices
from hardshot.intake.spool import Spool
from hardshot.process import space
from hardshot_models.spec.image_files import is_clutter

_GZIP, _BZIP2, _XZ = b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0"
_MOST_HEADER_BYTES = 2**16  # tarfile holds a member's long name and attributes in memory.
_MOST_GLOBAL_HEADERS = 100
_XZ_MEMORY = 70 * 2**20  # Enough for `xz -9`.
_ERRORS = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError, IndexError)

_Stretch = tuple[int, int]
"""A file's start and size among the unpacked bytes."""


def is_tar(head: bytes) -> bool:
    with contextlib.suppress(tarfile.HeaderError, ValueError):
        return bool(tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape"))
    return head.startswith((_GZIP, _BZIP2, _XZ))


def read_tar(file: IO[bytes], head: bytes, spool: Spool) -> Tree:
    try:
        with (path := spool.new_path()).open("wb") as unpacked:
            members = list(_unpack(_Metered(_decompressed(file, head)), unpacked, spool))
    except _ERRORS as error:
        detail = f"The upload is not a tar file, or is cut short ({error})."
        raise InvalidError("bad_archive", detail) from None
    raw = [name.encode(errors="surrogateescape") for name, _ in members]
    encoding = detect_encoding(b"\n".join(raw), "cp1252", spool.options.encoding)
    names = [clean_path(name.decode(encoding.name, "replace")) for name in raw]
    stretches = [(name, stretch) for name, (_, stretch) in zip(names, members, strict=True)]
    tree = Tree([Entry.of_file(name, path, *stretch) for name, stretch in stretches if stretch])
    links = [name for name, stretch in stretches if name and not (stretch or is_clutter(name))]
    why = "Skipped links and devices. To pack the files that links point to, use tar -h"
    tree.warnings += encoding.warnings([name for name in names if not name.isascii()])
    tree.warnings += notices("skipped_link", why, links)
    return tree


def _unpack(
    stream: "_Metered", unpacked: IO[bytes], spool: Spool
) -> Iterator[tuple[str, _Stretch | None]]:
    stretches, source = dict[str, _Stretch](), cast(IO[bytes], stream)
    with tarfile.open(fileobj=source, mode="r|", tarinfo=_Header, encoding="utf-8") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if member.size < 0 or len(archive.pax_headers) > _MOST_GLOBAL_HEADERS:
                raise ValueError("a header is damaged")
            spool.count(1, len(member.name))
            stretch = stretches.get(member.linkname) if member.islnk() else None
            if member.isreg():
                spool.check_total(unpacked.tell() + member.size)
                space.check_temporary(member.size)
                stream.allowed = member.size + _MOST_HEADER_BYTES
                stretch = stretches[member.name] = (unpacked.tell(), member.size)
                content = cast(IO[bytes], archive.extractfile(member))
                unpacked.writelines(iter(partial(content.read, CHUNK_BYTES), b""))
            stream.allowed = _MOST_HEADER_BYTES
            yield (f"{member.name}/", (0, 0)) if member.isdir() else (member.name, stretch)
    while stream.allowed > 0 and stream.read():  # On to the checksum, which follows the padding.
        pass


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
    """A file of these blocks, of which no more bytes may be read than are `allowed`."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self.allowed = filter(None, blocks), _MOST_HEADER_BYTES

    def read(self, size: int = 0) -> bytes:
        if self.allowed < -tarfile.RECORDSIZE * 3:
            raise ValueError("a header is too long")
        try:
            block = next(self._blocks, b"")
        except OSError as error:  # So gzip and bz2 report damage.
            raise ValueError(error) from None
        self.allowed -= len(block)
        return block


def _decompressed(file: IO[bytes], head: bytes) -> Iterator[bytes]:
    if not head.startswith(_XZ):
        opened = gzip.open if head.startswith(_GZIP) else bz2.open
        stream = opened(file) if head.startswith((_GZIP, _BZIP2)) else file
        yield from iter(partial(stream.read, tarfile.RECORDSIZE), b"")
        return
    packed = b""
    # LZMAFile has no limit on the memory that a stream may ask for.
    while packed := (packed + file.read(tarfile.RECORDSIZE - len(packed))).lstrip(b"\0"):
        xz = lzma.LZMADecompressor(memlimit=_XZ_MEMORY)
        while not xz.eof:
            if xz.needs_input and not (packed := packed or file.read(tarfile.RECORDSIZE)):
                raise EOFError("it ends too early")
            block, packed = xz.decompress(packed, tarfile.RECORDSIZE), b""
            yield block
        packed = xz.unused_data
