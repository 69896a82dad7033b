"""S3 objects behind the part of pathlib's interface that raypruner uses."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any

from raypruner.support.errors import summary

ENDPOINT_VARIABLE = "AWS_ENDPOINT_URL"
PARALLEL_REQUESTS = 16


@cache
def _client(endpoint: str | None) -> Any:
    """boto3 finds the credentials, and an endpoint that is not given here, in its usual places."""
    import boto3
    from botocore.config import Config

    config = Config(max_pool_connections=4 * PARALLEL_REQUESTS, connect_timeout=10, retries={"mode": "standard"})
    return boto3.session.Session().client("s3", endpoint_url=endpoint, config=config)


@dataclass(frozen=True, order=True)
class S3Path:
    """Its endpoint travels with it to workers. Credentials never do. Failures are OSErrors, as on a disk."""

    bucket: str
    key: str
    endpoint: str | None = None

    @classmethod
    def parse(cls, url: str) -> "S3Path":
        bucket, _, key = url.removeprefix("s3://").partition("/")
        return cls(
            bucket, key.strip("/"), os.environ.get(f"{ENDPOINT_VARIABLE}_S3") or os.environ.get(ENDPOINT_VARIABLE)
        )

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, self._prefix + name, self.endpoint)

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    def is_file(self) -> bool:
        try:
            with self._s3() as s3:
                return bool(self.key and s3.head_object(Bucket=self.bucket, Key=self.key))
        except FileNotFoundError:
            return False

    def is_dir(self) -> bool:
        return next(self.rglob("*"), None) is not None

    def rglob(self, pattern: str) -> Iterator["S3Path"]:
        with self._s3() as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self._prefix):
                found = (S3Path(self.bucket, item["Key"], self.endpoint) for item in page.get("Contents", ()))
                yield from (path for path in found if fnmatchcase(path.name, pattern))

    @contextmanager
    def open(self, mode: str) -> Iterator[Any]:
        """For reading a large object as a seekable stream."""
        import smart_open.s3

        with self._s3() as s3, smart_open.s3.open(self.bucket, self.key, mode, client=s3) as file:
            yield file

    def read_bytes(self) -> bytes:
        with self._s3() as s3:
            return s3.get_object(Bucket=self.bucket, Key=self.key)["Body"].read()

    def write_bytes(self, data: bytes) -> None:
        with self._s3() as s3:
            s3.put_object(Bucket=self.bucket, Key=self.key, Body=BytesIO(data))

    def unlink(self, missing_ok: bool = True) -> None:
        with self._s3() as s3:
            s3.delete_object(Bucket=self.bucket, Key=self.key)

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @contextmanager
    def _s3(self) -> Iterator[Any]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _client(self.endpoint)
        except (BotoCoreError, ClientError) as error:
            missing = isinstance(error, ClientError) and error.response["Error"].get("Code") in ("404", "NoSuchKey")
            raise (FileNotFoundError if missing else OSError)(f"{self}: {summary(error)}") from None
