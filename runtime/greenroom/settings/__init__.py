"""Settings. Arguments beat `GREENROOM_…` variables, which beat `greenroom.toml`."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from greenroom_actors.options import Options, Quotas
from greenroom_storage.blobs import Location
from greenroom_storage.database import sqlite_path
from greenroom_storage.errors import SetupError
from greenroom_storage.paths import expand_home

from ..local import BACKUP_FILE, DATABASE_FILE, default_data_dir, is_backup
from .agents import AcpSettings, AgentSettings
from .blobs import S3Settings, anchor_blobs, locate_blobs
from .operating import LimitSettings, LogSettings, TlsSettings
from .values import Duration, Name, Origin, Period, Section, Size, UserPath, WebUrl

CONFIG_NAME = "greenroom.toml"


class WorkspaceSettings(Section):
    path: UserPath
    display_name: str | None = Field(default=None, max_length=512)
    exclusive: bool = False


class AuthSettings(Section):
    signing_key: str | None = Field(default=None, min_length=32, repr=False)


class EventSettings(Section):
    read_grant_recheck_interval: Duration = Options.recheck_interval
    heartbeat_interval: Period = 15
    replay_floor_enabled: bool = False
    replay_floor_interval: Period = 60


class SessionSettings(Section):
    approval_timeout: Period = Options.action_timeout
    idle_timeout: Period = Options.idle_timeout
    command_timeout: Period = Options.command_timeout


class RetentionSettings(Section):
    deletion_grace: Duration = Options.deletion_grace


class ArtifactSettings(Section):
    execution_bytes: Size = Quotas.execution_bytes
    session_bytes: Size = Quotas.session_bytes
    tenant_bytes: Size = Quotas.tenant_bytes
    active_captures: int = Field(default=Quotas.active_captures, ge=1)
    keep_free_bytes: Size = Options.keep_free_bytes
    read_revalidation_interval: Duration = Options.read_revalidation_interval
    read_timeout: Period = Options.read_timeout
    max_concurrent_reads: int = Field(default=Options.max_concurrent_reads, ge=1)


class ClusterSettings(Section):
    lease: Annotated[Period, Field(ge=0.5, le=3600)] = Options.lease


class InternalSettings(Section):
    key: str | None = Field(default=None, min_length=32, pattern=r"^[!-~]+$", repr=False)


class Settings(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=7466, ge=0, le=65535)
    data_dir: UserPath = Field(default_factory=default_data_dir)
    database: str | None = Field(default=None, repr=False)
    blobs: str | None = None
    api_key: str | None = Field(default=None, pattern=r"^[!-~]+$", repr=False)
    public_url: WebUrl | None = None
    allowed_origins: list[Origin] = Field(default_factory=list)
    notify_url: WebUrl | None = Field(default=None, repr=False)
    tls: TlsSettings | None = None
    limits: LimitSettings = LimitSettings()
    log: LogSettings = LogSettings()
    auth: AuthSettings = AuthSettings()
    events: EventSettings = EventSettings()
    sessions: SessionSettings = SessionSettings()
    retention: RetentionSettings = RetentionSettings()
    artifacts: ArtifactSettings = ArtifactSettings()
    cluster: ClusterSettings = ClusterSettings()
    internal: InternalSettings = InternalSettings()
    s3: S3Settings = S3Settings()
    acp: AcpSettings = AcpSettings()
    agents: dict[Name, AgentSettings] = Field(default_factory=dict)
    workspaces: dict[Name, WorkspaceSettings] = Field(default_factory=dict)
    config: Path | None = None  # the file that was read

    @property
    def folder(self) -> Path:
        """What the file's relative paths start from."""
        return self.config.parent if self.config else Path.cwd()

    @property
    def blob_location(self) -> Location:
        return locate_blobs(self.blobs, self.s3) if self.blobs else self.data_dir / "blobs"

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{self.data_dir / DATABASE_FILE}"


class _Variables(BaseSettings, Settings):  # type: ignore[misc]
    """Only tells pydantic-settings which variables to look for."""


def load_settings(config: Path | str | None = None, *, search: bool = True, **arguments: Any) -> Settings:
    """Read `config` or else, with `search`, `GREENROOM_CONFIG` or `./greenroom.toml`."""
    try:
        from_env = EnvSettingsSource(
            _Variables, env_prefix="GREENROOM_", env_nested_delimiter="__", env_ignore_empty=True
        )()
    except SettingsError as error:
        raise SetupError("invalid_config", f"A GREENROOM_ variable must hold JSON: {error}.") from None
    if config is None and search:
        config = from_env.get("config") or (CONFIG_NAME if Path(CONFIG_NAME).exists() else None)
    path = expand_home(config).absolute() if config else None
    from_file = _read(path) if path else {}
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        settings = Settings.model_validate(_merge(_merge(from_file, from_env), given | {"config": path}))
    except ValidationError as error:
        sources = (("the arguments", given), ("the GREENROOM_ variables", from_env), (str(path), from_file))
        raise SetupError("invalid_config", "\n".join(_explain(e, sources) for e in error.errors())) from None

    def base(name: str) -> Path:
        return Path.cwd() if name in given or name in from_env else settings.folder

    anchored: dict[str, Any] = {"data_dir": (base("data_dir") / settings.data_dir).resolve()}
    if file := sqlite_path(settings.database or ""):
        anchored["database"] = f"sqlite:///{base('database') / file}"
    if settings.tls:
        anchored["tls"] = settings.tls.anchored(base("tls"))
    if settings.blobs:
        anchored["blobs"] = anchor_blobs(settings.blobs, base("blobs"))
    settings = settings.model_copy(update=anchored)
    if is_backup(settings.data_dir):
        _require_own_store(settings)
    return settings


def _require_own_store(settings: Settings) -> None:
    """The file and the variables may well name the original's."""
    own = settings.model_copy(update={"database": None, "blobs": None})
    if (settings.database_url, settings.blob_location) != (own.database_url, own.blob_location):
        raise SetupError(
            "backup_not_used",
            f"{settings.data_dir} is a backup with its own database and blobs, but the settings name others. "
            f"Leave out `database` and `blobs` or, if you have moved them, delete {BACKUP_FILE} there.",
        )


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SetupError("invalid_config", f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(
            "invalid_config", f"{path} is not UTF-8, as TOML must be. Save it as UTF-8."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError("invalid_config", f"{path} is not valid TOML: {error}.") from None


def _merge(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {key for key in over if isinstance(over[key], dict) and isinstance(under.get(key), dict)}
    return under | over | {key: _merge(under[key], over[key]) for key in both}


def _explain(error: ErrorDetails, sources: tuple[tuple[str, dict[str, Any]], ...]) -> str:
    location = [str(step) for step in error["loc"]]
    source, _ = max(sources, key=lambda source: _depth(source[1], location))
    key = ".".join(location)
    if error["type"] != "extra_forbidden":
        return f"In {source}, {key}: {error['msg'].removeprefix('Value error, ')}."
    known = [name for section in Section.__subclasses__() for name in section.model_fields]
    for name, field in Settings.model_fields.items():
        if location[-1] in getattr(field.annotation, "model_fields", ()):
            return f"In {source}, unknown key {key}. It belongs in another section: [{name}]."
    if location[-1] in known:
        return f"In {source}, unknown key {key}. It belongs in another section; see docs/configuration.md."
    close = difflib.get_close_matches(location[-1], known, 1)
    return f"In {source}, unknown key {key}." + (f" Did you mean {close[0]}?" if close else "")


def _depth(values: object, location: list[str]) -> int:
    if location and isinstance(values, dict) and location[0] in values:
        return 1 + _depth(values[location[0]], location[1:])
    return 0
