"""A child process. Its standard error is the test's, so a failure shows it."""

import os
import select
import subprocess
from pathlib import Path

from harness.waiting import PATIENCE


def environment(**more):
    """Keep the caller's settings from pointing a test at some other server."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RESONATE_", "PERDURE_")) and not name.lower().endswith("_proxy")
    }
    return kept | more


class Process:
    def __init__(self, *command, **variables):
        self.popen = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment(**variables)
        )

    def first_line(self):
        ready, _, _ = select.select([self.popen.stdout], [], [], PATIENCE)
        assert ready, f"{self.popen.args[0]} printed nothing"
        return self.popen.stdout.readline().decode().strip()

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.popen.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
