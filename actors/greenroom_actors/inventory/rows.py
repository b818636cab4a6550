"""Reading one table through: its rules, its record type, and what its bytes must be."""

from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.queries import audit as queries
from greenroom_storage.queries.audit import Scanned
from greenroom_storage.records import Record
from greenroom_storage.records.items import Milestone
from greenroom_storage.records.memories import Memory
from greenroom_storage.records.outputs import ProducerOperation, Publication, ToolResult
from greenroom_storage.records.resources import Resource
from greenroom_storage.records.sessions import Action, QueuedInput
from greenroom_storage.table import Row, Table
from greenroom_storage.values import digest_of

from ..journal.documents import SessionKey
from ..outputs.fencing import decode_binding
from .audit import Audit

R = TypeVar("R", bound=Record)
Fault = tuple[str, str]
"""A blocker's code and detail."""

_JSON: dict[type[Record], tuple[str, ...]] = {
    Action: ("options",),
    Memory: ("body",),
    Milestone: ("data",),
    ProducerOperation: ("receipt",),
    Publication: ("seals", "outcome"),
    QueuedInput: ("texts",),
    ToolResult: ("body",),
}


class Found(NamedTuple, Generic[R]):
    record: R
    beside: Row


class Reader(Generic[R]):
    """What a table needs beyond its rules goes into a subclass."""

    def __init__(self, audit: Audit, table: Table[R]) -> None:
        self.audit = audit
        self.table = table

    async def slices(self) -> AsyncGenerator[None]:
        after: Row = ()
        more = True
        while more:
            scanned, more = await self.audit.read(self.scan, after)
            if scanned:
                after = scanned[-1].key
                self.audit.checked[self.table.name] += len(scanned)
                await self.check(await self.audit.work(self._check_rows, scanned))
            yield

    async def scan(self, tx: Transaction, after: Row) -> tuple[list[Scanned], bool]:
        return await queries.scan(tx, self.table, self.audit.session_id, after, settled=self.audit.settled)

    def faults(self, record: R, beside: Row) -> Iterator[Fault]:
        """Of one row of an intact Session. It runs in a thread, and may raise on unreadable bytes."""
        for name in _JSON.get(type(record), ()):
            msgspec.json.decode(getattr(record, name) or b"null")
        if check := _CHECKS.get(type(record)):
            yield from check(record, beside)

    async def check(self, found: list[Found[R]]) -> None:
        """Gets the slice's rows that have no `faults`."""

    def _check_rows(self, scanned: list[Scanned]) -> list[Found[R]]:
        sound = []
        for row in scanned:
            faults: list[Fault] = []
            try:
                [record] = self.table.decode([row.values])
                if row.intact and not (faults := list(self.faults(record, row.beside))):
                    sound.append(Found(record, row.beside))
            except (msgspec.MsgspecError, ValueError, RecursionError) as error:
                faults = [("malformed_row", f"It cannot be read: {error}.")]
            for code, detail in [*((rule.code, rule.detail) for rule in row.broken), *faults]:
                self.audit.block(row.session_id, self.table.name, row.key, code, detail)
        return sound


def session_key(session_id: str, beside: Row) -> SessionKey:
    return SessionKey(tenant_id=beside[0], workspace_id=beside[1], session_id=session_id)


def measure(data: bytes | memoryview, size: int, digest: str | None = None) -> Iterator[Fault]:
    if len(data) != size:
        yield "length_mismatch", f"It has {len(data)} bytes, not {size}."
    elif digest is not None and digest_of(data) != digest:
        yield "digest_mismatch", "Its bytes do not have its digest."


def _resource(resource: Resource, _: Row) -> Iterator[Fault]:
    yield from measure(resource.body, resource.size, resource.digest)
    if ":" in resource.id and resource.id != f"{resource.kind}:{resource.digest}":
        yield "digest_mismatch", "Its id is not its kind and digest."


def _publication(publication: Publication, beside: Row) -> Iterator[Fault]:
    binding = decode_binding(publication.binding)
    if (binding.session_key, binding.publication_id) != (
        session_key(publication.session_id, beside),
        publication.id,
    ):
        yield "scope_mismatch", "Its binding names another Session or publication."


_CHECKS: dict[type[Record], Callable[[Any, Row], Iterator[Fault]]] = {
    Resource: _resource,
    Publication: _publication,
}
