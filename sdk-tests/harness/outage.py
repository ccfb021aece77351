"""Stands on a dead server's port and hangs up on every request, to learn what a worker tries."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def outage(port):
    """Yield a list that grows by the kind of each request."""
    kinds = []

    class HangUp(BaseHTTPRequestHandler):
        def do_POST(self):
            kinds.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["kind"])

        def do_GET(self):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), HangUp) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield kinds
        finally:
            listener.shutdown()
