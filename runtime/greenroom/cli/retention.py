"""`greenroom retention` and `release`: getting space and exclusive Workspaces back."""

import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from .grants import Workspace
from .output import ago, report, table, to_json, write
from .target import SESSION_ID_LENGTH, AsJson, Target, pick, targeted

if TYPE_CHECKING:
    from greenroom_http.wire.retention import Retirement


@targeted
def retention(
    target: Target,
    session: Annotated[
        str | None, Argument(metavar="[SESSION]", help="A deleted Session's id, or the start of it.")
    ] = None,
    lift_protection: Annotated[
        bool, Option("--lift-protection", help="Give up that Session's bytes as evidence.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the deleted Sessions that still take up space, and what each is waiting for."""
    client = target.client
    if session is None:
        if lift_protection:
            raise BadParameter("--lift-protection needs a SESSION.")
        found = list(client.retirements())
    else:
        if len(session) != SESSION_ID_LENGTH:
            hint = f"`{target.command('retention')}` lists those that wait for collection."
            session = pick(
                client.retirements(), lambda one: one.session_id, session, "Session", hint
            ).session_id
        found = [client.lift_protection(session) if lift_protection else client.retirement(session)]
    if as_json:
        return write(to_json(found[0] if session else found, 2))
    rows = [(one.session_id, ago(one.deleted_at), one.stage, _waiting_for(one)) for one in found]
    return table(
        ("session", "deleted", "stage", "waiting for"), rows, empty="All deleted Sessions are collected."
    )


def _waiting_for(retirement: "Retirement") -> str:
    details = {
        "grace_period": f" until {time.strftime('%Y-%m-%d %H:%M', time.localtime(retirement.grace_ends_at))}",
        "recovery_protected": f" ({retirement.recovery_status}: {retirement.recovery_detail_code})",
    }
    reasons = [blocker + details.get(blocker, "") for blocker in retirement.blockers]
    return ", ".join([*reasons, retirement.failure] if retirement.failure else reasons)


@targeted
def release(
    target: Target,
    workspace: Workspace,
    abandon: Annotated[
        bool, Option("--abandon", help="Thaw the Session of a blocked release, so that it can be deleted.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Free an exclusive Workspace for the next Session. The one that holds it is closed, and audited."""
    holding = target.client.holder(workspace)
    if (holder := holding.session_id) is None:
        sentence = f"No Session holds {workspace}{'' if holding.exclusive else ', which is not exclusive'}."
    elif abandon:
        holding = target.client.abandon_release(workspace)
        sentence = f"Session {holder} is not frozen, and still holds {workspace}."
    else:
        holding = target.client.release(workspace, holder)
        sentence = f"{workspace} is free. Session {holder} is closed, and its inventory is clean."
    report(holding, sentence, as_json=as_json)
