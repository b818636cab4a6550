"""The yardstick for `download`: a file from Quart-Trio on stock Hypercorn, read 1 MiB at a time."""

import sys

import trio
from hypercorn.config import Config
from hypercorn.trio import serve
from quart import send_file
from quart_trio import QuartTrio

app = QuartTrio(__name__)


@app.get("/")
async def file():
    response = await send_file(sys.argv[2])
    response.response.buffer_size = 2**20
    return response


if __name__ == "__main__":
    trio.run(serve, app, Config.from_mapping(bind=f"127.0.0.1:{sys.argv[1]}"))
