"""Measures a server under the Python and TypeScript SDKs. Linux only.

target/sdk-tests/python/bin/python sdk-tests/bench.py target/release/perdure
"""

import argparse
import statistics
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.program import Program
from harness.sdks import POLYGLOT
from harness.server import Server
from harness.world import World

LONGEST_LOAD_SECONDS = 600
# The TypeScript SDK sends no heartbeats for a run that it starts itself.
TTL_MS = LONGEST_LOAD_SECONDS * 1000


@dataclass
class Measurement:
    latencies_ms: list[float]
    seconds: float
    sdk_cpu: float
    server_cpu: float


@contextmanager
def measurer(sdk, binary):
    """Yield a function that puts a load on a new server and measures it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("--store", Path(folder, "store"), binary=binary) as server,
        Program(sdk, server, World(Path(folder, "world")), ttl=TTL_MS) as program,
    ):

        def clocks():
            return time.monotonic(), program.cpu_seconds(), server.process.cpu_seconds()

        def measure(*, steps, remote, lanes=1, seconds=0):
            before = clocks()
            load = program.submit("load", steps=steps, remote=remote, lanes=lanes, seconds=seconds)
            latencies = load.result(seconds + LONGEST_LOAD_SECONDS)
            return Measurement(latencies, *(b - a for a, b in zip(before, clocks(), strict=True)))

        measure(steps=5, remote=True, lanes=4, seconds=1)
        if not server.promises(state="resolved"):
            raise RuntimeError("the SDK did not use this server")
        yield measure


def report(sdk, binary, lanes, seconds):
    print(sdk)
    with measurer(sdk, binary) as measure:
        for calls, remote in (("local steps", False), ("remote calls", True)):
            many = measure(steps=5, remote=remote, lanes=lanes, seconds=seconds)
            print(
                f"  5 {calls}, {lanes} at once: {len(many.latencies_ms) / many.seconds:.0f} runs/s;"
                f" CPU {many.sdk_cpu:.2f} s in the SDK, {many.server_cpu:.2f} s in the server;"
                f" ratio {many.server_cpu / many.sdk_cpu:.3f}"
            )
        lone = measure(steps=5, remote=True, seconds=seconds / 2)
        print(f"  5 remote calls, alone: median {statistics.median(lone.latencies_ms):.1f} ms")
        for steps in (1_000, 10_000):
            long = measure(steps=steps, remote=False)
            print(
                f"  {steps:,} local steps: {long.seconds:.1f} s;"
                f" CPU {long.server_cpu:.2f} s in the server"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", type=Path, help="the `perdure` to measure")
    parser.add_argument("--seconds", type=float, default=10, help="how long each load lasts")
    parser.add_argument("--lanes", type=int, default=64, help="how many runs go at once")
    options = parser.parse_args()
    for sdk in POLYGLOT:
        report(sdk, options.binary.resolve(), options.lanes, options.seconds)


if __name__ == "__main__":
    main()
