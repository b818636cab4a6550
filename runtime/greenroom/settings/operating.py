"""The `[limits]`, `[log]` and `[tls]` sections."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from greenroom_actors.limits import Limits

from .values import Period, Section, Size, UserPath


class LimitSettings(Section):
    body_bytes: Size = Field(default=Limits.body_bytes, ge=4096)
    buffered_bytes: Size = Limits.buffered_bytes
    json_depth: int = Field(default=Limits.json_depth, ge=8, le=200)  # deeper would exhaust the stack
    json_values: int = Field(default=Limits.json_values, ge=1000, le=10**9)
    connections: int = Field(default=Limits.connections, ge=1)
    requests: int = Field(default=Limits.requests, ge=1)
    streams_per_tenant: int = Field(default=Limits.streams_per_tenant, ge=1)
    subscriptions_per_socket: int = Field(default=Limits.subscriptions_per_socket, ge=1)
    turns_per_tenant: int = Field(default=Limits.turns_per_tenant, ge=1)
    shutdown_timeout: Period = 20

    def for_node(self) -> Limits:
        return Limits(**self.model_dump(exclude={"shutdown_timeout"}))


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"
    requests: bool = False


class TlsSettings(Section):
    certificate: UserPath
    private_key: UserPath | None = None  # default: in the certificate's file

    @property
    def key_file(self) -> Path:
        return self.private_key or self.certificate

    def anchored(self, folder: Path) -> "TlsSettings":
        return TlsSettings(certificate=folder / self.certificate, private_key=folder / self.key_file)
