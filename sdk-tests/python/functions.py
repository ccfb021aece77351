"""The durable functions. The TypeScript and Rust programs have the same, by the same names."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from resonate.context import Context
from resonate.retry import Constant
from resonate.types import DurableRegistry
from world import World


class RefusalError(Exception):
    pass


@dataclass
class Parcel:
    city: str
    grams: int


async def step(ctx: Context, name: str) -> str:
    await ctx.get_dependency(World).act(name)
    return name.upper()


async def refuse(ctx: Context, reason: str) -> str:
    await ctx.get_dependency(World).act(reason)
    raise RefusalError(reason)


async def flaky(ctx: Context) -> int:
    world = ctx.get_dependency(World)
    world.attempts[ctx.info.id] += 1
    attempt = world.attempts[ctx.info.id]
    await world.act(f"try-{attempt}")
    if attempt < 3:
        raise RefusalError(f"try-{attempt} failed")
    return attempt


async def ask(ctx: Context, promise_id: str) -> None:
    world = ctx.get_dependency(World)
    (world.folder / "question").write_text(promise_id, encoding="utf-8")
    await world.act("ask")


def echo(ctx: Context, value: Any) -> Any:
    return value


def whoami(ctx: Context) -> str:
    return ctx.get_dependency(World).worker


def repack(ctx: Context, parcel: Parcel, *, extra: int) -> Parcel:
    return Parcel(parcel.city, parcel.grams + extra)


async def chain_local(ctx: Context, names: list[str]) -> list[str]:
    return [await ctx.run(step, name) for name in names]


async def chain_remote(ctx: Context, names: list[str]) -> list[str]:
    return [await ctx.rpc(step, name) for name in names]


async def factorial(ctx: Context, n: int) -> int:
    await ctx.run(step, f"n{n}")
    if n == 1:
        return 1
    return n * await (ctx.run(factorial, n - 1) if n % 2 else ctx.rpc(factorial, n - 1))


async def fan_out(ctx: Context, local: list[str], remote: list[str]) -> list[str]:
    calls = [ctx.run(step, name) for name in local] + [ctx.rpc(step, name) for name in remote]
    results = [await call for call in calls]
    return [*results, await ctx.run(step, "join")]


async def nap(ctx: Context, ms: int) -> str:
    await ctx.run(step, "asleep")
    await ctx.sleep(timedelta(milliseconds=ms))
    return await ctx.run(step, "awake")


async def approval(ctx: Context, patience_ms: int) -> str:
    answer = ctx.promise(timedelta(milliseconds=patience_ms))
    await ctx.run(ask, await answer.id())
    try:
        decision = await answer
    except Exception:
        decision = "unapproved"
    return await ctx.run(step, decision)


async def persist(ctx: Context, retries: int) -> int:
    await ctx.run(step, "first")
    policy = Constant(delay=0, max_retries=retries)
    attempts = await ctx.options(retry_policy=policy).run(flaky)
    await ctx.run(step, "last")
    return attempts


async def saga(ctx: Context) -> list[str]:
    undo = []
    try:
        await ctx.run(step, "reserve")
        undo.append("release")
        await ctx.rpc(step, "charge")
        undo.append("refund")
        await ctx.run(refuse, "ship")
    except RefusalError:
        return [await ctx.run(step, name) for name in reversed(undo)]
    return []


async def detach(ctx: Context, names: list[str]) -> str:
    await ctx.run(step, "parent")
    return await ctx.detached("chain_local", names)


async def edition_1(ctx: Context) -> list[str]:
    own = [await ctx.run(step, "old-a"), await ctx.run(step, "old-b")]
    return own + await ctx.options(version=2).rpc("edition")


async def edition_2(ctx: Context) -> list[str]:
    return [await ctx.run(step, "new")]


async def tick(ctx: Context, label: str) -> str:
    await ctx.run(step, ctx.info.id)
    return label


async def forget(ctx: Context) -> str:
    ctx.rpc(step, "forgotten")
    return await ctx.run(step, "remembered")


async def round_trip(ctx: Context, value: Any) -> Any:
    return await ctx.rpc(echo, await ctx.run(echo, value))


async def fail_local(ctx: Context, reason: str) -> str:
    return await ctx.run(refuse, reason)


async def fail_remote(ctx: Context, reason: str) -> str:
    return await ctx.rpc(refuse, reason)


async def relay(ctx: Context, group: str, func: str, args: list[Any]) -> Any:
    return await ctx.options(target=group).rpc(func, *args)


async def impatient(ctx: Context, ms: int) -> str:
    try:
        options = ctx.options(target="nobody", timeout=timedelta(milliseconds=ms))
        return await options.rpc(step, "unreachable")
    except Exception:
        return await ctx.run(step, "gave-up")


async def typed(ctx: Context, parcel: Parcel) -> str:
    heavier = await ctx.rpc(repack, parcel, extra=5)
    return f"{heavier.grams} g to {heavier.city}"


# These three stand in for the courier of the `languages` example.


async def next_pickup(ctx: Context) -> str:
    return await step(ctx, "noon")


async def find_depot(ctx: Context, city: str) -> str:
    return await (refuse(ctx, f"no depot in {city}") if city == "Atlantis" else step(ctx, city))


async def book_courier(ctx: Context, item: str, depot: str, pickup: str) -> str:
    return await step(ctx, f"{item}+{depot}+{pickup}")


def register(registry: DurableRegistry) -> None:
    leaves = [step, refuse, echo, whoami, repack, next_pickup, find_depot, book_courier]
    scenarios = [chain_local, chain_remote, factorial, fan_out, nap, approval, persist, saga]
    others = [detach, tick, forget, round_trip, fail_local, fail_remote, relay, impatient, typed]
    for function in leaves + scenarios + others:
        registry.register(function)
    registry.register(edition_1, name="edition", version=1)
    registry.register(edition_2, name="edition", version=2)
