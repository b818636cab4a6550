"""What the commands that open a store themselves have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from .output import console

DatabaseUrl = Annotated[
    str | None, Option(metavar="URL", help="The server's database, if the settings do not name it.")
]
BlobsUrl = Annotated[
    str | None, Option(metavar="URL", help="The server's blob store, if the settings do not name it.")
]


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Takes a label, what is done and the total, if known. It shows only on a terminal."""
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    out = console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=out, transient=True, disable=not out.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def show(label: str, done: int, total: int | None) -> None:
            bar.tasks[task].total = total  # `update` cannot take a total back
            bar.update(task, description=label if total else f"{label}: {done:,}", completed=done)

        yield show
