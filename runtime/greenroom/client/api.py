"""The client's calls. A command gets a new idempotency key unless it is given one."""

import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Literal, Self, Unpack

from msgspec import UNSET

from greenroom_http.wire import access, public
from greenroom_http.wire.artifacts import Artifact, ArtifactPage, ArtifactView, ToolResult, ToolResultView
from greenroom_http.wire.common import ActionInput, ApprovalMode, InputBlock
from greenroom_http.wire.public import Action, Admission, Event, Item, Operation, Session, Transcript, Turn
from greenroom_http.wire.search import SearchHit, SearchPage
from greenroom_storage.errors import NotFound

from . import downloads, paths
from .events import Follower, OnResync
from .items import PAGE, ItemPager, read_events, read_transcript
from .management import Management
from .replies import Approver, AsyncReply, option_for
from .streams import AsyncStream, paged, resumed
from .transport import AsyncTransport, Options


class Api(Management):
    async def ask(
        self,
        text: str,
        *,
        agent: str | None = None,
        workspace: str | None = None,
        session_id: str | None = None,
        approve: Approver = False,
        queue: bool = False,
    ) -> AsyncReply:
        """Start a Turn, in a new Session unless one is named, and return its answer to iterate.

        `approve` decides the Turn's Actions: False denies, True allows, None leaves them to someone
        else, and a function gets each Action with its whole input. With `queue`, it waits for the
        Session's running Turn instead of being refused.
        """
        if session_id is None:
            session = await self.create_session(agent, text, workspace=workspace)
            assert session.latest_turn is not None
            return AsyncReply(self, session.id, session.latest_turn.id, 0, approve)
        if agent or workspace:
            raise TypeError("A Session keeps its agent and Workspace. Pass them or session_id, not both.")
        after = (await self.session(session_id)).last_event_id
        admission = await self.submit(session_id, text, queue=queue)
        return AsyncReply(self, session_id, admission.turn_id, after, approve)

    # What the server offers.

    async def identity(self) -> access.Identity:
        """Whom the key stands for."""
        return await self._get("/v1/auth/me", access.Identity)

    async def agents(self) -> list[public.Agent]:
        return (await self._get("/v1/agents", public.AgentPage)).data

    async def default_agent(self) -> public.Agent:
        """The first one offered, but `shell` only if there is no other."""
        if agent := min(await self.agents(), key=lambda agent: agent.kind == "shell", default=None):
            return agent
        raise NotFound("agent_not_found", "No agent is open to you. Ask the administrator to configure one.")

    def workspaces(self) -> AsyncStream[public.Workspace]:
        return paged(lambda cursor: self._page(paths.workspaces(), public.WorkspacePage, cursor))

    # Sessions.

    async def create_session(
        self,
        agent: str | None = None,
        text: str | None = None,
        *,
        workspace: str | None = None,
        cwd: str = ".",
        title: str | None = None,
        approval_mode: ApprovalMode | None = None,
        idempotency_key: str | None = None,
    ) -> Session:
        """`text` starts its first Turn. Without a Workspace it is private and gets a scratch directory."""
        body = public.CreateSession(
            agent or (await self.default_agent()).id,
            input=None if text is None else [InputBlock("input_text", text)],
            title=title,
            workspace=public.Selection(workspace, cwd) if workspace else UNSET,
            approval_mode=approval_mode,
        )
        return await self._command("POST", paths.sessions(), Session, body, idempotency_key)

    async def session(self, session_id: str) -> Session:
        return await self._get(paths.sessions(session_id), Session)

    def sessions(
        self, *, archive_state: Literal["all", "unarchived", "archived"] = "all", title: str | None = None
    ) -> AsyncStream[Session]:
        """Newest first. `title` keeps those whose title contains it, in any case."""
        filters = {"archive_state": archive_state, "title_query": title}
        return paged(lambda cursor: self._page(paths.sessions(), public.SessionPage, cursor, **filters))

    async def fork_session(
        self,
        session_id: str,
        turn_id: str | None = None,
        *,
        agent: str | None = None,
        title: str | None = None,
        idempotency_key: str | None = None,
    ) -> Session:
        """A new Session with the history up to a Turn's end, by default the latest. Files are not rewound."""
        path, body = paths.sessions(session_id, "fork"), public.ForkSession(turn_id, agent, title)
        key = idempotency_key or uuid.uuid4().hex
        return await self._transport.request("POST", path, Session, body, key=key, slow=True)

    async def rename_session(self, session_id: str, title: str) -> Session:
        return await self._command("PATCH", paths.sessions(session_id), Session, public.RenameSession(title))

    async def close_session(self, session_id: str) -> Operation:
        """For good. It stays readable."""
        return await self._command("POST", paths.sessions(session_id, "close"), Operation)

    async def archive_session(self, session_id: str) -> Operation:
        """It must be closed first."""
        return await self._command("POST", paths.sessions(session_id, "archive"), Operation)

    async def unarchive_session(self, session_id: str) -> Session:
        return await self._command("POST", paths.sessions(session_id, "unarchive"), Session)

    async def delete_session(self, session_id: str) -> Operation:
        return await self._command("DELETE", paths.sessions(session_id), Operation)

    # Turns and their Actions.

    async def submit(
        self, session_id: str, text: str, *, queue: bool = False, idempotency_key: str | None = None
    ) -> Admission:
        """Start a Turn or, with `queue`, have it wait for the running one. Returns once it is on disk."""
        body = public.PostEvent(public.SUBMIT, [InputBlock("input_text", text)], queue=queue)
        path = paths.sessions(session_id, "events")
        return await self._command("POST", path, Admission, body, idempotency_key)

    async def queue(self, session_id: str) -> public.Queue:
        """The input that waits, in order."""
        return await self._get(paths.sessions(session_id, "queue"), public.Queue)

    async def withdraw(self, session_id: str, turn_id: str) -> Operation:
        """Take input out of the queue. Refused once it has started."""
        return await self._command("DELETE", paths.sessions(session_id, "queue", turn_id), Operation)

    async def resume_queue(self, session_id: str) -> Operation:
        """Let the queue run on after a cancel or a failure has paused it."""
        return await self._command("POST", paths.sessions(session_id, "queue", "resume"), Operation)

    async def cancel(self, session_id: str, turn_id: str) -> Admission:
        """Accepted even if the Turn has ended."""
        body = public.PostEvent(public.CANCEL, turn_id=turn_id)
        return await self._command("POST", paths.sessions(session_id, "events"), Admission, body)

    async def turn(self, session_id: str, turn_id: str) -> Turn:
        return await self._get(paths.sessions(session_id, "turns", turn_id), Turn)

    def turns(self, session_id: str) -> AsyncStream[Turn]:
        """Newest first."""
        return paged(lambda cursor: self._page(paths.sessions(session_id, "turns"), public.TurnPage, cursor))

    async def pending_action(self, session_id: str) -> Action | None:
        """The approval or question that the Session waits for."""
        page = await self._get(paths.sessions(session_id, "actions"), public.ActionPage)
        return next(iter(page.data), None)

    async def action(self, session_id: str, action_id: str) -> Action:
        return await self._get(paths.sessions(session_id, "actions", action_id), Action)

    async def action_input(self, action: Action) -> ActionInput:
        """The whole input and diffs, where `action.input_preview` may be cut."""
        return await self._get(paths.sessions(action.session_id, "actions", action.id, "input"), ActionInput)

    async def answer(self, action: Action, decision: bool | str) -> Operation:
        """Allow, deny, or give the id of one of its options. The first answer wins."""
        option = option_for(action, decision)
        body = public.ActionResponse(action.kind, action.input_revision, action.policy_revision, option)
        path = paths.sessions(action.session_id, "actions", action.id, "responses")
        return await self._command("POST", path, Operation, body)

    # Events and Items.

    @property
    def store_id(self) -> str | None:
        """The store that last answered. It changes when the server is restored from a backup."""
        return self._transport.store_id

    def events(self, session_id: str, after: int = 0) -> AsyncStream[Event]:
        """The events after a sequence, up to the log's end."""
        return read_events(self._transport, session_id, after)

    def follow(
        self,
        session_id: str,
        after: int = 0,
        *,
        on_resync: OnResync | None = None,
        store_id: str | None = None,
        runs: bool = False,
    ) -> AsyncStream[Event]:
        """The events after a sequence, and then each new one until the Session is deleted.

        If the cursor is below the replay floor, `on_resync(session_id, transcript)` is called and the
        stream goes on after that transcript. Without it, `cursor_expired` is raised. The same goes for a
        cursor from before a restore. To keep a cursor for later, keep the client's `store_id` with it.
        With `runs`, consecutive deltas share one Event, whose data has `texts` for `text`. That is faster.
        """
        follower = Follower(self._transport, {session_id: after}, on_resync, store_id, runs=runs)
        return resumed(self._transport, follower.over_sse)

    def subscribe(
        self,
        cursors: Mapping[str, int],
        *,
        on_resync: OnResync | None = None,
        store_id: str | None = None,
        runs: bool = False,
    ) -> AsyncStream[Event]:
        """As `follow`, for many Sessions over one WebSocket. `cursors` maps each id to its `after`."""
        follower = Follower(self._transport, cursors, on_resync, store_id, runs=runs)
        return resumed(self._transport, follower.over_websocket)

    def items(self, session_id: str, *, after: int = 0, newest_first: bool = False) -> AsyncStream[Item]:
        """The messages and tool calls so far that start after a sequence, however large."""
        return AsyncStream(ItemPager(self._transport, session_id, after, forward=not newest_first).pages)

    async def transcript(
        self, session_id: str, *, cursor: str | None = None, limit: int = PAGE
    ) -> Transcript:
        """The newest Items. Following after its `covered_sequence` gives exactly the rest."""
        return await read_transcript(self._transport, session_id, cursor, limit)

    def search(self, query: str, *, session_id: str | None = None) -> AsyncStream[SearchHit]:
        """The messages that hold every word of `query`, newest first, in all Sessions or in one."""
        filters = {"query": query, "session_id": session_id}
        return paged(lambda cursor: self._page("/v1/agents/search", SearchPage, cursor, **filters))

    # Tool output.

    async def tool_result(self, session_id: str, item_id: str) -> ToolResult:
        path = paths.sessions(session_id, "items", item_id, "tool-result")
        return (await self._get(path, ToolResultView)).result

    async def artifact(self, session_id: str, artifact_id: str) -> Artifact:
        return (await self._get(paths.sessions(session_id, "artifacts", artifact_id), ArtifactView)).artifact

    def artifacts(self, session_id: str) -> AsyncStream[Artifact]:
        """Newest first."""

        async def read(cursor: str | None) -> SimpleNamespace:
            page = await self._page(paths.sessions(session_id, "artifacts"), ArtifactPage, cursor)
            return SimpleNamespace(data=[view.artifact for view in page.data], next_cursor=page.next_cursor)

        return paged(read)

    def content(self, artifact: Artifact) -> AsyncStream[bytes]:
        """An artifact's bytes. After the last of them, a wrong digest raises `artifact_corrupt`."""
        return resumed(self._transport, downloads.Content(self._transport, artifact).chunks)

    async def download(
        self, artifact: Artifact, path: Path | str, *, on_progress: Callable[[int], object] | None = None
    ) -> Path:
        """Write `path` once the bytes are whole and verified. After a failure, call it again to go on."""
        return await downloads.download(self._transport, artifact, Path(path), on_progress)


class AsyncClient(Api):
    """A client for Trio and asyncio programs. `Client` describes the arguments."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(AsyncTransport(url, api_key, options))

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
