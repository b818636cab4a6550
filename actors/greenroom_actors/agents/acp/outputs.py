"""Large tool output becomes an artifact: from the agent's spill file, or else from what it sent.

A spill file is read by a process in the agent's own Place, never by the server. So a path or a link
leads only to what the agent could have read itself, and a FIFO holds up nobody.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import trio

from greenroom_storage.errors import Unavailable
from greenroom_storage.values import clean_text

from ...processes.policy import Place
from ...sessions.tool_calls import OUTPUT_LIMIT, ToolCall
from ...sessions.turn import RunningTurn
from .connection import Message
from .updates import Spill, spill_of, was_cut

STALL_TIMEOUT = 10.0
MAX_PATH = 4096
# The terminal in which Qwen Code runs commands by default. It drops earlier rows without a word.
SCROLLBACK_ROWS, SCREEN_ROWS, COLUMNS = 10_000, 100, 80

# Prints the file's numbers of lines and bytes, then the file. Those of /proc count as empty.
_READ = 'test -f "$1" && test -s "$1" && wc -l -c <"$1" && exec cat <"$1"'


def is_large(output: str | None, last_update: Message) -> bool:
    """Whether the stream cannot carry all of it."""
    start = clean_text((output or "")[: OUTPUT_LIMIT + 1])
    return len(start.encode()) > OUTPUT_LIMIT or was_cut(last_update)


async def keep(turn: RunningTurn, place: Place, call: ToolCall, last_update: Message) -> None:
    """This is the call's last report."""
    if not ((spill := spill_of(last_update)) and await _keep_spill(turn, place, call, spill)):
        content = _whole(clean_text(call.output or "").encode())
        await turn.keep_output(call, content, upstream_truncated=was_cut(last_update))


async def _keep_spill(turn: RunningTurn, place: Place, call: ToolCall, spill: Spill) -> bool:
    argv = ["/bin/sh", "-c", _READ, "sh", clean_text(spill.path[:MAX_PATH])]
    async with turn.state.context.launcher.launch(argv, place) as reader:
        assert reader.stdout is not None
        # `wc` writes its line at once and before `cat` starts.
        counts, _, start = (await _receive(reader.stdout)).partition(b"\n")
        if not counts:
            return False
        lines, size = map(int, counts.split())
        scrolled = lines <= SCROLLBACK_ROWS + SCREEN_ROWS and lines + size // COLUMNS >= SCROLLBACK_ROWS
        async with aclosing(_exactly(size, start, reader.stdout)) as content:
            await turn.keep_output(call, content, upstream_truncated=spill.via_terminal and scrolled)
    return True


async def _exactly(size: int, chunk: bytes, stream: trio.abc.ReceiveStream) -> AsyncGenerator[bytes, None]:
    while size > 0:
        if not (chunk := chunk or await _receive(stream)):
            raise Unavailable("output_unreadable", "The agent's output file changed while it was being read.")
        yield chunk[:size]
        size, chunk = size - len(chunk), b""


async def _receive(stream: trio.abc.ReceiveStream) -> bytes:
    with trio.move_on_after(STALL_TIMEOUT):
        return bytes(await stream.receive_some())
    return b""


async def _whole(content: bytes) -> AsyncIterator[bytes]:
    yield content
