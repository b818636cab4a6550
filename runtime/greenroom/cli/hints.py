"""Commands that we suggest, spelt so that they work when pasted into the user's shell."""

import os
import shlex
import shutil
import sys
from pathlib import Path


def program() -> str:
    script = Path(sys.argv[0]).absolute()
    if script.name != "greenroom":
        return f"{shlex.quote(sys.executable)} -m greenroom"
    # `make run` puts its environment on the server's PATH, but not on the user's.
    inactive = sys.prefix != sys.base_prefix and os.environ.get("VIRTUAL_ENV") != sys.prefix
    if shutil.which("greenroom") == str(script) and not (inactive and script.is_relative_to(sys.prefix)):
        return "greenroom"
    return shlex.quote(str(script))


def command(*words: str, data_dir: Path | None) -> str:
    return f"{program()} {shlex.join([*words, *(['--data-dir', str(data_dir)] if data_dir else [])])}"
