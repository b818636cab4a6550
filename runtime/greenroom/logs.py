"""The log of `greenroom serve`: text or JSON lines on standard error, with secrets blotted out."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime

from pydantic import BaseModel

from .settings.operating import LogSettings

REDACTED = "<redacted>"
SHORTEST_SECRET = 8  # blotting out a shorter one would garble the log, and so reveal it

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_SECRET_SHAPES = (
    r"(?<=[Bb]earer )[\w.~+/=-]{8,}",
    r"(?<=://)[^/\s:@]*:[^/\s@]+(?=@)",
    r"gr_[a-z]+_[0-9a-f]{48}",
    r"(?<=DETAIL:  ).*",  # PostgreSQL quotes the row
)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, secrets: Iterable[str]) -> None:
        super().__init__()
        known = sorted((secret for secret in secrets if len(secret) >= SHORTEST_SECRET), key=len)
        self._secret = re.compile("|".join([*map(re.escape, reversed(known)), *_SECRET_SHAPES]))
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if not self._as_json:
            return f"{time} {record.levelname} {self._redact(super().format(record))}"
        fields = getattr(record, "fields", None) or {"event": super().format(record)}
        line = {"time": time, "level": record.levelname.lower(), "logger": record.name}
        return json.dumps(line | {name: self._redact(value) for name, value in fields.items()})

    def _redact(self, value: object) -> object:
        plain = value is None or isinstance(value, int | float)
        return value if plain else self._secret.sub(REDACTED, str(value))


def start_logging(settings: LogSettings, secrets: Iterable[str]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings.format == "json", secrets))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("greenroom").setLevel(settings.level.upper())
    logging.getLogger("greenroom.requests").setLevel(logging.DEBUG if settings.requests else logging.INFO)


def secrets_in(values: BaseModel | Mapping[str, object]) -> Iterator[str]:
    """Settings that are kept out of their section's repr, and whatever is named like a secret."""
    fields = type(values).model_fields if isinstance(values, BaseModel) else {}
    for name, value in dict(values).items():
        if isinstance(value, BaseModel | Mapping):
            yield from secrets_in(value)
        elif isinstance(value, str) and (not fields[name].repr if fields else _SECRET_NAME.search(name)):
            yield value
