"""A throwaway S3 server on loopback: SeaweedFS, which checks signatures as Amazon does."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from greenroom_storage.blobs import Blobs
from greenroom_storage.blobs.bucket import AccessKey, Bucket
from greenroom_storage.errors import Unavailable

BUCKET = "greenroom"
KEY = AccessKey("the-test-key-id", "the-test-key-secret")


def find_binary():
    return shutil.which("weed", path=f"{sys.prefix}/seaweedfs/bin") or shutil.which("weed")


class Prefix:
    """One blob store, as a `bucket`, as `settings` and as variables in `env`."""

    def __init__(self, endpoint):
        self.bucket = Bucket(BUCKET, f"tests/{uuid.uuid4().hex}", KEY, endpoint=endpoint)
        self.url = str(self.bucket)
        s3 = {"endpoint": endpoint, "access_key_id": KEY.id, "secret_access_key": KEY.secret}
        self.settings = {"blobs": self.url, "s3": s3}
        self.env = {
            "GREENROOM_BLOBS": self.url,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY.id,
            "AWS_SECRET_ACCESS_KEY": KEY.secret,
        }


class S3Server:
    def __init__(self, process, port):
        self.process, self.port = process, port

    def new_prefix(self):
        return Prefix(f"http://127.0.0.1:{self.port}")


@contextmanager
def running_s3(weed):
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as held:  # all at once, so that they differ
        probes = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}
        ports = {name: probe.getsockname()[1] for name, probe in probes.items()}
    with tempfile.TemporaryDirectory(prefix="greenroom-s3-") as folder:
        credentials = [{"accessKey": KEY.id, "secretKey": KEY.secret}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",  # no election to wait for
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [weed, "-logtostderr", "server", *(f"-{name}={value}" for name, value in options.items())]
        with (log := Path(folder, "log")).open("w") as output:
            process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        try:
            server = S3Server(process, ports["s3.port"])
            _wait_ready(server, log)
            yield server
        finally:
            process.kill()
            process.wait()


def _wait_ready(server, log):
    blobs, deadline = Blobs(server.new_prefix().bucket), time.monotonic() + 90
    while True:
        try:
            return blobs.put(("ready", "ready"), b"ready")  # an administrator's put makes the bucket
        except Unavailable:
            assert server.process.poll() is None and time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.05)
