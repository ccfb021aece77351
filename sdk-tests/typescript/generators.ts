// The durable functions as generators. The other programs have the same, by the same names.

import { Constant, type Context, Never } from "@resonatehq/sdk";
import { ask, echo, flaky, increment, RefusalError, refuse, step } from "./leaves.ts";

// biome-ignore lint/suspicious/noExplicitAny: the SDK does not export the types of what is yielded
type Durable<T> = Generator<any, T, any>;

// This style retries a plain function for ever unless told otherwise.
const retryPolicy = new Never();

function* chainLocal(ctx: Context, names: string[]) {
  const results = [];
  for (const name of names) {
    results.push(yield* ctx.run(step, name));
  }
  return results;
}

function* chainRemote(ctx: Context, names: string[]) {
  const results = [];
  for (const name of names) {
    results.push(yield* ctx.rpc(step, name));
  }
  return results;
}

function* factorial(ctx: Context, n: number): Durable<number> {
  yield* ctx.run(step, `n${n}`);
  if (n === 1) {
    return 1;
  }
  return n * (n % 2 ? yield* ctx.run(factorial, n - 1) : yield* ctx.rpc(factorial, n - 1));
}

function* fanOut(ctx: Context, local: string[], remote: string[]) {
  const calls = [];
  for (const name of local) {
    calls.push(yield* ctx.beginRun(step, name));
  }
  for (const name of remote) {
    calls.push(yield* ctx.beginRpc(step, name));
  }
  const results = [];
  for (const call of calls) {
    results.push(yield* call);
  }
  return [...results, yield* ctx.run(step, "join")];
}

function* nap(ctx: Context, ms: number) {
  yield* ctx.run(step, "asleep");
  yield* ctx.sleep(ms);
  return yield* ctx.run(step, "awake");
}

function* approval(ctx: Context, patienceMs: number) {
  const answer = yield* ctx.promise<string>({ timeout: patienceMs });
  yield* ctx.run(ask, answer.id);
  let decision: string;
  try {
    decision = yield* answer;
  } catch {
    decision = "unapproved";
  }
  return yield* ctx.run(step, decision);
}

function* persist(ctx: Context, maxRetries: number) {
  yield* ctx.run(step, "first");
  const options = ctx.options({ retryPolicy: new Constant({ delay: 10, maxRetries }) });
  const attempts = yield* ctx.run(flaky, options);
  yield* ctx.run(step, "last");
  return attempts;
}

function* neverRetry(ctx: Context) {
  const options = { retryPolicy: new Constant({ delay: 10 }), nonRetryableErrors: [RefusalError] };
  return yield* ctx.run(flaky, ctx.options(options));
}

function* saga(ctx: Context) {
  const undo = [];
  try {
    yield* ctx.run(step, "reserve");
    undo.push("release");
    yield* ctx.rpc(step, "charge");
    undo.push("refund");
    yield* ctx.run(refuse, "ship", ctx.options({ retryPolicy }));
    return [];
  } catch {
    return yield* chainLocal(ctx, undo.toReversed());
  }
}

function* detach(ctx: Context, names: string[]) {
  yield* ctx.run(step, "parent");
  return (yield* ctx.detached(chainLocal, names)).id;
}

function* edition1(ctx: Context) {
  const own = yield* chainLocal(ctx, ["old-a", "old-b"]);
  return [...own, ...(yield* ctx.rpc<string[]>("edition", ctx.options({ version: 2 })))];
}

function* edition2(ctx: Context) {
  return [yield* ctx.run(step, "new")];
}

function* tick(ctx: Context, label: string) {
  yield* ctx.run(step, ctx.id);
  return label;
}

function* forget(ctx: Context) {
  yield* ctx.beginRpc(step, "forgotten");
  return yield* ctx.run(step, "remembered");
}

function* roundTrip(ctx: Context, value: unknown) {
  return yield* ctx.rpc(echo, yield* ctx.run(echo, value));
}

function* failLocal(ctx: Context, reason: string) {
  return yield* ctx.run(refuse, reason, ctx.options({ retryPolicy }));
}

function* failRemote(ctx: Context, reason: string) {
  return yield* ctx.rpc(refuse, reason, ctx.options({ retryPolicy }));
}

function* relay(ctx: Context, target: string, func: string, args: unknown[]) {
  return yield* ctx.rpc(func, ...args, ctx.options({ target }));
}

function* impatient(ctx: Context, timeout: number) {
  try {
    return yield* ctx.rpc(step, "unreachable", ctx.options({ target: "nobody", timeout }));
  } catch {
    return yield* ctx.run(step, "gave-up");
  }
}

function* shareChildren(ctx: Context, localId: string, remoteId: string) {
  // The SDK reads `id` here, although its types leave it out.
  const withId = (id: string) => ctx.options({ id } as object);
  return [
    yield* ctx.run(step, "local", withId(localId)),
    yield* ctx.rpc(step, "remote", withId(remoteId)),
  ];
}

function* draw(ctx: Context, ms: number) {
  const now = yield* ctx.date.now();
  const random = yield* ctx.math.random();
  yield* ctx.sleep({ until: new Date(now + ms) });
  return [now, random];
}

function* findDepot(ctx: Context, city: string) {
  return yield* city === "Atlantis" ? failLocal(ctx, `no depot in ${city}`) : ctx.run(step, city);
}

function* count(ctx: Context, steps: number, remote: boolean) {
  let n = 0;
  for (let i = 0; i < steps; i++) {
    n = remote ? yield* ctx.rpc(increment, n) : yield* ctx.run(increment, n);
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
