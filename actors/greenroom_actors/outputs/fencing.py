"""Whether a producer may still write. It reads the journal's head and never the journal."""

import hmac

import msgspec

from greenroom_storage.drivers import Transaction
from greenroom_storage.errors import Conflict, Forbidden, NotFound
from greenroom_storage.queries import outputs
from greenroom_storage.queries.journal import LockedHead
from greenroom_storage.records.outputs import Publication

from ..journal import activation, writers
from ..journal.documents import SessionKey
from .documents import PublicationBinding

CODE = "managed_tool_publication_"

decode_binding = msgspec.json.Decoder(PublicationBinding).decode


class Producer(msgspec.Struct, frozen=True):
    key: SessionKey
    publication_id: str
    token_digest: str


def activation_fenced() -> Conflict:
    return Conflict(f"{CODE}activation_fenced", "The publication's activation is over. Stop the tool.")


async def find(tx: Transaction, key: SessionKey, publication_id: str) -> Publication:
    if (publication := await outputs.publication(tx, key.session_id, publication_id)) is None:
        raise NotFound(f"{CODE}unknown", "This Session has no such publication.")
    return publication


def check_token(publication: Publication, token_digest: str) -> None:
    if not hmac.compare_digest(publication.token_digest, token_digest):
        raise Forbidden(f"{CODE}token_invalid", "That is not this publication's token.")


def check_standing(locked: LockedHead, binding: PublicationBinding) -> int:
    """The binding's writer and activation must both be the live ones. Returns when the first ends."""
    head = locked.head
    if not writers.is_held(locked) or (head.writer_id, head.writer_generation) != (
        binding.writer_id,
        binding.writer_generation,
    ):
        raise Conflict(
            f"{CODE}writer_fenced", "The publication's writer has lost the journal. Stop the tool."
        )
    current = activation.cached(head)
    expires_at = current.activation_expires_at
    live = activation.Activation(binding.activation_id, "active", binding.activation_epoch, expires_at)
    if current != live or expires_at is None or expires_at <= locked.now:
        raise activation_fenced()
    return min(head.lease_until, expires_at)


def check_granted(locked: LockedHead, publication: Publication) -> None:
    if publication.state == "fenced" or publication.expires_at <= locked.now:
        raise Conflict(f"{CODE}fenced", "The publication's grant was fenced or has expired. Stop the tool.")


async def authorize(tx: Transaction, producer: Producer) -> Publication:
    """The head's lock, held to the transaction's end, orders this against a takeover."""
    locked = await writers.lock(tx, producer.key)
    publication = await find(tx, producer.key, producer.publication_id)
    check_token(publication, producer.token_digest)
    check_standing(locked, decode_binding(publication.binding))
    check_granted(locked, publication)
    return publication
