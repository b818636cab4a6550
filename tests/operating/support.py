"""Servers in a process of their own, and clients that speak bytes."""

import ctypes
import json
import re
import subprocess
import time
from types import SimpleNamespace

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.contract.support import read_raw, send_raw
from tests.support.api import SHELL, refusal
from tests.support.servers import ServerProcess

JSON = {"Content-Type": "application/json"}
QUERY = f"{SHELL}/sessions/query"
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
AGENTS = """
[agents.flood]
python = "tests.contract.support:flood"
[agents.blocker]
python = "tests.operating.support:blocker"
"""

# A server imports this for `blocker`. PR_SET_DUMPABLE lets a test that is not root count its open files.
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)


async def blocker(turn):
    """Holds the event loop, as a Trio agent must not."""
    (turn.workspace / "blocking").touch()
    time.sleep(600)


class Process(ServerProcess):
    """Also offers the agents `flood` and `blocker`."""

    def __init__(self, folder, database=None, config="", env=None, wrapper=()):
        super().__init__(folder, database, config + AGENTS, env)
        self.wrapper = wrapper

    @property
    def raw(self):
        """What `send_raw` takes."""
        return SimpleNamespace(url=self.url, api=self)

    @property
    def system(self):
        return psutil.Process(self.process.pid)

    def memory(self, field="VmRSS"):
        with open(f"/proc/{self.process.pid}/status") as status:
            return int(re.search(rf"{field}:\s*(\d+)", status.read())[1]) * 1024


def retryable(response):
    """(status, code) of a refusal that says when to come back."""
    assert response.headers["Retry-After"] == "1" and response.json()["error"]["retryable"]
    return refusal(response)


def raw_refusal(answer):
    head, _, body = answer.partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)["error"]["code"]


async def metrics(api):
    """By name and, for a sample that has labels, their values in the order of the labels' names."""
    families = text_string_to_metric_families((await api.get("/metrics")).text)
    return {
        " ".join([s.name.removeprefix("greenroom_"), *(s.labels[name] for name in sorted(s.labels))]): s.value
        for family in families
        for s in family.samples
    }


async def raw_socket(server, *, signed_in=True):
    headers = HANDSHAKE | ({} if signed_in else {"Authorization": None})
    raw = await send_raw(server, f"GET {SHELL}/ws HTTP/1.1", headers)
    await read_raw(raw, b"ready" if signed_in else b"\r\n\r\n")
    return raw


def frame(payload, opcode=1, *, final=True, length=None):
    """A client's WebSocket frame, with a mask of zeros."""
    length = len(payload) if length is None else length
    size = (
        bytes([0x80 | length])
        if length < 126
        else b"\xfe" + length.to_bytes(2)
        if length < 2**16
        else b"\xff" + length.to_bytes(8)
    )
    return bytes([0x80 * final | opcode]) + size + bytes(4) + payload


def self_signed(folder):
    """For the name `localhost` only. Returns the `[tls]` section."""
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
    )
    files = "-addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem"
    subprocess.run(f"{command} {files}".split(), cwd=folder, check=True, capture_output=True)
    return {"certificate": folder / "cert.pem", "private_key": folder / "key.pem"}
