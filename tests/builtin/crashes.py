"""Imported by a server under test, to stop Sessions at a chosen step of their journal.

A Session titled `before 3` never makes its third commit with a journal step. One titled `after 3` makes it,
and never learns so. Either then stands as a kill at that instant would leave it, so one kill serves for all.
With KILL_AT_WRITE, the process really kills itself after that many transactions of any kind.
"""

import os
import signal
from collections import Counter
from pathlib import Path

from greenroom_actors.sessions.log import Log
from greenroom_storage.database import Database
from greenroom_storage.records.sessions import Session

_take, _settle, _write = Log.take, Log.settle, Database.write
_stops, _steps, _stopped, _writes = {}, Counter(), set(), Counter()


async def agent(turn):
    """Naming this in the config is what imports the module."""


def _stop(session_id):
    _stopped.add(session_id)
    Path("stopped", session_id).touch()


def take(log):
    if log.head.session_id in _stopped or (append := _take(log)) is None:
        return None
    session_id = append.head.session_id
    _stops.update({r.id: r.title for r in append.records if isinstance(r, Session)})
    _steps[session_id] += bool(append.steps)
    if append.steps and _stops.get(session_id) == f"before {_steps[session_id]}":
        return _stop(session_id)
    return append


def settle(log, append, error):
    session_id = append.head.session_id
    if append.steps and _stops.get(session_id) == f"after {_steps[session_id]}":
        _stop(session_id)
    else:
        _settle(log, append, error)


async def write(database, *arguments, **named):
    result = await _write(database, *arguments, **named)
    _writes["count"] += Path("counting").exists()
    if _writes["count"] == int(os.environ["KILL_AT_WRITE"]):
        os.kill(os.getpid(), signal.SIGKILL)
    return result


if os.environ.get("STOP_AT_STEPS"):
    Log.take, Log.settle = take, settle
if os.environ.get("KILL_AT_WRITE"):
    Database.write = write
