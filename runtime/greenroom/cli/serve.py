"""`greenroom serve`: the node as a process of its own."""

from pathlib import Path
from typing import Annotated

from typer import Option


def serve(
    host: Annotated[str | None, Option(help="Address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[
        int | None, Option(help="Port to listen on; 0 picks a free one.", show_default="7466")
    ] = None,
    data_dir: Annotated[
        Path | None, Option(help="Where data is kept.", show_default="your user data folder")
    ] = None,
    database: Annotated[
        str | None,
        Option(metavar="URL", help="postgresql://… or sqlite:///…", show_default="SQLite in the data folder"),
    ] = None,
    config: Annotated[Path | None, Option(help="Settings file.", show_default="./greenroom.toml")] = None,
) -> None:
    """Run the server until Ctrl-C."""
    from ..process import run_process
    from ..settings import load_settings

    run_process(load_settings(config, host=host, port=port, data_dir=data_dir, database=database))
