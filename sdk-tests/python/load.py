"""What bench.py measures."""

import asyncio
import time
import uuid

from resonate.context import Context
from resonate.resonate import Resonate


def increment(ctx: Context, n: int) -> int:
    return n + 1


async def count(ctx: Context, steps: int, remote: bool) -> int:
    n = 0
    for _ in range(steps):
        n = await (ctx.rpc(increment, n) if remote else ctx.run(increment, n))
    return n


async def load(
    resonate: Resonate, steps: int, remote: bool, lanes: int, seconds: float
) -> list[float]:
    """Return the milliseconds that each run took. Each lane makes at least one."""
    latencies = []
    end = time.monotonic() + seconds

    async def lane() -> None:
        while True:
            start = time.monotonic()
            counted = await resonate.run(uuid.uuid4().hex, count, steps, remote).result()
            if counted != steps:
                raise ValueError(f"a run of {steps} steps counted {counted}")
            latencies.append((time.monotonic() - start) * 1000)
            if time.monotonic() >= end:
                return

    await asyncio.gather(*(lane() for _ in range(lanes)))
    return latencies
