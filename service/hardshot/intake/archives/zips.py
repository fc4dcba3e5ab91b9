"""Zip uploads."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO

from hardshot.errors import InvalidError, listing
from hardshot.intake.encodings import detect_encoding
from hardshot.intake.entries import CHUNK_BYTES, Entry, Tree, clean_path
from hardshot.intake.spool import Spool
from hardshot_models.spec.image_files import is_clutter

_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
_UNICODE_PATH = b"up"
_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


def read_zip(file: IO[bytes], spool: Spool) -> Tree:
    try:
        # zipfile reads the whole directory into memory, however few entries the zip admits to, and
        # has no public way to ask for its size first.
        if end := zipfile._EndRecData(file):  # type: ignore[attr-defined]
            spool.count(0, end[zipfile._ECD_SIZE])  # type: ignore[attr-defined]
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS as error:
        detail = f"The upload is not a zip or tar file, or is cut short ({error})."
        raise InvalidError("bad_archive", detail) from None
    spool.count(len(archive.infolist()))
    # macOS and Linux do not say that their names are UTF-8, and Windows writes its own code page.
    stated = {member: _stated_name(member) for member in archive.infolist()}
    raw = {member: member.filename.encode("cp437") for member in stated if not stated[member]}
    encoding = detect_encoding(b"\n".join(raw.values()), "cp437", spool.options.encoding)
    names = {m: clean_path(stated[m] or raw[m].decode(encoding.name, "replace")) for m in stated}
    _check_readable([(n, m) for m, n in names.items() if not (is_clutter(n) or n.endswith("/"))])
    entries = [Entry(n, partial(_chunks, archive, m, n), m.file_size) for m, n in names.items()]
    tree = Tree(entries, skip_damaged=spool.options.skip_unreadable)
    tree.warnings += encoding.warnings([names[m] for m in raw if not raw[m].isascii()])
    return tree


def _stated_name(member: zipfile.ZipInfo) -> str | None:
    """WinZip, WinRAR and Info-ZIP add a field with its tag, its size, a checksum and the name in
    UTF-8. The checksum is wrong if another program has renamed the file since."""
    if member.flag_bits & _UTF8_FLAG:
        return member.filename
    checksum = struct.pack("<BL", 1, zlib.crc32(member.orig_filename.encode("cp437")))
    before, _, rest = member.extra.partition(checksum)
    size = int.from_bytes(before[-2:], "little") - len(checksum)
    return rest[:size].decode(errors="replace") if before[-4:-2] == _UNICODE_PATH else None


def _check_readable(files: list[tuple[str, zipfile.ZipInfo]]) -> None:
    if locked := [name for name, member in files if member.flag_bits & _ENCRYPTED_FLAG]:
        detail = f"The zip has encrypted files: {listing(locked)}. Zip them without a password."
        raise InvalidError("encrypted_archive", detail, locked)
    # Other methods can unpack gigabytes in one call, before any limit is checked.
    allowed = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if exotic := {name: m.compress_type for name, m in files if m.compress_type not in allowed}:
        method = _METHODS.get(min(exotic.values()), "an unusual")
        advice = f"zip again with it, or make a tar.gz: {listing(list(exotic))}"
        detail = f"The zip uses {method} compression. Only the usual Deflate is read; {advice}."
        raise InvalidError("unsupported_compression", detail, list(exotic))


def _chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Iterator[bytes]:
    try:
        with archive.open(member) as stream:
            yield from iter(partial(stream.read, CHUNK_BYTES), b"")
    except (*_ZIP_ERRORS, OSError) as error:  # A damaged offset makes the seek itself fail.
        detail = f"{name} is damaged inside the zip ({error}). Make the zip again."
        raise InvalidError("bad_archive", detail, {name: "is damaged inside the zip"}) from None
