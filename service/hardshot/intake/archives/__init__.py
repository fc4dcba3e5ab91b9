"""Zip and tar uploads. Which it is, the first bytes say."""

from typing import IO

from hardshot.errors import InvalidError
from hardshot.intake.archives.tars import is_tar, read_tar
from hardshot.intake.archives.zips import read_zip
from hardshot.intake.entries import Tree
from hardshot.intake.spool import Spool
from hardshot.schemas.uploads import UploadOptions

_HEAD_BYTES = 512
_UNREAD = {b"7z\xbc\xaf": "7z", b"Rar!": "RAR", b"\x28\xb5\x2f\xfd": "Zstandard"}


def read_archive(file: IO[bytes], spool: Spool, options: UploadOptions) -> Tree:
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if kind := _UNREAD.get(head[:4]):
        detail = f"The upload is a {kind} file, which is not read. Send a zip, or a tar.gz."
        raise InvalidError("bad_archive", detail)
    if is_tar(head):
        return read_tar(file, spool, options.encoding)
    return read_zip(file, spool, options)
