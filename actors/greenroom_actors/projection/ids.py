"""Item and Part ids. They derive from the log, so a rebuild gives the same ones."""

import hashlib
import uuid


def input_item_id(turn_id: str) -> str:
    return f"item_{turn_id}_input"


def assistant_item_id(turn_id: str) -> str:
    return f"item_{turn_id}_assistant"


def tool_item_id(turn_id: str, call_id: str) -> str:
    digest = hashlib.md5(f"{turn_id}:{call_id}".encode(), usedforsecurity=False).digest()
    return f"item_tool_{uuid.UUID(bytes=digest, version=3)}"


def part_id(turn_id: str, part_type: str, number: int) -> str:
    return f"part_{turn_id}_{part_type}_{number}"
