"""Paths as operators write them."""

from pathlib import Path

from .errors import SetupError


def expand_home(path: Path | str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        message = f"{path} starts with the home of no known user. Your own is written ~/."
        raise SetupError("invalid_config", message) from None
