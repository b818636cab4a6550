"""The server's own log: an event and its fields, through the standard `greenroom` logger.

A record's message is the key=value line, and its `fields` attribute the same as a dictionary. This leaves
structlog's global settings to the program that embeds us, and never prints local variables.

Name a Session `session` and a request `request_id`. Whatever may quote a user goes through `private`.
"""

import logging
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict

WITHHELD = '<shown if log.level is "debug">'

# Python words these itself, from names in the code.
_ABOUT_CODE = (AttributeError, ImportError, IndexError, NameError, TypeError, ZeroDivisionError)

_standard = logging.getLogger("greenroom")
_as_text = structlog.dev.ConsoleRenderer(colors=False, pad_event_to=0, repr_native_str=True)


def _to_record(_: object, method: str, fields: EventDict) -> tuple[tuple[str], dict[str, Any]]:
    return (_as_text(None, method, dict(fields)),), {"extra": {"fields": fields}}


def _structured(standard: logging.Logger) -> structlog.stdlib.BoundLogger:
    processors = [structlog.stdlib.filter_by_level, structlog.processors.format_exc_info, _to_record]
    return structlog.stdlib.BoundLogger(standard, processors, {})  # type: ignore[arg-type]


logger = _structured(_standard)
request_logger = _structured(logging.getLogger("greenroom.requests"))


def private(text: str) -> str:
    """Text that may quote a prompt, an answer or a tool's output."""
    return text if _standard.isEnabledFor(logging.DEBUG) else WITHHELD


def private_traceback(error: BaseException) -> str:
    """For the field `exception`: where an agent failed, and of what type, without what it said."""
    if _standard.isEnabledFor(logging.DEBUG):
        return "".join(traceback.format_exception(error)).rstrip()
    lines: list[str] = []
    seen: set[int] = set()
    pending = [error]
    while pending:
        if id(error := pending.pop()) in seen:
            continue
        lines += ["It came from:\n" if seen else "Traceback (most recent call last):\n"]
        seen.add(id(error))
        text = str(error) if type(error) in _ABOUT_CODE else WITHHELD
        lines += [*traceback.format_tb(error.__traceback__), f"{type(error).__name__}: {text}\n"]
        pending += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        pending += filter(None, [error.__cause__ or error.__context__])
    return "".join(lines).rstrip()
