"""What every store does, and how each kind fails."""

import os
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from greenroom_storage.blobs import Blobs, bucket
from greenroom_storage.blobs.bucket import AccessKey, Bucket
from greenroom_storage.errors import Exhausted, Unavailable
from greenroom_storage.values import now_ms

from ..support.seaweed import KEY


def sizes(blobs, session):
    return {blob.key: blob.size for blob in blobs.of_session(session)}


def test_blobs_are_stored_listed_and_deleted_by_session(new_store):
    blobs, large = new_store(), os.urandom(6 * 2**20)
    assert (blobs.sessions(), sizes(blobs, "a"), blobs.get(("a", "x"))) == ([], {}, None)
    blobs.delete(("a", "x"))
    blobs.delete_session("a")
    for key, data in {("a", "x"): b"1", ("a", "large"): large, ("ab", "x"): b"22"}.items():
        blobs.put(key, data)
        blobs.put(key, data)
        assert blobs.get(key) == data
    assert blobs.sessions() == ["a", "ab"]
    assert sizes(blobs, "a") == {("a", "x"): 1, ("a", "large"): len(large)}
    assert all(abs(blob.stored_at - now_ms()) < 60_000 for blob in blobs.of_session("a"))

    blobs.delete(("a", "x"))
    assert list(sizes(blobs, "a")) == [("a", "large")]
    blobs.delete_session("a")
    assert (sizes(blobs, "a"), sizes(blobs, "ab")) == ({}, {("ab", "x"): 2})


@pytest.mark.soak
def test_a_session_with_more_blobs_than_a_page_is_deleted_and_listed_whole(new_store):
    blobs = new_store()
    for number in range(2100):
        blobs.put(("a", str(number)), b"x")
    listed = len(sizes(blobs, "a"))
    blobs.delete_session("a")
    assert sizes(blobs, "a") == {}
    if listed == 1000 and isinstance(blobs.location, Bucket):
        pytest.xfail("SeaweedFS 4.09 gives a wrong continuation token, and then an empty page")
    assert listed == 2100


def test_a_copy_outlives_its_source_in_any_store(new_store, tmp_path):
    blobs = new_store()
    stores = [blobs, new_store(), Blobs(tmp_path / "backup")]
    blobs.put(("parent", "x"), b"bytes")
    for into in stores:
        assert blobs.copy(("parent", "x"), ("fork", "y"), into)
        assert blobs.copy(("parent", "x"), ("fork", "y"), into)
        assert not blobs.copy(("parent", "absent"), ("fork", "z"), into)
    blobs.delete_session("parent")
    for into in stores:
        assert (into.get(("fork", "y")), sizes(into, "fork")) == (b"bytes", {("fork", "y"): 5})


def test_a_copy_in_a_folder_is_a_link_and_counts_as_new(tmp_path):
    blobs = Blobs(tmp_path)
    blobs.put(("parent", "x"), b"bytes")
    os.utime(tmp_path / "parent/x", (0, 0))
    blobs.copy(("parent", "x"), ("fork", "x"))
    assert (tmp_path / "fork/x").samefile(tmp_path / "parent/x")
    assert next(blobs.of_session("fork")).stored_at > now_ms() - 60_000


def test_a_put_syncs_the_bytes_before_their_name_and_then_the_name(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    file, synced, fsync = tmp_path / "a/x", [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda fd: (synced.append((os.fstat(fd).st_ino, file.exists())), fsync(fd))
    )
    Blobs(tmp_path).put(("a", "x"), b"bytes")
    assert synced == [(file.stat().st_ino, False), (file.parent.stat().st_ino, True)]


def test_what_a_killed_put_left_is_not_listed_and_goes_with_its_key(tmp_path):
    blobs = Blobs(tmp_path)
    dying = (
        "import os, pathlib, greenroom_storage.blobs as b; os.link = lambda *_: os._exit(0);"
        "b.Blobs(pathlib.Path()).put(('a', 'x'), b'bytes')"
    )
    subprocess.run([sys.executable, "-c", dying], cwd=tmp_path, check=True)
    assert list((tmp_path / "a").iterdir()) and not list(blobs.of_session("a"))
    blobs.delete(("a", "x"))
    assert not list((tmp_path / "a").iterdir())


def test_a_full_disk_is_named(tmp_path):
    with pytest.raises(Exhausted, match="disk is full"):
        Blobs(tmp_path, keep_free=2**60).put(("a", "x"), b"bytes")


def every_call(blobs):
    return [
        lambda: blobs.put(("a", "x"), b"bytes"),
        lambda: blobs.get(("a", "x")),
        lambda: blobs.copy(("a", "x"), ("b", "x")),
        lambda: blobs.delete(("a", "x")),
        lambda: blobs.delete_session("a"),
        lambda: list(blobs.of_session("a")),
        blobs.sessions,
    ]


def at(port):
    return Blobs(Bucket("bucket", "prefix", KEY, endpoint=f"http://127.0.0.1:{port}"))


@contextmanager
def answering(status, code):
    """A store that refuses everything and, like Amazon's, quotes the request."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = f"<Error><Code>{code}</Code><Request>{self.headers}</Request></Error>".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_GET = do_PUT = do_POST = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield at(server.server_port)
        finally:
            server.shutdown()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setitem(bucket.RETRIES, "max_retries", 0)
    monkeypatch.setitem(bucket.TIMEOUTS, "read_timeout", "50ms")


@pytest.mark.parametrize("silent", [False, True])
def test_a_store_that_is_down_or_silent_is_unavailable(impatient, silent):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if silent:
            listener.listen(16)
        for call in every_call(at(listener.getsockname()[1])):
            with pytest.raises(Unavailable, match="cannot be reached"):
                call()


@pytest.mark.parametrize(
    "status, code", [(503, "SlowDown"), (403, "SignatureDoesNotMatch"), (404, "NoSuchBucket")]
)
def test_a_refusal_gives_its_code_and_nothing_of_the_request(monkeypatch, status, code):
    monkeypatch.setitem(bucket.RETRIES, "max_retries", 0)
    with answering(status, code) as blobs:
        for call in every_call(blobs):
            with pytest.raises(Unavailable, match=f"answered ({code}|{status})") as refusal:
                call()
            assert KEY.id not in "".join(traceback.format_exception(refusal.value))


def test_a_full_bucket_is_named():
    with answering(507, "StorageFull") as blobs, pytest.raises(Exhausted, match="is full"):
        blobs.put(("a", "x"), b"bytes")


def test_a_wrong_secret_is_refused(s3):
    with pytest.raises(Unavailable, match="SignatureDoesNotMatch"):
        Blobs(replace(s3.bucket, key=AccessKey(KEY.id, "wrong"))).put(("a", "x"), b"bytes")
