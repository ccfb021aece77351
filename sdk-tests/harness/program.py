"""Drives a program that is both a worker and a client of one SDK.

Its one argument is a JSON object of settings. Each line of its input is `[number, command,
fields]`. It works on commands concurrently, answers each with the line `[number, {"value": ...}]`
or `[number, {"error": message}]`, and exits when its input ends.
"""

import itertools
import json
import sys
import threading
from concurrent.futures import Future

from harness.process import Process
from harness.waiting import PATIENCE

DEFAULTS = {"group": "default", "name": "worker", "ttl": 60_000}
# For a lease that the test waits out. Heartbeats on a busy machine must still keep it.
SHORT_TTL = 3000


class SdkError(Exception):
    """What the SDK raised."""


class Program(Process):
    def __init__(self, sdk, server, world, **settings):
        places = {"url": server.url, "world": str(world.folder)}
        super().__init__(*sdk.command, json.dumps(DEFAULTS | places | sdk.settings | settings))
        self.server = server
        self.numbers = itertools.count()
        self.replies = {}
        threading.Thread(target=self.read_replies, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def read_replies(self):
        for line in self.popen.stdout:
            if not line.startswith(b"["):
                print(line.decode(errors="replace"), end="", file=sys.stderr)
                continue
            number, reply = json.loads(line)
            if "error" in reply:
                self.replies.pop(number).set_exception(SdkError(reply["error"]))
            else:
                self.replies.pop(number).set_result(reply["value"])
        for future in list(self.replies.values()):
            future.set_exception(EOFError("the program ended before it answered"))

    def submit(self, command, **fields):
        number = next(self.numbers)
        future = self.replies[number] = Future()
        self.popen.stdin.write(json.dumps([number, command, fields]).encode() + b"\n")
        self.popen.stdin.flush()
        return future

    def do(self, command, **fields):
        return self.submit(command, **fields).result(PATIENCE)

    def start(self, how, id, func, *args, **options):
        """Begin a call, by `run` or `rpc`, and return a future of its result."""
        stored_id = self.do("start", how=how, id=id, func=func, args=args, **options)
        # An SDK that has lost the URL uses a server of its own, in memory, without a word.
        assert self.server.promise(stored_id)["id"] == stored_id
        return self.submit("result", id=id)

    def run(self, id, func, *args, **options):
        return self.start("run", id, func, *args, **options).result(PATIENCE)

    def rpc(self, id, func, *args, **options):
        return self.start("rpc", id, func, *args, **options).result(PATIENCE)

    def get(self, id):
        self.do("attach", id=id)
        return self.do("result", id=id)
