"""TLS with a certificate that can be renewed while the node runs, so that no stream is cut for it."""

import ssl
from pathlib import Path
from typing import NoReturn

import trio

from greenroom_actors.diagnostics import logger
from greenroom_actors.upkeep import every
from greenroom_storage.errors import SetupError

CHECK_INTERVAL = 60.0


class Certificate:
    def __init__(self, chain: Path, private_key: Path) -> None:
        self._chain = chain
        self._private_key = private_key
        self._loaded: bytes | None = None
        self._load()

    async def follow_renewals(self) -> NoReturn:
        async def check() -> None:
            if await trio.to_thread.run_sync(self._load):
                logger.info("certificate renewed")

        await every(CHECK_INTERVAL, check)

    def _load(self) -> bool:
        """Whether it has changed. A renewal that is half written leaves the last context in use."""
        try:
            if (chain := self._chain.read_bytes()) == self._loaded:
                return False  # a new context would void the clients' session tickets
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.options |= ssl.OP_NO_RENEGOTIATION
            context.set_alpn_protocols(["http/1.1"])
            context.load_cert_chain(self._chain, self._private_key, _refuse_passphrase)
        except OSError as error:
            raise SetupError(
                "invalid_config",
                f"Cannot use tls.certificate {self._chain} with the key in {self._private_key}: "
                f"{error.strerror or error}. They must be readable PEM files that belong together.",
            ) from None
        self.context, self._loaded = context, chain
        return True


def _refuse_passphrase() -> NoReturn:  # OpenSSL would ask on the terminal
    raise OSError("the key has a passphrase")


class TlsListener(trio.abc.Listener[trio.SSLStream[trio.SocketStream]]):
    """As Trio's own, but each connection gets the certificate of the moment."""

    def __init__(self, plain: trio.SocketListener, certificate: Certificate) -> None:
        self._plain = plain
        self._certificate = certificate

    async def accept(self) -> trio.SSLStream[trio.SocketStream]:
        stream = await self._plain.accept()
        return trio.SSLStream(stream, self._certificate.context, server_side=True, https_compatible=True)

    async def aclose(self) -> None:
        await self._plain.aclose()
