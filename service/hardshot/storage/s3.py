"""The file store in an S3 bucket. Its address and credentials are boto3's usual AWS_… settings."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from hardshot.errors import StorageError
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


class S3Store(BlobStore):
    def __init__(self, bucket: str, prefix: str) -> None:
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""

    def put(self, key: str, source: IO[bytes]) -> None:
        with self._reaching() as s3:
            s3.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=source)

    def open(self, key: str) -> IO[bytes]:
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

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _KEYS_A_DELETE):
            batch = [{"Key": self._prefix + key} for key in keys[start : start + _KEYS_A_DELETE]]
            with self._reaching() as s3:
                done = s3.delete_objects(Bucket=self._bucket, Delete={"Objects": batch})
            if refused := done.get("Errors"):
                raise StorageError(f"The bucket {self._bucket} refused a delete: {refused[0]}")

    def check(self) -> None:
        with self._reaching() as s3:
            s3.head_bucket(Bucket=self._bucket)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[Any]:
        try:
            yield self._client
        except (BotoCoreError, ClientError) as error:
            raise StorageError(f"The bucket {self._bucket} cannot be used: {error}") from error

    @functools.cached_property
    def _client(self) -> Any:
        return boto3.Session().client("s3", config=_CONFIG)
