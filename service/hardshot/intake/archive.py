"""Zip uploads."""

import functools
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from hardshot.errors import InvalidError, listing
from hardshot.intake.encodings import detect_encoding, encoding_warnings
from hardshot.intake.entries import (
    CHUNK_BYTES,
    Entry,
    Tree,
    check_file_count,
    clean_path,
    hidden_images,
)
from hardshot.settings import Settings
from hardshot_models.spec.image_files import is_clutter

_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
_GENEROUS_ENTRY_BYTES = 400
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


def read_archive(file: IO[bytes], settings: Settings) -> Tree:
    return open_archive(file, lambda count: check_file_count(count, settings))


def open_archive(file: IO[bytes], check_count: Callable[[int], None]) -> Tree:
    try:
        check_count(_directory_bytes(file) // _GENEROUS_ENTRY_BYTES)
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS as error:
        raise InvalidError(
            "bad_archive", f"The upload is not a zip file, or is cut short ({error})."
        ) from None
    check_count(len(archive.infolist()))
    names, encoding = _names(archive.infolist())
    named = zip(names, archive.infolist(), strict=True)
    members = [(name, member) for name, member in named if name and not is_clutter(name)]
    files = [(name, member) for name, member in members if not name.endswith("/")]
    _check_readable(files)
    entries = [
        Entry(name, None, None, functools.partial(_chunks, archive, member, name), member.file_size)
        for name, member in files
    ]
    guessed = encoding_warnings(encoding, [name for name, _ in files if not name.isascii()])
    return Tree(
        entries, guessed + hidden_images(names), [name for name, _ in members if name.endswith("/")]
    )


def _directory_bytes(file: IO[bytes]) -> int:
    """zipfile reads the whole directory into memory, however few entries the zip admits to, and
    has no public way to ask for its size first."""
    end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
    return int(end[zipfile._ECD_SIZE]) if end else 0  # type: ignore[attr-defined]


def _names(members: list[zipfile.ZipInfo]) -> tuple[list[str], str]:
    """A zip only says whether a name is UTF-8. macOS and Linux do not even say that, and Windows
    writes its own code page: one encoding is chosen for all such names."""
    unstated = {
        member: member.filename.encode("cp437")
        for member in members
        if not member.flag_bits & _UTF8_FLAG and member.filename == _as_stored(member)
    }
    encoding = detect_encoding(b"\n".join(unstated.values()), "cp437")
    return [
        clean_path(
            unstated[each].decode(encoding, "replace") if each in unstated else each.filename
        )
        for each in members
    ], encoding


def _as_stored(member: zipfile.ZipInfo) -> str:
    """Not its `filename`, if an extra field has given that in Unicode."""
    return member.orig_filename.partition("\0")[0].replace(os.sep, "/")


def _check_readable(files: list[tuple[str, zipfile.ZipInfo]]) -> None:
    if locked := [name for name, member in files if member.flag_bits & _ENCRYPTED_FLAG]:
        detail = f"The zip has encrypted files: {listing(locked)}. Zip them without a password."
        raise InvalidError("encrypted_archive", detail, locked)
    # Other methods can unpack gigabytes in one call, before any limit is checked.
    allowed = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if exotic := [name for name, member in files if member.compress_type not in allowed]:
        detail = (
            f"Only the usual Deflate compression is read; zip again with it: {listing(exotic)}."
        )
        raise InvalidError("unsupported_compression", detail, exotic)


def _chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Iterator[bytes]:
    try:
        with archive.open(member) as stream:
            yield from iter(functools.partial(stream.read, CHUNK_BYTES), b"")
    except (*_ZIP_ERRORS, OSError) as error:  # A damaged offset makes the seek itself fail.
        detail = f"{name} is damaged inside the zip ({error}). Make the zip again."
        raise InvalidError("bad_archive", detail, [name]) from None
