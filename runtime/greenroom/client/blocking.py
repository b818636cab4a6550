"""`Client`: the calls of `Api`, for programs without an event loop."""

import functools
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from .api import Api
from .replies import AsyncReply
from .streams import AsyncStream
from .transport import BlockingTransport, Options

P = ParamSpec("P")
T = TypeVar("T")


def _finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise TypeError("A callback of the blocking Client must not await. Use AsyncClient.")


class Stream(Generic[T]):
    """`for` gives one member at a time. To leave it early, use `with`, which releases its connection."""

    def __init__(self, stream: AsyncStream[T]) -> None:
        self._stream = stream
        self._unread: deque[T] = deque()

    def next_batch(self) -> list[T]:
        """All that has arrived, waiting only if that is nothing. Empty at the end."""
        batch = list(self._unread)
        self._unread.clear()
        return batch or _finish(self._stream.next_batch())

    def close(self) -> None:
        _finish(self._stream.aclose())

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        if not self._unread:
            self._unread.extend(self.next_batch())
            if not self._unread:
                raise StopIteration
        return self._unread.popleft()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Reply(Stream[str]):
    __doc__ = AsyncReply.__doc__

    def __init__(self, reply: AsyncReply) -> None:
        super().__init__(reply)
        self.session_id = reply.session_id
        self.turn_id = reply.turn_id
        self._reply = reply

    def text(self) -> str:
        """Wait for the whole answer. Unlike the pieces, it leaves out text that the agent retracted."""
        return _finish(self._reply.text())


def _adapt(
    method: Callable[Concatenate[Api, P], Any], convert: Callable[[Any], T]
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return convert(method(self._api, *args, **kwargs))

    return call


def _blocking(
    method: Callable[Concatenate[Api, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    return _adapt(method, _finish)


def _streaming(
    method: Callable[Concatenate[Api, P], AsyncStream[T]],
) -> Callable[Concatenate["Client", P], Stream[T]]:
    return _adapt(method, Stream)


def _asking(
    method: Callable[Concatenate[Api, P], Coroutine[Any, Any, AsyncReply]],
) -> Callable[Concatenate["Client", P], Reply]:
    return _adapt(method, lambda asking: Reply(_finish(asking)))


class Client:
    """A blocking client. With no arguments it finds the server that runs on this machine, and its key.

    `url` and `api_key` default to GREENROOM_URL and GREENROOM_API_KEY; `data_dir` names a local server.
    `timeout` is the seconds of silence that end an attempt, and `patience` the seconds spent trying again.
    `on_outage` is called with the error when retries begin, and with None when the server is back.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, **options: Unpack[Options]
    ) -> None:
        self._transport = BlockingTransport(url, api_key, options)
        self._api = Api(self._transport)

    def close(self) -> None:
        _finish(self._transport.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def store_id(self) -> str | None:
        return self._api.store_id

    ask = _asking(Api.ask)
    identity = _blocking(Api.identity)
    agents = _blocking(Api.agents)
    default_agent = _blocking(Api.default_agent)
    workspaces = _streaming(Api.workspaces)
    create_session = _blocking(Api.create_session)
    session = _blocking(Api.session)
    sessions = _streaming(Api.sessions)
    fork_session = _blocking(Api.fork_session)
    rename_session = _blocking(Api.rename_session)
    close_session = _blocking(Api.close_session)
    archive_session = _blocking(Api.archive_session)
    unarchive_session = _blocking(Api.unarchive_session)
    delete_session = _blocking(Api.delete_session)
    submit = _blocking(Api.submit)
    queue = _blocking(Api.queue)
    withdraw = _blocking(Api.withdraw)
    resume_queue = _blocking(Api.resume_queue)
    cancel = _blocking(Api.cancel)
    turn = _blocking(Api.turn)
    turns = _streaming(Api.turns)
    pending_action = _blocking(Api.pending_action)
    action = _blocking(Api.action)
    action_input = _blocking(Api.action_input)
    answer = _blocking(Api.answer)
    events = _streaming(Api.events)
    follow = _streaming(Api.follow)
    subscribe = _streaming(Api.subscribe)
    items = _streaming(Api.items)
    transcript = _blocking(Api.transcript)
    search = _streaming(Api.search)
    tool_result = _blocking(Api.tool_result)
    artifact = _blocking(Api.artifact)
    artifacts = _streaming(Api.artifacts)
    content = _streaming(Api.content)
    download = _blocking(Api.download)
    create_link = _blocking(Api.create_link)
    create_token = _blocking(Api.create_token)
    create_ticket = _blocking(Api.create_ticket)
    grants = _blocking(Api.grants)
    grant = _blocking(Api.grant)
    revoke = _blocking(Api.revoke)
    create_key = _blocking(Api.create_key)
    keys = _blocking(Api.keys)
    revoke_key = _blocking(Api.revoke_key)
    status = _blocking(Api.status)
    rebuild = _blocking(Api.rebuild)
    retirements = _streaming(Api.retirements)
    retirement = _blocking(Api.retirement)
    lift_protection = _blocking(Api.lift_protection)
    holder = _blocking(Api.holder)
    release = _blocking(Api.release)
    abandon_release = _blocking(Api.abandon_release)
    inventory = _blocking(Api.inventory)
