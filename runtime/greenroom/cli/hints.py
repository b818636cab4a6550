"""Commands that we suggest, spelt so that they work when pasted into the user's shell."""

import shlex
import shutil
import sys
from pathlib import Path


def program() -> str:
    script = Path(sys.argv[0]).absolute()
    if script.name != "greenroom":
        return f"{shlex.quote(sys.executable)} -m greenroom"
    return "greenroom" if shutil.which("greenroom") == str(script) else shlex.quote(str(script))


def command(*words: str, data_dir: Path | None) -> str:
    return f"{program()} {shlex.join([*words, *(['--data-dir', str(data_dir)] if data_dir else [])])}"
