"""Blobs under a prefix of an S3 bucket. No call is conditional, so any S3-compatible store will do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from ..errors import Exhausted, Unavailable

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

# A call holds a thread. By default obstore would keep it for three minutes of an outage.
TIMEOUTS: "ClientConfig" = {"connect_timeout": "2s", "read_timeout": "10s", "timeout": "30s"}
RETRIES: "RetryConfig" = {
    "max_retries": 3,
    "retry_timeout": timedelta(seconds=3),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=0.5), "base": 2},
}


@dataclass(frozen=True)
class AccessKey:
    id: str = field(repr=False)
    secret: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Bucket:
    name: str
    prefix: str
    key: AccessKey | None  # None: ask the cloud for this machine's role
    region: str = "us-east-1"
    endpoint: str | None = None  # None: Amazon's

    def __str__(self) -> str:
        return f"s3://{self.name}/{self.prefix}".rstrip("/")


class BucketStore:
    def __init__(self, bucket: Bucket) -> None:
        # obstore reads AWS_ variables too. What is given here wins, and a provider wins whole.
        given: dict[str, Any] = {"region": bucket.region}
        if bucket.endpoint:
            given["aws_endpoint_url_s3"] = bucket.endpoint  # the spelling that outranks the others
        if key := bucket.key:
            given["credential_provider"] = lambda: {
                "access_key_id": key.id,
                "secret_access_key": key.secret,
                "token": key.session_token,
                "expires_at": None,
            }
        plain = (bucket.endpoint or "").startswith("http://")
        self.objects = S3Store(
            bucket.name,
            prefix=bucket.prefix or None,
            client_options={**TIMEOUTS, "allow_http": plain},
            retry_config=RETRIES,
            **given,
        )

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        """Only the code of a refusal is passed on: the rest can quote the request, credentials included."""
        try:
            yield
        except (OSError, BaseError) as error:
            status = re.search(r"status code: (\d+)", str(error))
            if status and status[1] == "507":
                raise Exhausted("storage_full", "The S3 store is full. Free some space.") from None
            code = re.search(r"<Code>([\w.]+)</Code>", str(error)) or status
            cause = f"answered {code[1]}" if code else "cannot be reached"
            raise Unavailable("storage_unavailable", f"Cannot {what}: the S3 store {cause}.") from None

    def put(self, path: str, data: bytes) -> None:
        self.objects.put(path, data, use_multipart=False)  # a multipart upload that is cut short lingers

    def link(self, origin: object, source: str, target: str) -> bool:
        if origin is not self:
            return False
        try:
            self.objects.head(source)  # stores differ in how they refuse to copy what is missing
        except FileNotFoundError:
            return False
        self.objects.copy(source, target)
        return True

    def delete(self, path: str) -> None:
        self.objects.delete(path)

    def clear(self, prefix: str) -> None:
        # Always the first page, so that nothing stays behind in a store whose paging is wrong.
        while page := next(iter(self.objects.list(prefix, chunk_size=1000)), None):
            self.objects.delete([found["path"] for found in page])
