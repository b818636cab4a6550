"""The `[agents.NAME]` and `[acp]` sections."""

from collections.abc import Callable
from typing import Any, Literal, get_args

from pydantic import Field, JsonValue

from greenroom_storage.records.sessions import ApprovalMode

from .values import Name, Period, Section, UserPath

ToolName = Literal["shell", "read", "write", "edit", "search", "delegate"]


class AgentSettings(Section):
    """One of `acp`, `python` and `model` says what the agent is. `[agents.shell]` needs neither."""

    acp: list[str] | None = Field(default=None, min_length=1)
    asking_mode: str | None = None  # the ACP session mode in which it asks before it acts
    python: str | Callable[..., Any] | None = None
    loop: Literal["trio", "asyncio"] | None = None
    resumable: bool = False
    retracts: bool = False
    model: str | None = Field(default=None, min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    instructions: str | None = None
    tools: list[ToolName] = Field(default_factory=lambda: [*get_args(ToolName)])
    context_tokens: int = Field(default=128_000, ge=2048, le=4_000_000)
    max_rounds: int = Field(default=200, ge=1)
    request: dict[str, JsonValue] = Field(default_factory=dict)
    approval: ApprovalMode = "default"
    tenants: list[Name] | None = None
    pass_env: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    sandbox: bool | None = None
    network: bool = False
    mounts: list[UserPath] = Field(default_factory=list)
    writable_mounts: list[UserPath] = Field(default_factory=list)


MODEL_KEYS = {"base_url", "api_key_env", "instructions", "tools", "context_tokens", "max_rounds", "request"}


class AcpSettings(Section):
    max_processes: int = Field(default=8, ge=1)
    idle_timeout: Period = 600
    start_timeout: Period = 60
