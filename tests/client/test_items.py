"""Paging through Items, and downloading artifacts."""

import pytest

from greenroom import GreenroomError, Unreachable
from greenroom_actors.projection import pager
from tests.support.agents import script

from .support import collect, proxied, raise_floor

OUTPUT = "".join(f"{number}\n" for number in range(1, 100_001)).encode()


async def conversation(client, *scripts):
    session = await client.create_session("scripted")
    for steps in scripts:
        await (await client.ask(script(*steps), session_id=session.id)).text()
    return session.id


async def with_a_large_message(client):
    large = ["think", "hm"], ["count", 1500], ["tool", {"name": "t"}], ["say", "x"], "retract", ["say", "end"]
    session_id = await conversation(client, [["say", "before"]], large, [["say", "after"]], [["count", 1500]])
    return session_id, await collect(client.items(session_id))


async def test_an_item_too_large_for_a_page_reads_like_any_other(client, monkeypatch):
    session_id, items = await with_a_large_message(client)
    monkeypatch.setattr(pager, "PAGE_BUDGET", 2000)
    assert await collect(client.items(session_id)) == items
    assert await collect(client.items(session_id, newest_first=True)) == items[::-1]
    transcript = await client.transcript(session_id)
    assert (transcript.items, transcript.covered_sequence) == (items[-1:], items[-1].last_sequence)


async def test_such_an_item_is_whole_below_the_floor_too(server, client, monkeypatch):
    session_id, items = await with_a_large_message(client)
    monkeypatch.setattr(pager, "PAGE_BUDGET", 2000)
    await raise_floor(server, session_id)
    assert await collect(client.items(session_id)) == items


@pytest.mark.parametrize("newest_first", [False, True])
async def test_a_rebuild_between_pages_repeats_and_skips_nothing(client, newest_first):
    session_id = await conversation(client, [["tool", {"name": "t"}]] * 250)
    items = await collect(client.items(session_id))
    stream = client.items(session_id, newest_first=newest_first)
    first = await stream.next_batch()
    await (await client.ask(script(["say", "too new"]), session_id=session_id)).text()
    await client.rebuild(session_id)
    assert len(first) < len(items)
    assert first + await collect(stream) == (items[::-1] if newest_first else items)


async def command_output(client):
    reply = await client.ask("seq 100000", agent="shell", approve=True)
    await reply.text()
    [artifact] = [a async for a in client.artifacts(reply.session_id) if a.stream_role == "stdout"]
    return artifact


async def test_a_cut_download_goes_on_where_it_was(tmp_path):
    async with proxied(tmp_path) as (_, proxy, client):
        artifact, progress = await command_output(client), []
        assert artifact == await client.artifact(artifact.session_id, artifact.id)
        proxy.budgets = [100_000, 10, 200_000]
        path = await client.download(artifact, tmp_path / "out", on_progress=progress.append)
        assert path.read_bytes() == OUTPUT
        assert progress == sorted(set(progress)) and progress[-1] == len(OUTPUT)
        assert proxy.sent("Range: bytes=") == 3
        assert b"".join(await collect(client.content(artifact))) == OUTPUT


async def test_a_later_call_finishes_a_failed_download(tmp_path):
    async with proxied(tmp_path, patience=0) as (_, proxy, client):
        artifact, path = await command_output(client), tmp_path / "out"
        proxy.budgets = [100_000]
        with pytest.raises(Unreachable):
            await client.download(artifact, path)
        [partial] = tmp_path.glob("out*")
        held = partial.stat().st_size
        await client.download(artifact, path)
        assert path.read_bytes() == OUTPUT and list(tmp_path.glob("out*")) == [path]
        assert proxy.sent(f"Range: bytes={held}-") == 1


async def test_wrong_bytes_are_never_kept(tmp_path):
    async with proxied(tmp_path) as (_, proxy, client):
        artifact = await command_output(client)
        proxy.tamper = lambda data: data.replace(b"77\n", b"78\n")
        with pytest.raises(GreenroomError) as raised:
            await client.download(artifact, tmp_path / "out")
        assert raised.value.code == "artifact_corrupt" and list(tmp_path.glob("out*")) == []
