"""Where blobs go: a folder, or a bucket with the settings of `[s3]`, which beat the `AWS_…` variables."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pydantic import Field, ValidationError

from greenroom_storage.blobs.bucket import AccessKey, Bucket
from greenroom_storage.errors import SetupError
from greenroom_storage.paths import expand_home

from .values import Section, WebUrl

_BUCKET_URL = re.compile(r"s3://([\w.-]+)((?:/(?!\.\.?(?:/|$))[\w.=-]+)*)/?", re.ASCII)
_PRINTABLE = r"^[!-~]+$"


class S3Settings(Section):
    endpoint: WebUrl | None = None
    region: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]+$")
    access_key_id: str | None = Field(default=None, pattern=_PRINTABLE, repr=False)
    secret_access_key: str | None = Field(default=None, repr=False)
    session_token: str | None = Field(default=None, pattern=_PRINTABLE, repr=False)
    instance_role: bool = False


_VARIABLES = {  # the later of two wins
    "AWS_ENDPOINT": "endpoint",
    "AWS_ENDPOINT_URL": "endpoint",
    "AWS_ENDPOINT_URL_S3": "endpoint",
    "AWS_DEFAULT_REGION": "region",
    "AWS_REGION": "region",
    "AWS_ACCESS_KEY_ID": "access_key_id",
    "AWS_SECRET_ACCESS_KEY": "secret_access_key",
    "AWS_SESSION_TOKEN": "session_token",
}


def anchor_blobs(url: str, base: Path) -> str:
    """A bucket's URL as it is, and a folder's as an absolute path."""
    if _BUCKET_URL.fullmatch(url):
        return url
    folder = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    if "://" in folder:
        raise SetupError(
            "invalid_config",
            "blobs must be a directory, a file:// URL of one, or s3://bucket/prefix, "
            "in letters, digits and . _ = -. An endpoint and credentials go in [s3].",
        )
    return str(base / expand_home(folder))


def locate_blobs(anchored: str, s3: S3Settings) -> Path | Bucket:
    if not (url := _BUCKET_URL.fullmatch(anchored)):
        return Path(anchored)
    usual = _from_variables()
    signer = s3 if s3.access_key_id or s3.secret_access_key else usual  # never half of each
    if signer.access_key_id and signer.secret_access_key:
        key = AccessKey(signer.access_key_id, signer.secret_access_key, signer.session_token)
    elif s3.instance_role:
        key = None
    else:
        raise SetupError(
            "invalid_config",
            f"{anchored} needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "access_key_id and secret_access_key in [s3]. For this machine's cloud role, set "
            "instance_role = true there.",
        )
    endpoint = s3.endpoint or usual.endpoint
    if endpoint and "@" in urlsplit(endpoint).netloc:
        raise SetupError("invalid_config", "The S3 endpoint must not hold credentials. They go in [s3].")
    return Bucket(url[1], url[2].lstrip("/"), key, s3.region or usual.region or Bucket.region, endpoint)


def _from_variables() -> S3Settings:
    names = {key: name for name, key in _VARIABLES.items() if os.environ.get(name)}
    try:
        return S3Settings.model_validate({key: os.environ[name].strip() for key, name in names.items()})
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        raise SetupError("invalid_config", f"In {names[str(first['loc'][0])]}: {reason}.") from None
