"""The `greenroom` command."""

import sys

import typer

from greenroom_storage.errors import GreenroomError

from .serve import serve

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)
app.command()(serve)


@app.callback()
def describe() -> None:
    """A self-hosted session server for AI agents."""


def main() -> None:
    try:
        app(prog_name="greenroom")
    except GreenroomError as error:
        sys.exit(f"greenroom: {error.message} [{error.code}]")
