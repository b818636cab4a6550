"""The floor for `burst`: it batches, commits and writes the same events, and does nothing else.

No HTTP library, authentication, fencing or projection. It shares Greenroom's compact rows and frame
encoder, so the difference between the two is all that Greenroom adds.
"""

import gc
import sqlite3
import sys

import msgspec
import trio

from greenroom_actors.sessions.log import MAX_PENDING_EVENTS
from greenroom_http.encoders import PUBLIC
from greenroom_storage.records.events import Deltas
from greenroom_storage.values import new_id, now_ms

from .deltas import produce

database = sqlite3.connect("bare.db", isolation_level=None, check_same_thread=False)
viewers = {}


async def run_turn(session, plan):
    turn, texts = new_id("turn"), []
    batches, uncommitted = trio.open_memory_channel(0)

    async def say(text):
        nonlocal texts
        texts.append(text)
        if len(texts) == MAX_PENDING_EVENTS:
            full, texts = texts, []
            await batches.send(full)

    async def commit_and_write():
        sequence = 1
        async for batch in uncommitted:
            entries = [Deltas(sequence, now_ms(), "output_text", turn, 1, batch)]
            row = (session, sequence, msgspec.json.encode(entries))
            await trio.to_thread.run_sync(database.execute, "INSERT INTO events VALUES (?, ?, ?)", row)
            frames = PUBLIC.asked(runs=True).sse(session, entries)
            await viewers[session].send_all(b"%x\r\n%b\r\n" % (len(frames), frames))
            sequence += len(batch)

    async with trio.open_nursery() as nursery, batches:
        nursery.start_soon(commit_and_write)
        await produce(plan, trio.sleep, say)
        if texts:
            await batches.send(texts)


async def serve(stream):
    try:
        async for request in stream:
            method, path, _ = request.decode().split(" ", 2)
            if method == "GET":
                viewers[path[1:]] = stream
                await stream.send_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            else:
                await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
                await run_turn(path[1:], request.partition(b"\r\n\r\n")[2].decode())
    except trio.BrokenResourceError:
        pass


async def main(port):
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE events (session, sequence, body, PRIMARY KEY (session, sequence))"
    )
    gc.freeze()
    await trio.serve_tcp(serve, port, host="127.0.0.1")


if __name__ == "__main__":
    trio.run(main, int(sys.argv[1]))
