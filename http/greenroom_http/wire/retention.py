"""Deleted Sessions on their way out, and the holders of exclusive Workspaces. Times are epoch seconds."""

from greenroom_storage.records.journal import RecoveryBlock
from greenroom_storage.records.retention import Blocker, Stage

from .common import Id, Wire
from .public import Page


class Retirement(Wire):
    session_id: str
    stage: Stage
    deleted_at: int
    grace_ends_at: int
    blockers: list[Blocker]
    failure: str | None = None  # why the last attempt stopped
    # With `recovery_protected`:
    recovery_status: RecoveryBlock | None = None
    recovery_detail_code: str | None = None


class RetirementPage(Page, tag="list"):
    data: list[Retirement]


class Holding(Wire):
    workspace_id: str
    exclusive: bool
    session_id: str | None  # null while the Workspace is free
    since: int | None
    frozen: bool  # a release has begun


class Release(Wire):
    holder: Id | None = None  # refuse if another Session holds it
