"""A worker and client on the Python SDK. harness/program.py describes how it is driven."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import functions
import load
import msgspec
from resonate.handle import ResonateHandle
from resonate.resonate import Resonate
from resonate.retry import Never
from resonate.types import PromiseRecord, Value
from world import World


@dataclass
class Xor:
    key: int

    def encrypt(self, data: bytes) -> bytes:
        return bytes(byte ^ self.key for byte in data)

    def decrypt(self, data: bytes) -> bytes:
        return self.encrypt(data)


def summary(promise: PromiseRecord) -> dict[str, Any]:
    return {
        "id": promise.id,
        "state": promise.state,
        "param": promise.param.data,
        "value": promise.value.data,
    }


class Commands:
    def __init__(self, resonate: Resonate) -> None:
        self.resonate = resonate
        self.handles: dict[str, ResonateHandle[Any]] = {}

    async def start(
        self,
        how: str,
        id: str,
        func: str,
        args: list[Any],
        target: str | None = None,
        timeout: int | None = None,
        version: int = 1,
    ) -> str:
        limit = timedelta(milliseconds=timeout) if timeout else None
        client = self.resonate.options(target=target, timeout=limit, version=version)
        self.handles[id] = (client.run if how == "run" else client.rpc)(id, func, *args)
        return await self.handles[id].id()

    async def attach(self, id: str) -> None:
        self.handles[id] = await self.resonate.get(id)

    async def result(self, id: str) -> Any:
        return await self.handles[id].result()

    async def done(self, id: str) -> bool:
        return self.handles[id].done()

    async def schedule(self, id: str, cron: str, func: str, args: list[Any]) -> None:
        await self.resonate.schedule(id, cron, func, tuple(args))

    async def promise_create(
        self, id: str, timeout_at: int, param: Any, tags: dict[str, str]
    ) -> Any:
        return summary(await self.resonate.promises.create(id, timeout_at, Value(data=param), tags))

    async def promise_get(self, id: str) -> Any:
        return summary(await self.resonate.promises.get(id))

    async def promise_settle(self, how: str, id: str, value: Any) -> Any:
        return summary(await getattr(self.resonate.promises, how)(id, Value(data=value)))

    async def promise_search(
        self, state: str, tags: dict[str, str], limit: int, cursor: str | None
    ) -> Any:
        page = await self.resonate.promises.search(state, tags, limit, cursor)
        return {"ids": [promise.id for promise in page.promises], "cursor": page.cursor}

    async def schedule_create(self, id: str, cron: str, template: str, tags: dict[str, str]) -> str:
        return (
            await self.resonate.schedules.create(id, cron, template, 60_000, Value(), tags)
        ).cron

    async def schedule_get(self, id: str) -> str:
        return (await self.resonate.schedules.get(id)).cron

    async def schedule_delete(self, id: str) -> None:
        await self.resonate.schedules.delete(id)

    async def schedule_search(self, tags: dict[str, str], limit: int, cursor: str | None) -> Any:
        page = await self.resonate.schedules.search(tags, limit, cursor)
        return {"ids": [schedule.id for schedule in page.schedules], "cursor": page.cursor}

    async def load(self, steps: int, remote: bool, lanes: int, seconds: float) -> list[float]:
        return await load.load(self.resonate, steps, remote, lanes, seconds)


async def answer(commands: Commands, number: int, name: str, fields: dict[str, Any]) -> None:
    try:
        reply = {"value": await getattr(commands, name)(**fields)}
    except Exception as error:
        reply = {"error": str(error)}
    sys.stdout.buffer.write(msgspec.json.encode([number, reply]) + b"\n")
    sys.stdout.buffer.flush()


async def main(settings: dict[str, Any]) -> None:
    resonate = Resonate(
        url=settings["url"],
        group=settings["group"],
        ttl=timedelta(milliseconds=settings["ttl"]),
        token=settings.get("token"),
        encryptor=Xor(settings["key"]) if "key" in settings else None,
        retry_policy=Never(),
    )
    resonate.with_dependency(World(Path(settings["world"]), settings["name"]))
    if not settings.get("empty"):
        functions.register(resonate)
        resonate.register(load.count)
        resonate.register(load.increment)

    commands = Commands(resonate)
    async with asyncio.TaskGroup() as answers:
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            answers.create_task(answer(commands, *json.loads(line)))
        # The SDK's own `stop` would wait for steps that are held.
        os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
