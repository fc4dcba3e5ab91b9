"""The file store in an S3 bucket. Its address and credentials are boto3's usual AWS_… settings."""

import base64
import contextlib
import functools
import hashlib
import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from hardshot.errors import StorageError
from hardshot.process.outages import StorageRefusedError
from hardshot.storage.blobs import WRITERS, BlobStore

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=4 * WRITERS,
    # Not every server that speaks S3 knows the newer checksums.
    request_checksum_calculation="when_required",
)
_BYTES_IN_MEMORY = 2**24
_KEYS_A_DELETE = 1000
_PROBE = "hardshot-store"
_REFUSALS = (400, 401, 403, 404, 405, 501)
_PASSING = ("ExpiredToken", "IncompleteBody", "RequestTimeout", "RequestTimeTooSkewed")


class S3Store(BlobStore):
    def __init__(self, bucket: str, prefix: str) -> None:
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""

    def put(self, key: str, source: IO[bytes]) -> None:
        with self._reaching() as s3:
            s3.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=source)

    def fetch(self, key: str) -> IO[bytes]:
        # Whole, so that it can seek, and so that no decoder takes a lost connection for damage.
        with contextlib.ExitStack() as unless_done, self._reaching() as s3:
            file = unless_done.enter_context(tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY))
            try:
                body = s3.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"]
            except s3.exceptions.NoSuchKey:
                raise FileNotFoundError(key) from None
            with contextlib.closing(body):
                shutil.copyfileobj(body, file)
            file.seek(0)
            unless_done.pop_all()
            return file

    def has(self, key: str) -> bool:
        with self._reaching() as s3:
            found = s3.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix + key, MaxKeys=1)
        return any(each["Key"] == self._prefix + key for each in found.get("Contents", ()))

    def names(self) -> Iterator[str]:
        with self._reaching() as s3:
            listing = s3.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self._bucket, Prefix=self._prefix):
                for each in page.get("Contents", ()):
                    yield each["Key"].removeprefix(self._prefix)

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _KEYS_A_DELETE):
            some = [self._prefix + key for key in keys[start : start + _KEYS_A_DELETE]]
            with self._reaching() as s3:
                try:
                    listed = {"Objects": [{"Key": key} for key in some]}
                    done = s3.delete_objects(Bucket=self._bucket, Delete=listed)
                    left = [each["Key"] for each in done.get("Errors", ())]
                except ClientError:  # Not every store has the bulk delete.
                    left = some
            with ThreadPoolExecutor(WRITERS) as deleters:
                list(deleters.map(self._delete_one, left))

    def check(self) -> None:
        with self._reaching() as s3:
            s3.head_bucket(Bucket=self._bucket)

    def check_writable(self) -> None:
        self.put(_PROBE, io.BytesIO())

    def _delete_one(self, key: str) -> None:
        with self._reaching() as s3, contextlib.suppress(s3.exceptions.NoSuchKey):
            s3.delete_object(Bucket=self._bucket, Key=key)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[Any]:
        try:
            yield self._client
        except (BotoCoreError, ClientError) as error:
            message = f"The bucket {self._bucket} cannot be used: {error}"
            if reason := _lasting_reason(error):
                raise StorageRefusedError(message, reason) from error
            raise StorageError(message) from error

    @functools.cached_property
    def _client(self) -> Any:
        client = boto3.Session().client("s3", config=_CONFIG)
        client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
        return client


def _add_md5(request: Any, **_: object) -> None:
    """boto3 now sends only a CRC32 with a bulk delete, and older stores insist on this."""
    digest = hashlib.md5(request.body, usedforsecurity=False).digest()
    del request.headers["Content-MD5"]
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _lasting_reason(error: Exception) -> str | None:
    if not isinstance(error, ClientError):
        return None
    code, status = (
        error.response["Error"]["Code"],
        error.response["ResponseMetadata"]["HTTPStatusCode"],
    )
    return str(code) if status in _REFUSALS and code not in _PASSING else None
