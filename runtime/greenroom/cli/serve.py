"""`greenroom serve`: the node as a process of its own."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .. import local
from . import hints
from .output import write

if TYPE_CHECKING:
    from ..node import Node
    from ..settings import Settings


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
    blobs: Annotated[
        str | None,
        Option(metavar="URL", help="A folder or s3://…, for tool output.", show_default="in the data folder"),
    ] = None,
    config: Annotated[Path | None, Option(help="Settings file.", show_default="./greenroom.toml")] = None,
) -> None:
    """Run the server until Ctrl-C."""
    from ..process import run_process
    from ..settings import load_settings

    settings = load_settings(config, host=host, port=port, data_dir=data_dir, database=database, blobs=blobs)
    run_process(settings, lambda node: _greet(node, settings))


async def _greet(node: "Node", settings: "Settings") -> None:
    catalog = node.core.context.catalog
    agents = [
        a.id if a.asks and a.approval_mode != "yolo" else f"{a.id} (may act without asking)"
        for a in catalog.agents.values()
    ]
    workspaces = [f"{workspace.id} ({workspace.path})" for workspace in catalog.workspaces.values()]
    unusual = None if settings.data_dir == local.default_data_dir() else settings.data_dir
    # Standard output may be a service's log, which is no place for a credential.
    browser = f"{node.app.base_url}/ with a link from: {hints.command('link', data_dir=unusual)}"
    if sys.stdout.isatty():
        browser = f"{node.app.base_url}/#code={(await node.core.credentials.mint_link(node.admin)).secret}"
    lines = [
        f"Greenroom is listening on {node.app.url}",
        f"  Agents:      {', '.join(agents)}",
        f"  Workspaces:  {', '.join(workspaces) or 'none'}",
        f"  Data:        {settings.data_dir}",
        "",
        f"In a browser:   {browser}",
        f"In a terminal:  {hints.command('chat', data_dir=unusual)}",
    ]
    if settings.api_key:
        lines.append("Commands need this server's key in GREENROOM_API_KEY.")
    write("\n".join(lines) + "\n")
