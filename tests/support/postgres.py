"""A throwaway PostgreSQL cluster from the machine's own binaries."""

import asyncio
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import asyncpg


def find_binaries():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, port):
        self.port = port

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
    with tempfile.TemporaryDirectory(prefix="greenroom-pg-") as folder:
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
        cluster = Cluster(free_port())
        options = ["-h", "127.0.0.1", "-p", str(cluster.port), "-k", "", "-c", f"fsync={fsync}"]
        server = subprocess.Popen(
            [binaries / "postgres", "-D", folder, *options], stderr=subprocess.DEVNULL, **identity
        )
        try:
            _wait_ready(cluster, server)
            yield cluster
        finally:
            server.send_signal(3)  # immediate shutdown
            server.wait()


def _wait_ready(cluster, server):
    while True:
        try:
            return cluster.execute("SELECT 1")
        except (OSError, asyncpg.CannotConnectNowError):
            assert server.poll() is None, "PostgreSQL did not start"
            time.sleep(0.05)
