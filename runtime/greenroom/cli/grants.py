"""`greenroom grant`, `revoke` and `grants`: who has which role on a Workspace."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from .output import note, report, table, to_json, write
from .target import AsJson, Target, targeted


class Role(StrEnum):
    reader = "reader"
    operator = "operator"
    owner = "owner"


Workspace = Annotated[str, Argument(help="The Workspace's name.")]
Actor = Annotated[str, Argument(help="The actor that a key names.")]
Tenant = Annotated[str | None, Option(help="The actor's tenant.", show_default="yours")]


@targeted
def grant(
    target: Target,
    workspace: Workspace,
    actor: Actor,
    role: Annotated[
        Role, Argument(help="Readers watch, operators also chat and approve, owners also grant.")
    ],
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Give an actor a role on a Workspace. It replaces any other."""
    given = target.client.grant(workspace, actor, role.value, tenant=tenant)
    report(given, f"{actor} of tenant {given.tenant} is now {given.role} of {workspace}.", as_json=as_json)
    if not target.client.identity().admin:  # nobody else can see the keys
        return
    # Any name can be granted a role, so a wrong name or tenant would pass unnoticed.
    keys = target.client.keys()
    if not any(key.tenant == given.tenant and (key.actor == actor or key.delegate) for key in keys):
        create = target.command("keys", "create", "--tenant", given.tenant, "--actor", actor)
        note(f"No key stands for that actor. Check the name and --tenant, or run: {create}", "yellow")


@targeted
def revoke(
    target: Target, workspace: Workspace, actor: Actor, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Take an actor's role on a Workspace away. Its open streams end."""
    ended = target.client.revoke(workspace, actor, tenant=tenant)
    sentence = f"{actor} of tenant {ended.tenant} is no longer {ended.role} of {workspace}."
    report(ended, sentence, as_json=as_json)


@targeted
def grants(target: Target, workspace: Workspace, as_json: AsJson = False) -> None:
    """List who has a role on a Workspace."""
    found = target.client.grants(workspace)
    if as_json:
        return write(to_json(found, 2))
    rows = [(given.role, given.tenant, given.actor) for given in found]
    return table(
        ("role", "tenant", "actor"), rows, empty=f"Only the administrator has a role on {workspace}."
    )
