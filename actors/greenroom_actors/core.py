"""A node's actors and use cases, wired together."""

from functools import partial

from greenroom_storage.blobs import Blobs
from greenroom_storage.committer import Committer
from greenroom_storage.database import Database

from . import upkeep
from .access.credentials import Credentials
from .access.rechecks import Rechecker
from .catalog import Catalog
from .cluster.service import Cluster
from .inventory import Inventory
from .journal.service import Journal
from .options import Options
from .outputs.courier import Courier
from .outputs.downloads import Downloads
from .outputs.publications import Publications
from .processes.launcher import Launcher
from .retention.service import Retention
from .sessions.context import Context
from .sessions.registry import Registry
from .supervision.supervisor import Supervisor
from .usecases.admission import Admission
from .usecases.artifacts import Artifacts
from .usecases.gate import Gate
from .usecases.listing import SessionList
from .usecases.pages import Pages
from .usecases.reads import Reads
from .usecases.releases import Releases
from .usecases.retirements import Retirements
from .usecases.search import Search
from .usecases.streams import Streams
from .usecases.workspaces import Workspaces


class Core:
    def __init__(self, database: Database, catalog: Catalog, options: Options) -> None:
        self.rechecker = Rechecker(database, options.recheck_interval)
        self.credentials = Credentials(database, options, self.rechecker)
        launcher = Launcher(options, lambda: catalog.guarded, self.credentials.others_can_sign_in)
        self.blobs = Blobs(options.blobs, options.keep_free_bytes)
        publications = Publications(database, self.blobs, options.quotas)
        committer = Committer(database, patience=options.lease if database.link else 0)
        self.context = context = Context(
            database,
            committer,
            catalog,
            options,
            launcher,
            publications,
        )
        self.registry = Registry(context)
        self.gate = Gate(context)
        self.workspaces = Workspaces(context, self.rechecker)
        self.admission = Admission(context, self.registry, self.gate, self.workspaces)
        self.reads = Reads(context, self.gate)
        self.pages = Pages(context, self.registry, self.gate)
        self.streams = Streams(context, self.registry, self.gate, self.rechecker)
        self.session_list = SessionList(context, self.gate, self.workspaces)
        self.search = Search(context, self.registry, self.gate)
        self.inventory = Inventory(database, self.blobs, options.data_dir)
        self.journal = Journal(database)
        self.downloads = Downloads(database, self.blobs, options)
        self.artifacts = Artifacts(context, self.gate, self.downloads)
        context.listeners.add(self.downloads.void_deleted)
        self.retention = Retention(context, self.blobs)
        self.retirements = Retirements(context, self.retention)
        self.releases = Releases(context, self.workspaces, self.inventory)
        link = database.link
        self.cluster = (
            Cluster(link, context, self.registry, self.rechecker, self.session_list) if link else None
        )

    async def start(self, supervisor: Supervisor) -> None:
        """Each child may rely on those started before it, since they stop after it."""
        database, options = self.context.database, self.context.options
        supervisor.start("committer", self.context.committer.run)
        supervisor.start("rechecker", self.rechecker.run)
        if self.cluster:
            await self.cluster.join(supervisor)
        supervisor.start("sessions", self.registry.run, stop=self.registry.stop)
        await self.registry.wait_running()
        if self.cluster:
            await self.cluster.take_abandoned()
            supervisor.start("take-over", self.cluster.take_over)
        else:
            await self.registry.recover()
        supervisor.start("courier", Courier(database, self.context.publications, self.registry).run)
        supervisor.start("forks", self.admission.forks.run)
        supervisor.start("indexer", self.search.indexer.run)
        self.downloads.start(supervisor)
        await self.retention.start(supervisor)
        forget = partial(upkeep.forget_expired_credentials, database)
        supervisor.start("sweeper", partial(upkeep.every, upkeep.SWEEP_INTERVAL, forget))
        if options.replay_floor_interval is not None:
            raise_floors = partial(upkeep.raise_replay_floors, database)
            supervisor.start(
                "replay floors", partial(upkeep.every, options.replay_floor_interval, raise_floors)
            )
