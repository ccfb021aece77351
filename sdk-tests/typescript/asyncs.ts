// The durable functions in the async style. The other programs have the same, by the same names.

import { Constant, type Context } from "@resonatehq/sdk/async";
import { ask, echo, flaky, increment, RefusalError, refuse, step } from "./leaves.ts";

async function chainLocal(ctx: Context, names: string[]) {
  const results = [];
  for (const name of names) {
    results.push(await ctx.run(step, name));
  }
  return results;
}

async function chainRemote(ctx: Context, names: string[]) {
  const results = [];
  for (const name of names) {
    results.push(await ctx.rpc(step, name));
  }
  return results;
}

async function factorial(ctx: Context, n: number): Promise<number> {
  await ctx.run(step, `n${n}`);
  if (n === 1) {
    return 1;
  }
  return n * (await (n % 2 ? ctx.run(factorial, n - 1) : ctx.rpc(factorial, n - 1)));
}

async function fanOut(ctx: Context, local: string[], remote: string[]) {
  const results = await Promise.all([
    ...local.map((name) => ctx.run(step, name)),
    ...remote.map((name) => ctx.rpc(step, name)),
  ]);
  return [...results, await ctx.run(step, "join")];
}

async function nap(ctx: Context, ms: number) {
  await ctx.run(step, "asleep");
  await ctx.sleep(ms);
  return await ctx.run(step, "awake");
}

async function approval(ctx: Context, patienceMs: number) {
  const answer = ctx.promise<string>({ timeout: patienceMs });
  await ctx.run(ask, answer.id);
  return await ctx.run(step, await answer.catch(() => "unapproved"));
}

async function persist(ctx: Context, maxRetries: number) {
  await ctx.run(step, "first");
  const options = ctx.options({ retryPolicy: new Constant({ delay: 10, maxRetries }) });
  const attempts = await ctx.run(flaky, options);
  await ctx.run(step, "last");
  return attempts;
}

async function neverRetry(ctx: Context) {
  const options = { retryPolicy: new Constant({ delay: 10 }), nonRetryableErrors: [RefusalError] };
  return await ctx.run(flaky, ctx.options(options));
}

async function saga(ctx: Context) {
  const undo = [];
  try {
    await ctx.run(step, "reserve");
    undo.push("release");
    await ctx.rpc(step, "charge");
    undo.push("refund");
    await ctx.run(refuse, "ship");
    return [];
  } catch {
    return await chainLocal(ctx, undo.toReversed());
  }
}

async function detach(ctx: Context, names: string[]) {
  await ctx.run(step, "parent");
  return (await ctx.detached(chainLocal, names)).id;
}

async function edition1(ctx: Context) {
  const own = await chainLocal(ctx, ["old-a", "old-b"]);
  return [...own, ...(await ctx.rpc<string[]>("edition", ctx.options({ version: 2 })))];
}

async function edition2(ctx: Context) {
  return [await ctx.run(step, "new")];
}

async function tick(ctx: Context, label: string) {
  await ctx.run(step, ctx.id);
  return label;
}

async function forget(ctx: Context) {
  ctx.rpc(step, "forgotten");
  return await ctx.run(step, "remembered");
}

async function roundTrip(ctx: Context, value: unknown) {
  return await ctx.rpc(echo, await ctx.run(echo, value));
}

async function failLocal(ctx: Context, reason: string) {
  return await ctx.run(refuse, reason);
}

async function failRemote(ctx: Context, reason: string) {
  return await ctx.rpc(refuse, reason);
}

async function relay(ctx: Context, target: string, func: string, args: unknown[]) {
  return await ctx.rpc(func, ...args, ctx.options({ target }));
}

async function impatient(ctx: Context, timeout: number) {
  try {
    return await ctx.rpc(step, "unreachable", ctx.options({ target: "nobody", timeout }));
  } catch {
    return await ctx.run(step, "gave-up");
  }
}

async function shareChildren(ctx: Context, localId: string, remoteId: string) {
  // The SDK reads `id` here, although its types leave it out.
  const withId = (id: string) => ctx.options({ id } as object);
  return [
    await ctx.run(step, "local", withId(localId)),
    await ctx.rpc(step, "remote", withId(remoteId)),
  ];
}

async function draw(ctx: Context, ms: number) {
  const now = await ctx.date.now();
  const random = await ctx.math.random();
  await ctx.sleep({ until: new Date(now + ms) });
  return [now, random];
}

async function findDepot(ctx: Context, city: string) {
  return await (city === "Atlantis" ? failLocal(ctx, `no depot in ${city}`) : ctx.run(step, city));
}

async function count(ctx: Context, steps: number, remote: boolean) {
  let n = 0;
  for (let i = 0; i < steps; i++) {
    n = await (remote ? ctx.rpc(increment, n) : ctx.run(increment, n));
  }
  return n;
}

export const editions = [edition1, edition2];

export const functions = {
  chain_local: chainLocal,
  chain_remote: chainRemote,
  factorial,
  fan_out: fanOut,
  nap,
  approval,
  persist,
  never_retry: neverRetry,
  saga,
  detach,
  tick,
  forget,
  round_trip: roundTrip,
  fail_local: failLocal,
  fail_remote: failRemote,
  relay,
  impatient,
  share_children: shareChildren,
  draw,
  find_depot: findDepot,
  count,
};
