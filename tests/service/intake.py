"""What the tests of the intake share."""

import io
import tarfile
import tempfile
from pathlib import Path

import httpx
import pytest

from hardshot.errors import ServiceError
from hardshot.intake.body import read_body
from hardshot.intake.spool import Spool
from hardshot.schemas.uploads import UploadOptions
from hardshot.settings import Settings
from harness.images import pattern, zipped


def read(content, content_type="application/zip", parent=None, options=None, **limits):
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(**limits)
        spool = Spool(Path(folder), settings, UploadOptions(**options or {}))
        body = spool.new_path()
        body.write_bytes(content if isinstance(content, bytes) else zipped(content))
        return read_body(body, content_type, spool, parent, None)


def form(fields, data=None):
    request = httpx.Request("POST", "http://localhost", files=fields, data=data)
    return request.read(), request.headers["content-type"]


def meaning(manifest):
    return sorted((image.role, image.label or "", image.key) for image in manifest.images)


def zipped_as(files, encoding):
    """With names in this encoding and no flag for it, as most systems write them."""
    stand_ins = {
        name: f"{n:03d}".ljust(len(name.encode(encoding)), "~") for n, name in enumerate(files)
    }
    content = zipped({stand_ins[name]: data for name, data in files.items()})
    for name, stand_in in stand_ins.items():
        content = content.replace(stand_in.encode(), name.encode(encoding))
    return content


def refused(*arguments, **given):
    with pytest.raises(ServiceError) as refusal:
        read(*arguments, **given)
    return refusal.value.problem()


def filled(folders):
    """One image in each."""
    return {f"{folder}/{n}.png": pattern(7, n, size=4) for n, folder in enumerate(folders)}


def places(manifest):
    return {image.file: (image.role, image.label) for image in manifest.added}


def codes(manifest):
    return [warning.code for warning in manifest.warnings]


def tarred(files, compression="", more=(), **options):
    """`more` are members without content."""
    with tarfile.open(fileobj=(output := io.BytesIO()), mode=f"w:{compression}", **options) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        for member in more:
            tar.addfile(member)
    return output.getvalue()
