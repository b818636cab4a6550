"""The kinds of value that settings take."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, TypeAdapter

from greenroom_actors.access.principal import NAME_PATTERN
from greenroom_storage.paths import expand_home


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _seconds(value: object) -> object:
    try:
        if isinstance(value, bool):  # `false` may mean "never", and would be read as "at once"
            raise ValueError
        if isinstance(value, str) and value.strip().upper().startswith("P"):
            value = TypeAdapter(timedelta).validate_python(value.strip().upper())
        if isinstance(value, timedelta):
            return value.total_seconds()
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError('give seconds, such as 5, or an ISO 8601 duration, such as "PT5S"') from None


def _bytes(value: object) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(value))
    except ValueError:
        raise ValueError('give bytes, such as 1000000, or a size with a unit, such as "2 GiB"') from None


def _user_path(path: Path) -> Path:
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        raise ValueError("the locale's encoding cannot write this path; set LANG=C.UTF-8") from None
    return expand_home(path)


def _web_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "*" in url:
        raise ValueError("give one exact URL that starts with http:// or https://")
    try:
        _ = parts.port
    except ValueError:
        raise ValueError("the URL's port must be a number up to 65535") from None
    return url


def _origin(url: str) -> str:
    if urlsplit(_web_url(url)).path.strip("/"):
        raise ValueError("an origin has no path")
    return url


Duration = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_seconds)]
Period = Annotated[float, Field(gt=0, le=1e9), BeforeValidator(_seconds)]
Size = Annotated[int, Field(ge=0, le=2**60), BeforeValidator(_bytes)]
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
UserPath = Annotated[Path, AfterValidator(_user_path)]
WebUrl = Annotated[str, AfterValidator(_web_url)]
Origin = Annotated[str, AfterValidator(_origin)]
