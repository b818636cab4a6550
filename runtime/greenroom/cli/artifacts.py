"""`greenroom artifacts`: the full output of a Session's commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

from typer import Argument, Option, Typer

from greenroom_storage.errors import Conflict, Invalid

from .output import ago, console, note, size, table, to_json, write
from .target import AsJson, SessionId, Target, pick, targeted

if TYPE_CHECKING:
    from greenroom_http.wire.artifacts import Artifact

PREFIX = "artifact_"
PARTIAL = "This is only part of what the command wrote."

app = Typer(help="List and download the full output of commands.", no_args_is_help=True)


def short_id(artifact_id: str) -> str:
    return artifact_id.removeprefix(PREFIX)[:12]


@app.command("list")
@targeted
def list_artifacts(target: Target, session: SessionId, as_json: AsJson = False) -> None:
    """List a Session's artifacts, newest first."""
    found = list(target.client.artifacts(target.session_id(session)))
    if as_json:
        return write(to_json(found, 2))
    rows = [
        (
            short_id(a.id),
            a.stream_role,
            size(a.byte_length) + " (partial)" * a.partial,
            ago(a.created_at / 1000),
        )
        for a in found
    ]
    return table(("id", "stream", "size", "created"), rows, empty="This Session has no artifacts.")


@app.command()
@targeted
def download(
    target: Target,
    session: SessionId,
    artifact: Annotated[str, Argument(help="An artifact's id, or the start of it.")],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="The file to write; - for standard output.", show_default="ID.STREAM.log"
        ),
    ] = None,
) -> None:
    """Download an artifact and check its SHA-256. Run it again to resume."""
    session_id, start = target.session_id(session), artifact.removeprefix(PREFIX)
    hint = f"`{target.command('artifacts', 'list', session)}` lists them."
    found = pick(
        target.client.artifacts(session_id), lambda a: a.id.removeprefix(PREFIX), start, "artifact", hint
    )
    if str(output) == "-":
        _copy_to_stdout(target, found)
    else:
        _save(target, found, output)
    if found.partial:
        note(PARTIAL, "yellow")


def _copy_to_stdout(target: Target, artifact: "Artifact") -> None:
    if sys.stdout.isatty():
        raise Invalid(
            "output_is_terminal", "Raw output can upset a terminal. Pipe it, for instance into less."
        )
    copy(target, artifact, sys.stdout.buffer)


def copy(target: Target, artifact: "Artifact", stream: BinaryIO) -> None:
    for chunk in target.client.content(artifact):
        stream.write(chunk)
        stream.flush()


def _save(target: Target, artifact: "Artifact", output: Path | None) -> None:
    from rich import progress

    name = f"{short_id(artifact.id)}.{artifact.stream_role}.log"
    path = Path(name) if output is None else output / name if output.is_dir() else output
    if path.exists() and not path.is_file():  # the download is renamed into place
        raise Conflict("output_not_a_file", f"{path} is not a regular file. Use `-o -` and redirect it.")
    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    errors = console(stderr=True)
    with progress.Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("", total=artifact.byte_length)
        target.client.download(artifact, path, on_progress=lambda done: bar.update(task, completed=done))
    write(f"{path}\n")
    note(f"Saved {size(artifact.byte_length)}; the SHA-256 matches.", "dim")
