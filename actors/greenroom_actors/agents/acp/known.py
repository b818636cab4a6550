"""How particular agents are made to ask before they act, without touching their settings files.

An agent asks about everything it can, and the Turn's approval mode decides what reaches a person.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_STARTERS = ("node", "npx", "bunx")  # the agent is their first argument


@dataclass(frozen=True)
class KnownAgent:
    argv: tuple[str, ...]
    pattern: str  # matches the argument that names its program or package
    model_variables: tuple[str, ...]  # passed on when it is discovered, since no `pass_env` can list them
    asking_mode: str | None = None
    asking_env: Mapping[str, str] = field(default_factory=dict)


# `*_*` matches MCP tools. A subagent's request never reaches an ACP client, so a `task` would hang.
_OPENCODE_RULES = dict.fromkeys(("*_*", "bash", "edit", "webfetch", "websearch"), "ask") | {"task": "deny"}

KNOWN_AGENTS = {
    "qwen": KnownAgent(
        ("qwen", "--acp"),
        r"(.*/)?(qwen|@qwen-code/qwen-code([@/].*)?)",
        ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL"),
        asking_mode="default",
    ),
    "opencode": KnownAgent(
        ("opencode", "acp"),
        r"(.*/)?(opencode(\.exe)?|opencode-ai(@.*)?)",
        ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"),
        asking_env={"OPENCODE_PERMISSION": json.dumps(_OPENCODE_RULES)},
    ),
}


def recognize(argv: Sequence[str]) -> KnownAgent | None:
    names = (word for word in argv if not word.startswith("-") and Path(word).name not in _STARTERS)
    program = next(names, "")
    return next((agent for agent in KNOWN_AGENTS.values() if re.fullmatch(agent.pattern, program)), None)
