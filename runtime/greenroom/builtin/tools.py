"""The model's tools. A class's fields are its parameters, and its docstring is what the model reads."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, ClassVar

import msgspec
import trio
from msgspec import Meta

from greenroom import Diff, GreenroomError, Turn
from greenroom_storage.errors import Unavailable
from greenroom_storage.values import clean_text, digest_of

from .conversation import Call, abridge

MAX_RESULT = 32_000  # bytes
MAX_LINE = 2000
MAX_MATCHES = 200
NOT_THE_MODELS_TO_MEND = ("sandbox_unavailable", "workspace_unavailable")

DENIED = "The user did not approve this, so it was not done. Do not try it another way."
INTERRUPTED = (
    "The server stopped during this call, so its outcome is unknown: it may have done all, some or none "
    "of its work. It was not run again. Check before you repeat it."
)

FilePath = Annotated[str, Meta(description="Relative to the working directory")]


class Writing(msgspec.Struct, frozen=True):
    """A write that may have happened. The file's digest tells whether it has."""

    call_id: str
    before: str
    after: str


@dataclass(frozen=True)
class Use:
    """One call of a tool."""

    turn: Turn
    id: str
    writing: Writing | None  # the last that this Turn began
    begin_writing: Callable[[Writing], Awaitable[None]]


class Tool(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: ClassVar[str]
    concurrent: ClassVar[bool] = False  # may run beside its neighbours

    async def run(self, use: Use) -> str:
        raise NotImplementedError

    async def show(self, use: Use, title: str, kind: str, **fields: Any) -> None:
        await use.turn.tool_call(self.name, self, id=use.id, title=title, kind=kind, **fields)


class Shell(Tool, frozen=True):
    """Run a bash command in the working directory. It has no stdin, and nothing it starts outlives it."""

    name = "run_shell_command"
    command: str

    async def run(self, use: Use) -> str:
        result = await use.turn.run(self.command, id=use.id)
        if not result.approved:
            return DENIED
        ending = "Stopped: it took too long." if result.timed_out else f"Exit code {result.exit_code}."
        return f"{result.output}\n[{INTERRUPTED if result.interrupted else ending}]".lstrip("\n")


class Read(Tool, frozen=True):
    """Read a text file, or some of its lines."""

    name = "read_file"
    concurrent = True
    path: FilePath
    offset: Annotated[int, Meta(ge=0, description="The first line, from 1")] = 1
    limit: Annotated[int, Meta(ge=1, description="How many lines")] = 2000

    async def run(self, use: Use) -> str:
        await self.show(use, f"Read {self.path}", "read")
        text = await trio.to_thread.run_sync(self._excerpt, await use.turn.read_file(self.path))
        await use.turn.tool_call(id=use.id, status="completed", output=text)
        return text

    def _excerpt(self, text: str) -> str:
        lines, start = text.removesuffix("\n").split("\n"), max(self.offset, 1) - 1
        if not text or start >= len(lines):
            return f"[The file has {len(lines) if text else 0} lines.]"
        shown, room = [], MAX_RESULT - 200
        for line in lines[start : start + self.limit]:
            line = abridge(line, MAX_LINE)
            if (room := room - len(line.encode()) - 1) < 0:
                break
            shown.append(line)
        if (end := start + len(shown)) < len(lines):
            shown.append(f"[Lines {start + 1} to {end} of {len(lines)}. Go on with offset {end + 1}.]")
        return "\n".join(shown)


class Search(Tool, frozen=True):
    """Find the lines that match a regular expression (RE2) or, without one, list files.

    It passes over binary files, files over 8 MiB, and folders such as .git and node_modules.
    """

    name = "search_files"
    concurrent = True
    pattern: str = ""
    path: Annotated[str, Meta(description="A folder or file")] = "."
    glob: Annotated[str, Meta(description="Only such files, as in *.py")] = ""

    async def run(self, use: Use) -> str:
        await self.show(use, f"Search for {self.pattern}" if self.pattern else f"List {self.path}", "search")
        found = await use.turn.search_files(self.pattern, self.path, glob=self.glob, limit=MAX_MATCHES + 1)
        lines = [f"{m.path}:{m.line}:{m.text}" if m.line else m.path for m in found[:MAX_MATCHES]]
        lines += ["[There are more. Narrow the search.]"] * (len(found) > MAX_MATCHES)
        text = "\n".join(lines) or "Nothing was found."
        await use.turn.tool_call(id=use.id, status="completed", output=text)
        return text


class _Change(Tool, frozen=True):
    path: FilePath

    def changed(self, old: str | None) -> str:
        raise NotImplementedError

    async def run(self, use: Use) -> str:
        turn, old, target = use.turn, await self._current(use.turn), await use.turn.locate_file(self.path)
        done = f"Wrote {self.path}."
        if (begun := use.writing) and begun.call_id == use.id and _digest(old) != begun.before:
            if _digest(old) != begun.after:
                await turn.tool_call(id=use.id, status="failed", output=INTERRUPTED)
                return INTERRUPTED
            await turn.tool_call(id=use.id, status="completed")
            return done
        new = self.changed(old)
        title, diffs = (
            f"Write {target}",
            [await trio.to_thread.run_sync(Diff.between, target, old or "", new)],
        )
        await self.show(use, title, "edit", status="pending", diffs=diffs)
        # Git runs what its folder tells it to, so a change there is as good as a command.
        kind = "other" if ".git" in PurePath(target.lower()).parts else "edit"
        if not await turn.approve(self.name, self, id=use.id, title=title, kind=kind, diffs=diffs):
            await turn.tool_call(id=use.id, status="cancelled", output="Not approved, so it was not written.")
            return DENIED
        await use.begin_writing(Writing(use.id, _digest(old), _digest(new)))
        if await turn.locate_file(self.path) != target:
            raise GreenroomError("file_changed", f"{self.path} leads elsewhere by now.")
        await turn.write_file(self.path, new, replacing=old or "")
        await turn.tool_call(id=use.id, status="completed")
        return done

    async def _current(self, turn: Turn) -> str | None:
        try:
            return await turn.read_file(self.path)
        except GreenroomError as error:
            if error.code != "file_not_found":
                raise
            return None


class Write(_Change, frozen=True):
    """Create a file, or replace all of one."""

    name = "write_file"
    content: str

    def changed(self, old: str | None) -> str:
        return self.content


class Edit(_Change, frozen=True):
    """Replace text in a file. old_text must match exactly, and only once unless replace_all is set."""

    name = "edit_file"
    old_text: Annotated[str, Meta(min_length=1)]
    new_text: str
    replace_all: bool = False

    def changed(self, old: str | None) -> str:
        if old is None:
            raise GreenroomError("file_not_found", f"{self.path} does not exist.")
        before, after = self.old_text, self.new_text
        if "\r\n" in old and "\r" not in before + after and old.count("\r\n") == old.count("\n"):
            before, after = before.replace("\n", "\r\n"), after.replace("\n", "\r\n")
        count = old.count(before)
        if count == 0 or (count > 1 and not self.replace_all):
            raise GreenroomError("edit_mismatch", f"old_text occurs {count} times in {self.path}, not once.")
        if count * len(after) > 8 * 2**20:
            raise GreenroomError("file_too_large", f"{self.path} would be over 8 MiB.")
        return old.replace(before, after)


class Delegate(Tool, frozen=True):
    """Give a task to a helper with the same files and tools, and get its answer. It knows only the task."""

    name = "delegate_task"
    concurrent = True
    task: str

    async def run(self, use: Use) -> str:
        child = await use.turn.spawn(self.task, id=use.id)
        if child.status == "completed":
            return child.text or "[The helper gave no answer.]"
        return f"{child.text}\n[The helper did not finish: {child.error_code or child.status}.]".lstrip("\n")


TOOLS: dict[str, type[Tool]] = {
    "shell": Shell,
    "read": Read,
    "write": Write,
    "edit": Edit,
    "search": Search,
    "delegate": Delegate,
}


def declare(tool: type[Tool]) -> dict[str, Any]:
    schema = msgspec.json.schema(tool)["$defs"][tool.__name__]
    parameters = {key: schema[key] for key in ("type", "properties", "required")}
    function = {"name": tool.name, "description": inspect.getdoc(tool), "parameters": parameters}
    return {"type": "function", "function": function}


async def carry_out(call: Call, offered: dict[str, type[Tool]], use: Use) -> str:
    """The result for the model. A mistake of the model's is a result too, so that it can do better."""
    try:
        return abridge(clean_text(await _tool_for(call, offered).run(use)), MAX_RESULT)
    except Unavailable:
        raise  # the server's trouble, which says nothing of how the call went
    except GreenroomError as error:
        shown = call.parsed() or call.arguments
        await use.turn.tool_call(call.name, shown, id=use.id, status="failed", output=error.message)
        if error.code in NOT_THE_MODELS_TO_MEND:
            raise
        return abridge(clean_text(f"Error: {error.message}"), MAX_RESULT)


def _tool_for(call: Call, offered: dict[str, type[Tool]]) -> Tool:
    if call.name not in offered:
        raise GreenroomError(
            "unknown_tool", f"There is no such tool. There are: {', '.join(offered) or 'none'}."
        )
    if (arguments := call.parsed()) is None:
        raise GreenroomError("invalid_arguments", "The arguments are not a whole JSON object.")
    try:
        given = {name: value for name, value in arguments.items() if value is not None}
        return msgspec.convert(given, offered[call.name], strict=False)
    except msgspec.ValidationError as error:
        raise GreenroomError("invalid_arguments", f"{error}.") from None


def _digest(text: str | None) -> str:
    return "" if text is None else digest_of(text.encode())
