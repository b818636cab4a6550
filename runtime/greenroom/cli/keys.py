"""`greenroom keys`."""

import re
from typing import TYPE_CHECKING, Annotated, NamedTuple

import msgspec
from typer import Argument, Option, Typer

from .. import local
from .output import ago, note, report, table, to_json, write
from .target import AsJson, Target, pick, targeted

if TYPE_CHECKING:
    from greenroom_http.wire.access import CreateKey, Issued

app = Typer(help="Create, list and revoke API keys.", no_args_is_help=True)


class _Created(NamedTuple):
    issued: "Issued"
    first_to_share: bool  # until now only the administrator could sign in


@app.command()
@targeted
def create(
    target: Target,
    actor: Annotated[str, Option(help="Who the key stands for.")],
    tenant: Annotated[str, Option(help="Tenants never see each other's Sessions.")] = "default",
    label: Annotated[str, Option(help="A reminder of what it is for.")] = "",
    delegate: Annotated[
        bool,
        Option("--delegate", help="Let it mint tokens for the tenant's other actors, as a backend does."),
    ] = False,
    database: Annotated[
        str | None,
        Option(metavar="URL", help="The stopped server's database, if the settings do not name it."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key and print it, this once. Also works while the server is stopped."""
    from greenroom_http.wire.access import CreateKey

    wanted = CreateKey(tenant, actor, label, delegate)
    if target.folder and local.read_url(target.folder) is None:
        import trio

        issued, first_to_share = trio.run(_create_in_database, target, database, wanted)
    else:
        issued, first_to_share = _create_on_server(target, wanted)
    report(issued, issued.secret, as_json=as_json)
    note(f"Created {issued.credential.id} for {actor} of tenant {tenant}. The key is shown only this once.")
    if first_to_share:
        note(_sandbox_notice(same_machine=target.folder is not None), "yellow")


def _create_on_server(target: Target, wanted: "CreateKey") -> _Created:
    client = target.client
    was_shared = client.status().shared
    issued = client.create_key(wanted.tenant, wanted.actor, label=wanted.label, delegate=wanted.delegate)
    return _Created(issued, not was_shared and client.status().shared)


async def _create_in_database(target: Target, url: str | None, wanted: "CreateKey") -> _Created:
    from greenroom_actors.access.credentials import create_key
    from greenroom_actors.access.principal import ADMIN
    from greenroom_http.wire.access import Issued
    from greenroom_storage.database import open_database, sqlite_path
    from greenroom_storage.queries.access import others_can_sign_in
    from greenroom_storage.values import now_ms

    from ..node import make_data_dir
    from ..settings import load_settings

    settings = load_settings(target.config, data_dir=target.data_dir, database=url)
    make_data_dir(settings.data_dir)
    async with open_database(settings.database_url) as database:
        was_shared = await database.read(others_can_sign_in, now_ms(), *ADMIN)
        issued = await create_key(database, **msgspec.structs.asdict(wanted))
        shared = await database.read(others_can_sign_in, now_ms(), *ADMIN)
    where = sqlite_path(settings.database_url) or "its PostgreSQL database"
    note(f"No server is running on {settings.data_dir}, so the key went straight into {where}.")
    return _Created(msgspec.convert(issued, Issued, from_attributes=True), shared and not was_shared)


def _sandbox_notice(*, same_machine: bool) -> str:
    from greenroom_actors.processes.sandbox import why_unusable

    notice = (
        "A second actor can now sign in, so commands and ACP agents run only in a sandbox from here on, "
        "unless their agent says `sandbox = false`. There they see their Workspace but not your home, "
        "and commands have no network. An ACP agent that is installed outside /usr needs `mounts`."
    )
    if not same_machine:
        return f"{notice} The server needs bubblewrap for that."
    if reason := why_unusable():
        return f"{notice}\nThey will be refused for now: {reason}."
    return notice


@app.command("list")
@targeted
def list_keys(target: Target, as_json: AsJson = False) -> None:
    """List the living keys and browser sign-ins. Secrets are never stored, so none is shown."""
    keys = target.client.keys()
    if as_json:
        return write(to_json(keys, 2))
    rows = [
        (k.id, "delegate" if k.delegate else k.kind, k.tenant, k.actor, ago(k.created_at / 1000), k.label)
        for k in keys
    ]
    return table(("id", "kind", "tenant", "actor", "created", "label"), rows, empty="There are no keys.")


@app.command()
@targeted
def revoke(
    target: Target,
    key_id: Annotated[str, Argument(metavar="ID", help="As `keys list` shows it, or the start of it.")],
    as_json: AsJson = False,
) -> None:
    """End a key or a sign-in, with its tokens and open streams."""
    if not re.fullmatch(r"\w+_[0-9a-f]{32}", key_id):  # a whole id may be a token's, which no list has
        hint = f"`{target.command('keys', 'list')}` lists them."
        key_id = pick(target.client.keys(), lambda key: key.id, key_id, "key", hint).id
    ended = target.client.revoke_key(key_id)
    report(ended, f"Revoked {ended.id}, of {ended.actor} of tenant {ended.tenant}.", as_json=as_json)
