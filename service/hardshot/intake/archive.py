"""Zip uploads: `support/<class>/…` beside `query/<class>/…` or unlabelled `query/…`."""

import contextlib
import functools
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from hardshot.core.errors import InvalidError, listing
from hardshot.core.settings import Settings
from hardshot.intake.entries import CHUNK_BYTES, Entry, Upload, check_file_count, clean_name
from hardshot.schemas import Role
from hardshot_models.images import is_clutter

_ROLES: dict[str, Role] = {
    "support": "support",
    "train": "support",
    "query": "query",
    "test": "query",
}
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


def read_archive(file: IO[bytes], settings: Settings) -> Upload:
    files, names = open_archive(file, lambda count: check_file_count(count, settings))
    root = _root([entry.file for entry in files])
    entries = [Entry(entry.file, *_place(entry.file, root), entry.chunks) for entry in files]
    places = (_place(name, root) for name in names)
    return Upload(
        entries, frozenset(label for role, label in places if role == "support" and label)
    )


def open_archive(
    file: IO[bytes], check_count: Callable[[int], None]
) -> tuple[list[Entry], list[str]]:
    """A zip's files, as yet without roles; and its names, with those of folders. No clutter."""
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS as error:
        raise InvalidError(
            "bad_archive", f"The upload is not a zip file, or is cut short ({error})."
        ) from None
    check_count(len(archive.infolist()))
    members = [(_name(member), member) for member in archive.infolist()]
    members = [(name, member) for name, member in members if not is_clutter(name)]
    files = [(name, member) for name, member in members if not name.endswith("/")]
    _check_readable(files)
    entries = [
        Entry(name, None, None, functools.partial(_chunks, archive, member, name))
        for name, member in files
    ]
    return entries, [name for name, _ in members]


def _name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        with contextlib.suppress(UnicodeError):  # macOS and Linux write UTF-8 without the flag.
            name = name.encode("cp437").decode("utf-8")
    *folders, last = clean_name(name).replace("\\", "/").split("/")
    return "/".join([*(folder for folder in folders if folder not in ("", ".")), last])


def _root(names: list[str]) -> list[str]:
    """The folders that wrap the shallowest support folder that has class folders in it, or
    without one, as in a revision, the shallowest query folder."""
    paths = [name.split("/") for name in names]
    # In this order, because in train/support/cat/1.png "train" is only a wrapper.
    for marker, below in (("support", 2), ("train", 2), ("query", 1), ("test", 1)):
        roots = [
            parts[:depth]
            for parts in paths
            for depth, folder in enumerate(parts[:-below])
            if folder.lower() == marker
        ]
        if roots:
            return min(roots, key=len)
    return []


def _place(name: str, root: list[str]) -> tuple[Role | None, str | None]:
    """A path's role and class. Folders inside a class's folder are its owner's business."""
    folders = name.split("/")[:-1]
    if folders[: len(root)] != root or len(folders) == len(root):
        return None, None
    role, *below = folders[len(root) :]
    return _ROLES.get(role.lower()), below[0] if below else None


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
