"""`open_server` in a Trio program and in an asyncio one."""

import signal
import threading

import anyio
import pytest
import sniffio

import greenroom


@pytest.fixture(params=["trio", "asyncio"])
def run(request):
    return lambda main: anyio.run(main, backend=request.param)


async def where(turn):
    await anyio.sleep(0)
    await turn.say(f"{sniffio.current_async_library()} {threading.get_ident()} {turn.workspace.name}")


def test_agents_run_on_the_programs_own_loop_and_the_client_is_ready(run, tmp_path):
    def handlers():
        return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)]

    async def main():
        before = handlers()
        options = {"agents": {"where": where}, "workspaces": {"app": tmp_path}, "data_dir": tmp_path / "data"}
        async with greenroom.open_server(**options) as server:
            text = await (await server.client.ask("?", workspace="app")).text()
            assert text == f"{sniffio.current_async_library()} {threading.get_ident()} {tmp_path.name}"
            assert handlers() == before and server.api_key not in repr(server)

    run(main)


@pytest.mark.parametrize("error", [KeyError("mine"), ExceptionGroup("mine", [KeyError()]), SystemExit(3)])
def test_the_blocks_exception_comes_out_as_it_is_and_the_server_has_stopped(run, tmp_path, error):
    async def main():
        with pytest.raises(type(error)) as raised:
            async with greenroom.open_server(data_dir=tmp_path):
                raise error
        assert raised.value is error
        async with greenroom.open_server(data_dir=tmp_path) as server:
            assert (await server.client.identity()).admin

    run(main)


def test_cancelling_the_block_stops_a_running_turn(run, tmp_path):
    async def main():
        started, stopped = anyio.Event(), anyio.Event()

        async def hang(turn):
            started.set()
            try:
                await anyio.sleep_forever()
            finally:
                stopped.set()

        with anyio.CancelScope() as scope:
            async with greenroom.open_server(agents={"hang": hang}, data_dir=tmp_path) as server:
                reply = await server.client.ask("?")
                await started.wait()
                scope.cancel()
                await reply.text()
        assert scope.cancelled_caught and stopped.is_set()
        async with greenroom.open_server(data_dir=tmp_path) as server:
            assert (
                await server.client.turn(reply.session_id, reply.turn_id)
            ).error_code == "turn_interrupted"

    run(main)


def test_a_server_that_cannot_start_says_why(run, tmp_path):
    async def refusal(**options):
        with pytest.raises(greenroom.GreenroomError) as raised:
            async with greenroom.open_server(**options):
                pass
        return raised.value.code

    async def main():
        async with greenroom.open_server(data_dir=tmp_path) as server:
            port = int(server.url.rpartition(":")[2])
            assert await refusal(data_dir=tmp_path) == "database_in_use"
            assert await refusal(data_dir=tmp_path / "other", port=port) == "port_in_use"
            assert await refusal(data_dir=tmp_path / "other", prot=1) == "invalid_config"

    run(main)
