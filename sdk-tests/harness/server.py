"""`perdure serve`, and a view of its records that goes through no SDK."""

import base64
import http.client
import json
import socket
import subprocess
import time
from contextlib import closing

from harness.paths import PERDURE
from harness.process import Process, environment
from harness.waiting import PATIENCE, wait_for


def decode(value):
    return json.loads(base64.b64decode(value["data"])) if value.get("data") else None


class Server:
    def __init__(self, *flags, token=None, binary=PERDURE):
        # Bound but not listening, it keeps other tests off the port while the server is down.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.port = self.reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.binary = binary
        self.token = token
        self.token_flags = ["--token", token] if token else []
        self.flags = [*flags, *self.token_flags, "--listen", f"127.0.0.1:{self.port}"]
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.kill()
        self.reservation.close()

    def start(self):
        self.process = Process(self.binary, "serve", *self.flags)
        assert self.process.first_line().startswith(f"serving at {self.url}")

    def kill(self):
        self.process.kill()

    def cli(self, *words):
        """Return the JSON lines that a command prints."""
        command = [self.binary, *words, "--url", self.url, "--json", *self.token_flags]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, env=environment(), timeout=PATIENCE, check=True
        )
        return [json.loads(line) for line in done.stdout.splitlines()]

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def send(self, kind, **data):
        """Return the reply's status and data."""
        head = {"corrId": "harness", "version": "2026-04-01"}
        headers = {"Content-Type": "application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        with self.connect() as connection:
            body = json.dumps({"kind": kind, "head": head, "data": data})
            connection.request("POST", "/", body, headers)
            reply = json.load(connection.getresponse())
        return reply["head"]["status"], reply["data"]

    def ask(self, kind, **data):
        status, reply = self.send(kind, **data)
        assert status == 200, f"{kind} {data}: {status} {reply}"
        return reply

    def first_message(self, group, pid):
        deadline = time.monotonic() + PATIENCE
        with self.connect() as connection:
            connection.request("GET", f"/poll/{group}/{pid}")
            for line in connection.getresponse():
                if line.startswith(b"data:"):
                    return json.loads(line.removeprefix(b"data:"))
                # Comments keep the stream from timing out.
                assert time.monotonic() < deadline, "no message came"
        raise EOFError("the stream ended without a message")

    def promise(self, id):
        return self.ask("promise.get", id=id)["promise"]

    def task(self, id):
        return self.ask("task.get", id=id)["task"]

    def promises(self, **filters):
        found = self.ask("promise.search", limit=1000, **filters)["promises"]
        return {promise["id"]: promise for promise in found}

    def tasks(self):
        return {task["id"]: task for task in self.ask("task.search", limit=1000)["tasks"]}

    def wait_for_task(self, id, state):
        return wait_for(f"task {id} to be {state}", lambda: self.task(id)["state"] == state)
