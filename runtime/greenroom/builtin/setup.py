"""From an agent's settings and the environment to the built-in agent."""

import os
from urllib.parse import urlsplit

from ..settings.agents import AgentSettings
from .endpoint import Endpoint, is_local
from .loop import ModelAgent
from .tools import TOOLS

OPENAI = "https://api.openai.com/v1"
KEY_VARIABLE = "OPENAI_API_KEY"
OWN_FIELDS = {"model", "messages", "stream", "tools", "n"}


def model_agent(settings: AgentSettings) -> ModelAgent:
    """Raises `ValueError`, whose text names the setting and holds no secret."""
    if taken := OWN_FIELDS & settings.request.keys():
        raise ValueError(f"request cannot set {min(taken)}")
    tools = [TOOLS[name] for name in dict.fromkeys(settings.tools)]
    limits = settings.context_tokens, settings.max_rounds
    return ModelAgent(_endpoint(settings), tools, settings.instructions, *limits, settings.request)


def _endpoint(settings: AgentSettings) -> Endpoint:
    usual = os.environ.get("OPENAI_BASE_URL") or OPENAI
    url = settings.base_url or usual
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.port == 0:
        name = "base_url" if settings.base_url else "OPENAI_BASE_URL"
        raise ValueError(f"{name} must start with http:// or https://, and hold no user name or password")
    # Unasked, the usual key goes only to the endpoint that it is for, or stays on this machine.
    goes_unasked = parts[:2] == urlsplit(usual)[:2] or is_local(url)
    variable = settings.api_key_env or (KEY_VARIABLE if goes_unasked else None)
    key = os.environ.get(variable or "", "").strip() or None
    if settings.api_key_env and key is None:
        raise ValueError("api_key_env must be the name of an environment variable that is set")
    if key and not (key.isascii() and key.isprintable()):
        raise ValueError(f"the key in {variable} must be one line of ASCII")
    if key and variable in settings.pass_env:
        raise ValueError(f"pass_env would give the model's key, {variable}, to its commands")
    return Endpoint(url.rstrip("/"), key, variable)
