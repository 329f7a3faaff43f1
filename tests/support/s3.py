"""An S3-compatible server on a loopback port, and `AWS_*` variables that name only it."""

import contextlib
import os
import threading
import urllib.request
from uuid import uuid4

from werkzeug.serving import WSGIRequestHandler, make_server


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class S3Server:
    """`fault`, if set, is a WSGI application that answers in place of `answer`."""

    def __init__(self):
        from moto.server import create_backend_app

        self._app = create_backend_app("s3")
        self._turn = threading.Lock()
        self.fault = None
        self.http = make_server("127.0.0.1", 0, self._serve, threaded=True, request_handler=_Quiet)
        self.endpoint = f"http://127.0.0.1:{self.http.port}"

    def answer(self, request, start):
        with self._turn:  # Moto checks a write's condition and then writes; S3 does both as one.
            return list(self._app(request, start))

    def new_bucket(self):
        name = f"bucket-{uuid4().hex}"
        request = urllib.request.Request(f"{self.endpoint}/{name}", method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
        return f"s3://{name}"

    def _serve(self, request, start):
        return (self.fault or self.answer)(request, start)


@contextlib.contextmanager
def s3_server():
    server = S3Server()
    thread = threading.Thread(target=server.http.serve_forever)
    thread.start()
    try:
        yield server
    finally:
        server.http.shutdown()
        thread.join()


def aim_at(endpoint, monkeypatch):
    """Without a key and an endpoint, a client would look for them at a cloud's addresses."""
    for name in list(os.environ):
        if name.upper().startswith("AWS_") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
