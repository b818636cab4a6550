"""A node's actors and use cases, wired together."""

from functools import partial

from greenroom_storage.committer import Committer
from greenroom_storage.database import Database

from . import upkeep
from .access.credentials import Credentials
from .access.rechecks import Rechecker
from .catalog import Catalog
from .options import Options
from .processes.launcher import Launcher
from .sessions.context import Context
from .sessions.registry import Registry
from .supervision.supervisor import Supervisor
from .usecases.admission import Admission
from .usecases.gate import Gate
from .usecases.listing import SessionList
from .usecases.reads import Reads
from .usecases.streams import Streams
from .usecases.workspaces import Workspaces


class Core:
    def __init__(self, database: Database, catalog: Catalog, options: Options) -> None:
        self.rechecker = Rechecker(database, options.recheck_interval)
        self.credentials = Credentials(database, options, self.rechecker)
        folders = [workspace.path for workspace in catalog.workspaces.values()]
        launcher = Launcher(options, folders, self.credentials.others_can_sign_in)
        self.context = context = Context(database, Committer(database), catalog, options, launcher)
        self.registry = Registry(context)
        self.gate = Gate(context, self.registry)
        self.workspaces = Workspaces(context, self.rechecker)
        self.admission = Admission(context, self.registry, self.gate, self.workspaces)
        self.reads = Reads(context, self.registry, self.gate)
        self.streams = Streams(context, self.registry, self.gate, self.rechecker)
        self.session_list = SessionList(context, self.gate, self.workspaces)

    async def start(self, supervisor: Supervisor) -> None:
        """Each child may rely on those started before it, since they stop after it."""
        database, options = self.context.database, self.context.options
        supervisor.start("committer", self.context.committer.run)
        supervisor.start("rechecker", self.rechecker.run)
        supervisor.start("sessions", self.registry.run, stop=self.registry.stop)
        await self.registry.recover()
        interval = min(upkeep.SWEEP_INTERVAL, max(options.deletion_grace, 0.1))
        supervisor.start("sweeper", partial(upkeep.every, interval, self._sweep))
        if options.replay_floor_interval is not None:
            raise_floors = partial(upkeep.raise_replay_floors, database)
            supervisor.start(
                "replay floors", partial(upkeep.every, options.replay_floor_interval, raise_floors)
            )

    async def _sweep(self) -> None:
        await upkeep.forget_expired_credentials(self.context.database)
        await upkeep.collect_deleted_sessions(self.context.database, self.context.options)
