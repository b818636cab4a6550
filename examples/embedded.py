"""Greenroom inside an asyncio program: `python examples/embedded.py`.

With `trio.run(main)` and `trio.sleep` it is a Trio program; nothing else changes.
"""

import asyncio
import tempfile

import greenroom


async def backwards(turn: greenroom.Turn) -> None:
    for word in reversed(turn.text.split()):
        await turn.say(f"{word} ")
        await asyncio.sleep(0.05)


async def main() -> None:
    with tempfile.TemporaryDirectory() as data_dir:
        agents = {"backwards": backwards}
        async with greenroom.open_server(agents=agents, data_dir=data_dir) as server:
            reply = await server.client.ask("disk on is token every")
            async for text in reply:
                print(text, end="", flush=True)

        # The same data directory, so the same Sessions.
        async with greenroom.open_server(agents=agents, data_dir=data_dir) as server:
            print("\nAfter a restart:")
            async for item in server.client.items(reply.session_id):
                print(f"  {item.role}: {item.content[0].text}")


if __name__ == "__main__":
    asyncio.run(main())
