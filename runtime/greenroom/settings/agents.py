"""The `[agents.NAME]` and `[acp]` sections."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field

from greenroom_storage.records.sessions import ApprovalMode

from .values import Name, Period, Section, UserPath


class AgentSettings(Section):
    """One of `acp` and `python` says what the agent is. `[agents.shell]` needs neither."""

    acp: list[str] | None = Field(default=None, min_length=1)
    asking_mode: str | None = None  # the ACP session mode in which it asks before it acts
    python: str | Callable[..., Any] | None = None
    loop: Literal["trio", "asyncio"] | None = None
    approval: ApprovalMode = "default"
    tenants: list[Name] | None = None
    pass_env: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    sandbox: bool | None = None
    network: bool = False
    mounts: list[UserPath] = Field(default_factory=list)
    writable_mounts: list[UserPath] = Field(default_factory=list)


class AcpSettings(Section):
    max_processes: int = Field(default=8, ge=1)
    idle_timeout: Period = 600
    start_timeout: Period = 60
