"""Running a shell command for an agent: approval, intent, live output, exit code, artifacts."""

import math
import os
from contextlib import suppress

import msgspec
import trio
from msgspec.structs import replace

from greenroom_storage.errors import Invalid
from greenroom_storage.records.outputs import StreamId
from greenroom_storage.values import clean_text

from ..outputs.capture import Capture, recall
from ..outputs.documents import ExecutionStatus
from ..processes.policy import Place
from ..sessions.progress import stable_id
from ..sessions.tool_calls import OUTPUT_LIMIT, ToolCall, label
from ..sessions.turn import RunningTurn
from ..supervision.supervisor import sole_error

TOOL_NAME = "run_shell_command"
SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
NOT_APPROVED = "Not approved, so it did not run."
INTERRUPTED = "The server stopped during a command, which may have done all, some or none of its work:"
MAX_COMMAND = 100_000  # Linux takes 128 KiB in one argument
KEPT_BYTES = 64 * 2**10
READ_SIZE = 2**20
CANCEL_GRACE = 10.0  # to store what a cancelled command printed; after it, the courier does
# Updates thin out as a command goes on, so a chatty one adds little to the event log.
FASTEST_UPDATE = 0.05
SLOWEST_UPDATE = 5.0
FLUSH_INTERVAL = 1.0


class CommandResult(msgspec.Struct, frozen=True):
    """The texts are the last 64 KiB. All of both streams is in the Session's artifacts."""

    approved: bool
    exit_code: int | None = None  # None if it was denied or is unknown; 128 + n after signal n
    timed_out: bool = False
    stdout: str = ""
    stderr: str = ""
    output: str = ""  # both, as they came
    interrupted: bool = False  # by a stop of the server: it may have done all, some or none of its work


async def run_command(
    turn: RunningTurn, command: str, timeout: float | None = None, call_id: str | None = None
) -> CommandResult:
    command = clean_text(command)
    if not command.strip() or len(command.encode()) > MAX_COMMAND:
        raise Invalid(
            "invalid_command", f"A command is 1 to {MAX_COMMAND:,} bytes. Put a long one in a script."
        )
    timeout = turn.state.context.options.command_timeout if timeout is None else timeout
    if not isinstance(timeout, int | float) or math.isnan(timeout):
        raise Invalid("invalid_command", "A command's timeout is a number of seconds.")
    with turn.progress.step(call_id, TOOL_NAME, command) as call_id:
        call = ToolCall(call_id, TOOL_NAME, command, "execute", "pending", {"command": command})
        execution_id = stable_id("exec", turn.id, call_id, command) if turn.agent.resumable else None
        if execution_id and (earlier := await _earlier_result(turn, call, execution_id)):
            if earlier.interrupted:
                turn.notify("command_interrupted", f"{INTERRUPTED} {label(command)}")
            return earlier
        return await _run_anew(turn, call, timeout, execution_id)


async def _earlier_result(turn: RunningTurn, call: ToolCall, execution_id: str) -> CommandResult | None:
    turn.require_open()
    hold = await turn.state.hold_journal()
    await turn.state.log.wait_durable()
    dispatched, kept = await turn.state.context.database.read(recall, hold, execution_id)
    if kept is not None:
        return msgspec.json.decode(kept, type=CommandResult)
    if dispatched:
        await turn.report(ToolCall(call.id, status="failed"))
        return CommandResult(approved=True, interrupted=True)
    return None


async def _run_anew(
    turn: RunningTurn, call: ToolCall, timeout: float, execution_id: str | None
) -> CommandResult:
    await turn.place()  # nobody is asked to approve what cannot run
    execution = None
    try:
        await turn.report(call)
        if not await turn.approve(call):
            await turn.report(ToolCall(call.id, status="cancelled", output=NOT_APPROVED))
            return CommandResult(approved=False)
        place = await turn.place()  # a sandbox may have become necessary while we waited
        await turn.report(ToolCall(call.id, status="in_progress"))
        execution = _Execution(turn, call, await Capture.open(turn.state, turn.id, call, execution_id))
        return await execution.run(place, timeout)
    except trio.Cancelled:
        # The agent may go on, and a call left open would end as completed with its Turn.
        if execution is None and not turn.progress.leaving:
            await turn.report(ToolCall(call.id, status="cancelled"))
        raise
    except Exception as raised:
        error = sole_error(raised)
    await turn.report(ToolCall(call.id, status="failed"))
    raise error


class _Execution:
    def __init__(self, turn: RunningTurn, call: ToolCall, capture: Capture) -> None:
        self._turn = turn
        self._call = call
        self._capture = capture
        self._tails = {name: bytearray() for name in ("stdout", "stderr", "output")}
        self._printed = 0
        self._news = trio.Event()
        self._patience = trio.CancelScope()
        self._cancelled = False

    async def run(self, place: Place, timeout: float) -> CommandResult:
        """Cancellation ends the process tree, but waits for its output to be stored."""
        shield = trio.CancelScope(shield=True)

        async def notice_cancel() -> None:
            try:
                await trio.sleep_forever()
            finally:
                self._cancelled = True
                self._patience.cancel()
                shield.relative_deadline = CANCEL_GRACE

        async with trio.open_nursery() as nursery:
            nursery.start_soon(notice_cancel)
            with shield:
                result = await self._execute(place, timeout)
            nursery.cancel_scope.cancel()
        await trio.lowlevel.checkpoint()
        return result

    async def _execute(self, place: Place, timeout: float) -> CommandResult:
        argv = [SHELL, "-c", self._call.input["command"]]
        async with (
            self._turn.state.context.launcher.launch(argv, place) as process,
            trio.open_nursery() as showing,
        ):
            assert process.stdout is not None and process.stderr is not None
            showing.start_soon(self._show_progress)
            async with trio.open_nursery() as pumps:
                pumps.start_soon(self._pump, "stdout", process.stdout)
                pumps.start_soon(self._pump, "stderr", process.stderr)
                with self._patience:
                    self._patience.relative_deadline = max(timeout, 0)
                    await process.wait()
                with suppress(ProcessLookupError):
                    process.terminate()
                exit_code = await process.wait()
                exit_code = 128 - exit_code if exit_code < 0 else exit_code
            showing.cancel_scope.cancel()
        stopped = self._patience.cancelled_caught
        timed_out = stopped and not self._cancelled
        note = f"\n[Stopped after {timeout:g} seconds.]" if timed_out else ""
        await self._turn.report(replace(self._progress(note), exit_code=exit_code))
        status: ExecutionStatus = "success" if exit_code == 0 and not stopped else "error"
        texts = {name: clean_text(tail.decode(errors="replace")) for name, tail in self._tails.items()}
        result = CommandResult(True, exit_code, timed_out, interrupted=stopped and not timed_out, **texts)
        kept = msgspec.json.encode(result) if self._turn.agent.resumable else None
        await self._capture.finish("cancelled" if result.interrupted else status, exit_code, kept=kept)
        return result

    async def _pump(self, stream: StreamId, pipe: trio.abc.ReceiveStream) -> None:
        while data := await pipe.receive_some(READ_SIZE):
            for tail in self._tails[stream], self._tails["output"]:
                tail += data[-KEPT_BYTES:]
                del tail[:-KEPT_BYTES]
            self._printed += len(data)
            self._news.set()
            await self._capture.write(stream, bytes(data))

    async def _show_progress(self) -> None:
        started, flushed = trio.current_time(), -math.inf
        while True:
            await self._news.wait()
            await trio.sleep(FASTEST_UPDATE)  # a quick command is over by then, and needs no update
            self._news = trio.Event()
            await self._turn.report(self._progress())
            if trio.current_time() - flushed < FLUSH_INTERVAL:
                self._news.set()
            else:
                with trio.CancelScope(shield=True):
                    await self._capture.flush()
                flushed = trio.current_time()
            await trio.sleep(min((trio.current_time() - started) / 20, SLOWEST_UPDATE))

    def _progress(self, note: str = "") -> ToolCall:
        text = self._tails["output"][-2 * OUTPUT_LIMIT :].decode(errors="replace")
        return ToolCall(self._call.id, output=text + note, output_bytes=self._printed)
