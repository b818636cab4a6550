"""One agent process, from launch to exit. However it ends, its connection fails with a named error."""

from collections.abc import Mapping, Sequence

import trio

from greenroom_storage.errors import GreenroomError, Unavailable

from ...diagnostics import logger, private
from ...processes import programs
from ...processes.launcher import Launcher
from ...processes.policy import Place
from ...supervision.supervisor import sole_error
from .connection import Connection

STDERR_KEPT = 4 * 2**10
EXIT_GRACE = 2.0


class AgentProcess:
    def __init__(self, launcher: Launcher, argv: Sequence[str], env: Mapping[str, str], place: Place) -> None:
        self.place = place
        self.connection = Connection()
        self.acp_session: str | None = None  # the agent's id for our Session, once that is open
        self.mode: str | None = None  # the one in which it asks, if it has modes
        self.last_turn_id: str | None = None  # how far its idea of the Session reaches
        self.scope = trio.CancelScope()  # cancelling it stops the process
        self.ended = trio.Event()
        self._launcher = launcher
        self._argv = argv
        self._env = env
        self._stderr = b""

    async def run(self) -> None:
        """Returns once the process and all its descendants are gone."""
        try:
            with self.scope:
                self.connection.close(await self._explain(await self._serve()))
        except Exception as group:  # one agent's, so it must not reach the pool
            if isinstance(error := sole_error(group), GreenroomError):
                self.connection.close(error)
            else:
                logger.exception("agent process failed", program=self._argv[0])
        finally:
            self.scope.cancel()
            self.connection.close(Unavailable("agent_exited", "The agent was stopped. Send a new message."))
            self.ended.set()

    async def _serve(self) -> int | None:
        launch = self._launcher.launch(self._argv, self.place, env=self._env, stdin=True, network=True)
        async with launch as process, trio.open_nursery() as nursery:
            assert process.stdin and process.stdout and process.stderr
            nursery.start_soon(self._keep_stderr, process.stderr)
            async with trio.open_nursery() as writer:
                writer.start_soon(self.connection.write_to, process.stdin)
                await self.connection.read_from(process.stdout)
                writer.cancel_scope.cancel()
            nursery.cancel_scope.relative_deadline = EXIT_GRACE
            await process.wait()
        return process.returncode

    async def _keep_stderr(self, stderr: trio.abc.ReceiveStream) -> None:
        async for chunk in stderr:
            self._stderr = (self._stderr + chunk)[-STDERR_KEPT:]

    async def _explain(self, exit_code: int | None) -> GreenroomError:
        # What it printed may hold secrets, so that goes to the log and not to viewers.
        stderr = self._stderr.decode(errors="replace")
        if self.acp_session is not None:  # it may have seen a prompt
            stderr = private(stderr)
        logger.warning("agent exited", program=self._argv[0], exit_code=exit_code, stderr=stderr)
        message = f"The agent exited with code {exit_code}. The server's log has its last output."
        if self.acp_session is not None:
            return Unavailable("agent_exited", f"{message} The next message starts it again.")
        search_path = self._launcher.environment(self.place).get("PATH")
        program = await trio.to_thread.run_sync(programs.find, self._argv[0], search_path)
        if program is None:
            return Unavailable(
                "agent_not_found",
                f"The program {self._argv[0]} is not on the server's PATH, or not executable. "
                "Install it, or give its full path in the agent's `acp` setting.",
            )
        if self.place.sandboxed:
            layout = await self._launcher.layout(self.place)
            if mounts := await trio.to_thread.run_sync(programs.missing_mounts, program, search_path, layout):
                listed = ", ".join(f'"{mount}"' for mount in mounts)
                return Unavailable(
                    "agent_not_mounted",
                    f"The agent is installed outside its sandbox. Add to its settings: mounts = [{listed}]",
                )
            message += " It runs in a sandbox: list any other folders that it needs in its `mounts`."
        return Unavailable("agent_exited", message)
