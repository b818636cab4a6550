"""A throwaway PostgreSQL cluster from the machine's own binaries."""

import asyncio
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncpg

MEMORY = "/dev/shm"


def find_binaries():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


def free_port():
    """Below the range of outgoing connections, one of which could take it before its server does."""
    while True:
        port = 10_000 + secrets.randbelow(22_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Cluster:
    def __init__(self, command, identity):
        self.port = free_port()
        self._command = [*command, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._identity = identity

    def start(self):
        self._server = subprocess.Popen(self._command, stderr=subprocess.DEVNULL, **self._identity)
        while True:
            try:
                return self.execute("SELECT 1")
            except (OSError, asyncpg.CannotConnectNowError):
                assert self._server.poll() is None, "PostgreSQL did not start"
                time.sleep(0.05)

    @property
    def pid(self):
        return self._server.pid

    def crash(self):
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def url(self, database="postgres"):
        return f"postgresql://greenroom@127.0.0.1:{self.port}/{database}"

    def execute(self, sql):
        async def run():
            connection = await asyncpg.connect(self.url())
            try:
                await connection.execute(sql)
            finally:
                await connection.close()

        with ThreadPoolExecutor(1) as thread:  # the caller may be inside Trio
            thread.submit(asyncio.run, run()).result()

    @contextmanager
    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE SCHEMA {name}")
        try:
            yield f"{self.url()}?search_path={name}"
        finally:
            self.execute(f"DROP SCHEMA {name} CASCADE")


@contextmanager
def running_cluster(binaries, *, fsync=False):
    # Each test creates and drops a schema's files, which is quicker in memory.
    in_memory = not fsync and shutil.disk_usage(MEMORY).free > 2**31
    with tempfile.TemporaryDirectory(prefix="greenroom-pg-", dir=MEMORY if in_memory else None) as folder:
        identity = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            identity |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        initdb = [
            binaries / "initdb",
            "-D",
            folder,
            "-U",
            "greenroom",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
        ]
        subprocess.run([*initdb, "--no-sync"], check=True, stdout=subprocess.DEVNULL, **identity)
        cluster = Cluster([binaries / "postgres", "-D", folder, "-c", f"fsync={fsync}"], identity)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.crash()
