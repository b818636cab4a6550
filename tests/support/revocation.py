"""What revoking a key must end, on one node or across two."""

from tests.contract.support import read_raw, send_raw
from tests.outputs.test_artifacts import path_of, stdout_of

from .agents import script
from .api import eventually, ok, refusal
from .socket import open_socket


async def check_revoked_key(revoking, serving):
    """A key that is revoked on one node loses its idle stream, busy socket and download on `serving`."""
    admin, issued = revoking.api, await revoking.actor("member", role="operator")
    member, own = await serving.client(issued.key), {"Authorization": f"Bearer {issued.key}"}
    artifact = await stdout_of(admin, "head -c 30000000 /dev/zero")
    busy = await admin.create("scripted", script(["count", 10**9, 0.001]), workspace="app")
    async with (
        member.follow(idle := await member.create()) as stream,
        open_socket(serving.url, issued.key) as socket,
        await send_raw(serving, f"GET {path_of(artifact)} HTTP/1.1", own) as download,
    ):
        await socket.subscribe(busy)
        await socket.until(busy, "item.output_text.delta")
        assert (await read_raw(download, b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        ok(await admin.delete(f"/v1/admin/keys/{issued.key_id}"))
        assert await socket.until_closed() in (4401, 1006)  # 1006 if it was cut within a message
        await stream.until_closed()
        await eventually(lambda: not serving.core.downloads.rechecker._watches)
        assert len(await read_raw(download)) < artifact["byte_length"] / 2
    assert refusal(await member.submit(idle, "hi")) == (401, "invalid_credential")
