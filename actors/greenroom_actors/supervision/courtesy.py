"""Bulk work takes what the node has left."""

import trio

BUSY_PASS = 0.001  # a pass of the scheduler that is longer than this had others' work in it
REST = 20  # times as long as that pass
MAX_REST = 0.1


async def give_way() -> None:
    """Call it between slices. On an idle node it is one checkpoint."""
    began = trio.current_time()
    await trio.lowlevel.checkpoint()
    if (waited := trio.current_time() - began) > BUSY_PASS:
        await trio.sleep(min(REST * waited, MAX_REST))
