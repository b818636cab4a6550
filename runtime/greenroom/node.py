"""The root of the supervision tree. Things stop in the reverse of the order they start in here."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from greenroom_actors.access.credentials import new_secret
from greenroom_actors.access.principal import Principal
from greenroom_actors.catalog import Catalog
from greenroom_actors.core import Core
from greenroom_actors.options import Options, Quotas
from greenroom_actors.supervision.supervisor import open_supervisor
from greenroom_http.app import App
from greenroom_http.listeners import listening
from greenroom_http.options import HttpOptions
from greenroom_http.server import HttpServer
from greenroom_http.tls import Certificate
from greenroom_storage.blobs.claim import claim
from greenroom_storage.bridge import open_asyncio_loop
from greenroom_storage.database import open_database, sqlite_path
from greenroom_storage.errors import SetupError

from . import local
from .catalog import Offering
from .notifier import Notifier
from .settings import Settings

MIN_EXPOSED_KEY = 16


@dataclass(frozen=True)
class Node:
    core: Core
    app: App
    url: str  # on this machine
    admin: Principal
    admin_key: str


@asynccontextmanager
async def open_node(
    settings: Settings, *, discover: bool = False, agent_loop: asyncio.AbstractEventLoop | None = None
) -> AsyncIterator[Node]:
    """Serve until the block is left. Asyncio agents run on `agent_loop`, or else on a new one."""
    async with AsyncExitStack() as stack:
        agent_loop = agent_loop or await stack.enter_async_context(open_asyncio_loop("greenroom-agents"))
        offering = Offering(settings, agent_loop, discover)
        catalog = offering.catalog()
        _prepare_data_dir(settings, catalog)
        database = await stack.enter_async_context(open_database(settings.database_url))
        tls = Certificate(settings.tls.certificate, settings.tls.key_file) if settings.tls else None
        listeners = await stack.enter_async_context(listening(settings.host, settings.port, tls))
        url = listeners.local_url

        seat = stack.enter_context(local.take_seat(settings.data_dir)) if database.link else ""
        core = Core(database, catalog, _options(settings, seat))
        await claim(database, core.blobs)
        exposed = settings.public_url or listeners.exposed
        admin, key = await _admit_administrator(core, settings, exposed=bool(exposed))
        if settings.internal.key == key:
            raise SetupError(
                "invalid_config", "internal.key must be a secret of its own, not the administrator's key."
            )
        app = App(core, _http_options(settings), listeners.url)
        server = HttpServer(app, listeners.all)

        async def stop_serving() -> None:
            app.close()
            await server.stop()

        supervisor = await stack.enter_async_context(open_supervisor())
        if settings.notify_url:
            notifier = Notifier(settings.notify_url, app.base_url)
            core.context.listeners.add(notifier.listen)
            supervisor.start("notifier", notifier.run)
        if tls:
            supervisor.start("certificate", tls.follow_renewals)
        offering.start(supervisor, core)
        await core.start(supervisor)
        supervisor.start("http", server.run, stop=stop_serving)
        stack.enter_context(local.announce_url(settings.data_dir, url))
        yield Node(core, app, url, admin, key)


def _prepare_data_dir(settings: Settings, catalog: Catalog) -> None:
    make_data_dir(settings.data_dir)
    policies = [agent.processes for agent in catalog.agents.values()]
    mounts = [path for policy in policies for path in (*policy.mounts, *policy.writable_mounts)]
    local.write_reach(settings.data_dir, [*(each.path for each in catalog.workspaces.values()), *mounts])


def make_data_dir(path: Path) -> None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = (
            f"Cannot create the data directory {path}: {error.strerror}. Choose another with --data-dir."
        )
        raise SetupError("data_dir_unusable", message) from None


def _options(settings: Settings, seat: str) -> Options:
    events, sessions, artifacts = settings.events, settings.sessions, settings.artifacts
    private = [path for path in (settings.blob_location, settings.config) if isinstance(path, Path)]
    if tls := settings.tls:
        private.append(tls.key_file)
    if file := sqlite_path(settings.database_url):
        private += [Path(f"{file}{suffix}") for suffix in ("", "-wal", "-shm", ".lock")]
    return Options(
        data_dir=settings.data_dir,
        blobs=settings.blob_location,
        shared=sqlite_path(settings.database_url) is None,
        lease=settings.cluster.lease,
        seat=seat,
        private_paths=tuple(private),
        signed_mode=settings.auth.signing_key is not None,
        action_timeout=sessions.approval_timeout,
        idle_timeout=sessions.idle_timeout,
        deletion_grace=settings.retention.deletion_grace,
        recheck_interval=events.read_grant_recheck_interval,
        replay_floor_interval=events.replay_floor_interval if events.replay_floor_enabled else None,
        command_timeout=sessions.command_timeout,
        quotas=Quotas(
            artifacts.execution_bytes,
            artifacts.session_bytes,
            artifacts.tenant_bytes,
            artifacts.active_captures,
        ),
        limits=settings.limits.for_node(),
        keep_free_bytes=artifacts.keep_free_bytes,
        read_revalidation_interval=artifacts.read_revalidation_interval,
        read_timeout=artifacts.read_timeout,
        max_concurrent_reads=artifacts.max_concurrent_reads,
    )


def _http_options(settings: Settings) -> HttpOptions:
    return HttpOptions(
        public_url=settings.public_url,
        allowed_origins=frozenset(settings.allowed_origins),
        signing_key=settings.auth.signing_key,
        worker_key=settings.internal.key,
        heartbeat_interval=settings.events.heartbeat_interval,
        limits=settings.limits.for_node(),
    )


async def _admit_administrator(core: Core, settings: Settings, *, exposed: bool) -> tuple[Principal, str]:
    if key := settings.api_key:
        if exposed and len(key) < MIN_EXPOSED_KEY:
            message = f"On a network, GREENROOM_API_KEY needs at least {MIN_EXPOSED_KEY} characters."
            raise SetupError("invalid_config", message)
        if admin := await core.credentials.adopt_startup_key(key, given=True):
            if local.read_key(settings.data_dir) != key:
                local.forget_key(settings.data_dir)  # it has just been replaced
            return admin, key
        raise SetupError(
            "invalid_config", "GREENROOM_API_KEY was revoked, or is another actor's. Set a new one."
        )
    key = local.read_key(settings.data_dir)
    while key is None or (admin := await core.credentials.adopt_startup_key(key, given=False)) is None:
        key = new_secret("key")
        local.write_key(settings.data_dir, key)
    return admin, key
