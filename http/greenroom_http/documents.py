"""JSON from a client, as a body or a WebSocket message."""

import json
import re
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
import trio

from greenroom_actors.limits import Limits
from greenroom_storage.errors import Invalid, TooLarge
from greenroom_storage.values import clean_json

T = TypeVar("T")

PARSE_IN_THREAD = 64 * 2**10

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


async def parse_json(document: bytes | str, limits: Limits) -> Any:
    """Clean JSON. The standard parser, because msgspec refuses the lone surrogates that clients do send."""

    def parse() -> Any:
        try:
            text = document
            if isinstance(text, bytes):
                text = text.decode(json.detect_encoding(text), "surrogatepass")
            _check_shape(text, limits)
            return clean_json(json.loads(text))
        except UnicodeDecodeError as error:
            raise Invalid("invalid_request", f"The body must be UTF-8; byte {error.start} is not.") from None
        except ValueError as error:
            raise Invalid("invalid_request", f"The body is not valid JSON: {error}.") from None

    return parse() if len(document) < PARSE_IN_THREAD else await trio.to_thread.run_sync(parse)


def _check_shape(text: str, limits: Limits) -> None:
    """Before parsing, which would spend a hundred bytes on each `[],` and hold the GIL meanwhile."""
    if (opened := _opened(text)) <= limits.json_depth and opened + text.count(",") <= limits.json_values:
        return
    most_strings = 2 * limits.json_values + 1  # a key and a value each
    skeleton, strings = _STRING.subn("", text, most_strings)
    if strings == most_strings or _opened(skeleton) + skeleton.count(",") > limits.json_values:
        message = f"JSON may hold at most {limits.json_values:,} values (limits.json_values)."
        raise TooLarge("json_too_large", message)
    brackets = re.finditer(r"[\[{]|(\]++|\}++)", skeleton)
    for depth in accumulate(-len(closing[1]) if closing[1] else 1 for closing in brackets):
        if depth < 0:  # the parser says where
            return
        if depth > limits.json_depth:
            message = f"JSON may nest at most {limits.json_depth} levels deep (limits.json_depth)."
            raise Invalid("json_too_deep", message)


def _opened(text: str) -> int:
    return text.count("[") + text.count("{")


def convert(value: object, type: type[T], *, strict: bool = True) -> T:
    try:
        return msgspec.convert(value, type, strict=strict)
    except msgspec.ValidationError as error:
        raise Invalid("invalid_request", f"{str(error)[:300]}.") from None
