"""The rules for what users type. Text is already clean: see `clean_text`."""

import re
from collections.abc import Sequence
from pathlib import Path

from greenroom_storage.errors import Conflict, Invalid, TooLarge

from ..projection.bodies import PAGE_BUDGET, input_size

MAX_BLOCKS = 100
MAX_BLOCK = 1_000_000
MAX_TEXT = 4_000_000
MAX_INPUT_SIZE = PAGE_BUDGET - 64 * 2**10  # leaves room for the Turn's milestones in a transcript
MAX_TITLE = 256
MAX_DIRECTORY = 1024


def check_key(key: str) -> None:
    if not re.fullmatch(r"[!-~]{1,128}", key):
        raise Invalid("invalid_idempotency_key", "An idempotency key is 1 to 128 visible ASCII characters.")


def check_texts(texts: Sequence[str]) -> None:
    if not texts:
        raise Invalid(
            "input_required", 'Send at least one block, such as {"type": "input_text", "text": "Hi"}.'
        )
    if len(texts) > MAX_BLOCKS:
        raise Invalid("invalid_request", f"Input has at most {MAX_BLOCKS} blocks.")
    if not all(texts):
        raise Invalid("unsupported_input", "A text block must not be empty.")
    if max(map(len, texts)) > MAX_BLOCK or sum(map(len, texts)) > MAX_TEXT:
        raise Invalid(
            "invalid_input", f"Text has at most {MAX_BLOCK:,} characters a block and {MAX_TEXT:,} in all."
        )
    if input_size(texts) > MAX_INPUT_SIZE:
        raise TooLarge(
            "input_too_large", "The input would not fit a message page of 8 MiB. Send less at once."
        )


def clean_title(title: str) -> str | None:
    """None if it is blank."""
    title = title.strip()
    if len(title.encode("utf-16-le")) > 2 * MAX_TITLE or re.search(r"[\x00-\x1f\x7f]", title):
        raise Invalid(
            "invalid_title",
            f"A title is at most {MAX_TITLE} UTF-16 units, with no line break, tab or other control code.",
        )
    return title or None


def clean_directory(directory: str) -> str:
    segments = [segment for segment in directory.split("/") if segment not in ("", ".")]
    if (
        not 0 < len(directory) <= MAX_DIRECTORY
        or ".." in segments
        or re.search(r"^/|^[A-Za-z]:|\\", directory)
    ):
        raise Invalid(
            "invalid_cwd", "The directory must be a relative path within the Workspace, with no '..'."
        )
    return "/".join(segments) or "."


def check_directory(root: Path, directory: str) -> None:
    """Touches the disk."""
    if not root.is_dir():
        raise Conflict("workspace_unavailable", "The Workspace's folder is missing. Tell the administrator.")
    try:
        found = (root / directory).resolve(strict=True)
    except (OSError, RuntimeError):
        found = None
    if found is None or not found.is_dir() or not found.is_relative_to(root.resolve()):
        raise Invalid("invalid_cwd", f"The Workspace has no directory {directory!r}.")
