"""S3 stores that differ in how they delete, as a mock on loopback."""

import base64
import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hardshot.process.outages import StorageRefusedError, as_outage
from hardshot.storage.s3 import S3Store


class Bucket(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        digest = base64.b64encode(hashlib.md5(body).digest()).decode()
        if not self.server.has_bulk:
            self.answer(501, "<Error><Code>NotImplemented</Code></Error>")
        elif self.headers["Content-MD5"] != digest:
            self.answer(400, "<Error><Code>MissingContentMD5</Code></Error>")
        else:
            self.server.keys -= set(re.findall("<Key>(.*?)</Key>", body.decode()))
            self.answer(200, "<DeleteResult/>")

    def do_DELETE(self):
        if not self.server.has_single:
            self.answer(403, "<Error><Code>AccessDenied</Code></Error>")
        else:
            self.server.keys.discard(self.path.rpartition("/")[2])
            self.answer(204, "")

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


@pytest.fixture
def bucket(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION"):
            monkeypatch.setenv(f"AWS_{name}", "test")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        server.keys = {"a", "b", "c"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_bulk", [True, False])
def test_files_go_from_a_store_that_wants_an_md5_or_has_no_bulk_delete(bucket, has_bulk):
    bucket.has_bulk, bucket.has_single = has_bulk, not has_bulk
    S3Store("images", "").delete(["a", "b"])
    assert bucket.keys == {"c"}


def test_a_denial_is_no_outage(bucket):
    bucket.has_bulk = bucket.has_single = False
    with pytest.raises(StorageRefusedError) as refusal:
        S3Store("images", "").delete(["a"])
    assert (refusal.value.reason, as_outage(refusal.value)) == ("AccessDenied", None)
