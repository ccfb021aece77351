"""Serves the SDK's AWS Lambda handler on loopback, as a function URL would, and prints its URL.

The handler is not told where the server is: it learns that from what is pushed to it.
"""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import functions
from resonate.retry import Never
from resonate_aws import Resonate
from world import World

resonate = Resonate(retry_policy=Never())
resonate.with_dependency(World(Path(sys.argv[1]), "lambda"))
functions.register(resonate)
handler = resonate.handler()


class FunctionUrl(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        event = {
            "requestContext": {"http": {"method": "POST", "path": self.path}},
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "body": self.rfile.read(int(self.headers["Content-Length"])).decode(),
        }
        response = handler(event, None)
        body = response["body"].encode()
        self.send_response(response["statusCode"])
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", 0), FunctionUrl)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"http://127.0.0.1:{server.server_port}/", flush=True)
sys.stdin.read()
