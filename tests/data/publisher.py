"""A mock publisher on loopback, whose responses can be truncated."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from detector.data.files import download
from tests.data.builders import CAT, make_image, make_voc, make_zip

ARCHIVE = make_zip(
    {f"set/{n}.jpg": make_image(n) for n in range(6)} | {f"set/{n}.xml": make_voc(CAT) for n in range(6)}
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        range_header = self.headers["Range"]
        server.range_headers.append(range_header)
        byte_limit = server.byte_limits.pop(0) if server.byte_limits else len(server.content)
        if not byte_limit:
            return self.send_error(503)
        tag = f'"{hashlib.md5(server.content).hexdigest()}"'
        start = int(range_header[6:-1]) if range_header and server.resumes and self.headers["If-Range"] == tag else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(server.content) - start))
        self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write(server.content[start : start + byte_limit])

    def log_message(self, *_):
        pass


@contextmanager
def serve_publisher(monkeypatch):
    """Serve "bccd" from loopback. `byte_limits` caps each of the next responses, and 0 gives a 503."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content = ARCHIVE
        server.range_headers = []
        server.byte_limits = []
        server.resumes = True
        server.url = f"http://127.0.0.1:{server.server_port}/set.zip"

        def publish(md5=""):
            entry = download.Publication(
                "Cells", "six images", "By the test.", server.url, (download.Part(server.url, md5),)
            )
            monkeypatch.setitem(download.CATALOGUE, "bccd", entry)

        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "INITIAL_BACKOFF_SECONDS", 0)
        server.publish = publish
        publish()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
