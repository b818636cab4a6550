"""The `greenroom` command. Each command imports what is slow to load only once it runs."""

import gc
import sys
from io import TextIOWrapper
from typing import Annotated, cast

import typer

from greenroom_storage.errors import GreenroomError

from . import artifacts, keys, queue, sessions
from .backup import backup, mark_restored
from .chat import chat
from .export import export
from .grants import grant, grants, revoke
from .hints import program
from .inventory import inventory
from .link import link
from .output import visible, write
from .retention import release, retention
from .search import search
from .serve import serve
from .status import status

GC_THRESHOLD = 50_000  # imports and tokens make many objects, and few of them form cycles

app = typer.Typer(
    help="A self-hosted session server for AI agents. Start with `serve`, then `chat`.\n\n"
    "Commands find the server on this machine by themselves. "
    "For another one, set GREENROOM_URL and GREENROOM_API_KEY.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    serve,
    chat,
    link,
    search,
    status,
    export,
    grant,
    revoke,
    grants,
    release,
    retention,
    inventory,
    backup,
    mark_restored,
):
    app.command()(command)
app.add_typer(sessions.app, name="sessions")
app.add_typer(queue.app, name="queue")
app.add_typer(artifacts.app, name="artifacts")
app.add_typer(keys.app, name="keys")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        write(f"greenroom {version('greenroom')}\n")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app(prog_name="greenroom")
    except GreenroomError as error:
        message = visible(error.message).replace("`greenroom ", f"`{program()} ")
        sys.exit(f"greenroom: {message} [{visible(error.code)}]")
    except OSError as error:  # a file that the user named, or a full disk
        sys.exit(f"greenroom: {error.filename or 'Cannot write'}: {error.strerror or error}.")
