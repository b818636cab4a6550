"""A server starts on an empty database or on an exact match of the declaration. It never repairs."""

from typing import Literal, NamedTuple

from .dialects import Dialect, Name, Objects
from .drivers import Driver, Transaction
from .errors import SetupError
from .queries import store
from .schema import TABLES
from .schema.format import FORMAT, FORMAT_VERSION, UNFINISHED_BACKUP, Store

MAX_NAMED = 5


class Drift(NamedTuple):
    name: Name
    how: Literal["missing", "unknown", "changed"]
    declared: str
    found: str

    def __str__(self) -> str:
        if self.how == "changed":
            return f"the {self.name} is `{self.found or 'plain'}`, not `{self.declared or 'plain'}`"
        return f"the {self.name} is {self.how}"


async def survey(tx: Transaction, driver: Driver, dialect: Dialect) -> list[Drift] | None:
    """How the database differs from the declaration, or None if it is empty.

    It only reads, and refuses a database that is not ours or of another format.
    """
    declared, found = await dialect.compare(tx, list(TABLES.values()), driver.column_types)
    if not found:
        return None
    if Name("", "table", UNFINISHED_BACKUP) in found:
        raise SetupError("backup_unfinished", "This is a backup that was never finished. Use another one.")
    if Name(FORMAT.name, "column", "version") not in found:
        raise SetupError(
            "database_foreign",
            f"The database holds another program's objects, such as the {min(found)}. Choose an empty one.",
        )
    if (versions := [str(version) for (version,) in await tx.fetch(FORMAT.select)]) != [str(FORMAT_VERSION)]:
        raise SetupError(
            "database_format",
            f"The database has format {' and '.join(versions) or 'none'}, and this Greenroom reads format "
            f"{FORMAT_VERSION}. Run the release that wrote it, or a later one.",
        )
    return _differences(declared, found)


def _differences(declared: Objects, found: Objects) -> list[Drift]:
    drift: list[Drift] = []
    for name in sorted(declared.keys() | found.keys()):
        if declared.get(name) != found.get(name):
            how: Literal["missing", "unknown", "changed"]
            how = "missing" if name not in found else "changed" if name in declared else "unknown"
            drift.append(Drift(name, how, declared.get(name, ""), found.get(name, "")))
    whole = {each.name.name for each in drift if not each.name.table and each.how != "changed"}
    return [each for each in drift if each.name.table not in whole]


def refuse(drift: list[Drift] | None) -> None:
    if drift:
        more = f", and {len(drift) - MAX_NAMED} more" if len(drift) > MAX_NAMED else ""
        raise SetupError(
            "schema_drift",
            f"The database's schema is not Greenroom's: {'; '.join(map(str, drift[:MAX_NAMED]))}{more}. "
            "Undo the change, or restore a backup.",
        )


async def admit(tx: Transaction, driver: Driver, dialect: Dialect) -> Store:
    if driver.lock_schema:
        await tx.fetch(driver.lock_schema)  # nodes that start together create the schema once
    refuse(drift := await survey(tx, driver, dialect))
    if drift is not None:
        return await store.take_up(tx, dialect.origin)
    for table in TABLES.values():
        for statement in dialect.create(table, driver.column_types):
            await tx.fetch(statement)
    await tx.fetch(FORMAT.insert, FORMAT_VERSION)
    return await store.create(tx, dialect.origin)
