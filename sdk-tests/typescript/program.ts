// A worker and client on the TypeScript SDK. harness/program.py describes how it is driven.

import { flushCompileCache } from "node:module";
import { createInterface } from "node:readline";
import { Codec, type PromiseRecord } from "@resonatehq/sdk";
import { type Load, load } from "./load.ts";
import { connect, type Handle } from "./styles.ts";

/** Every field that some command has. */
interface Fields extends Load {
  how: string;
  id: string;
  func: string;
  args: unknown[];
  target?: string;
  timeout?: number;
  version?: number;
  tags: Record<string, string>;
  timeout_at: number;
  param: unknown;
  value: unknown;
  cron: string;
  template: string;
  awaiter: string;
  address: string;
}

// Node would write its cache at exit, but the tests kill this program.
flushCompileCache();

const client = connect(JSON.parse(process.argv[2]));
const { resonate } = client;
const { promises, schedules } = resonate;
const handles: Record<string, Handle> = {};
// Unlike those of the other SDKs, this one's sub-clients take and give encoded values.
const codec = new Codec();

function summary({ id, state, param, value }: PromiseRecord) {
  return { id, state, param: codec.decode(param) ?? null, value: codec.decode(value) ?? null };
}

const commands: Record<string, (fields: Fields) => Promise<unknown>> = {
  async start({ how, id, func, args, target, timeout, version, tags }) {
    const options = resonate.options({ target, timeout, version, tags });
    handles[id] = await client[how as "run" | "rpc"](id, func, ...args, options);
    return handles[id].id;
  },
  async attach({ id }) {
    handles[id] = await resonate.get(id);
  },
  result: ({ id }) => handles[id].result(),
  done: ({ id }) => handles[id].done(),
  async schedule({ id, cron, func, args }) {
    await resonate.schedule(id, cron, func, ...args);
  },
  async promise_create({ id, timeout_at, param, tags }) {
    return summary(await promises.create(id, timeout_at, { ...codec.encode(param), tags }));
  },
  async promise_create_with_task({ id, timeout_at, tags }) {
    return (await promises.createWithTask(id, timeout_at, "by-hand", 60_000, { tags })).task;
  },
  promise_get: async ({ id }) => summary(await promises.get(id)),
  async promise_settle({ how, id, value }) {
    return summary(await promises[how as "resolve" | "reject" | "cancel"](id, codec.encode(value)));
  },
  async promise_register_callback({ id, awaiter }) {
    return summary((await promises.registerCallback(id, awaiter)).promise);
  },
  async promise_register_listener({ id, address }) {
    return summary((await promises.registerListener(id, address)).promise);
  },
  async schedule_create({ id, cron, template, tags }) {
    return (await schedules.create(id, cron, template, 60_000, { promiseTags: tags })).cron;
  },
  schedule_get: async ({ id }) => (await schedules.get(id)).cron,
  schedule_delete: ({ id }) => schedules.delete(id),
  load: (fields) => load(client, fields),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [number, name, fields] = JSON.parse(line);
  Promise.try(commands[name], fields)
    .then(
      (value) => ({ value: value ?? null }),
      (error) => ({
        error: error instanceof Error ? error.message : JSON.stringify(error ?? null),
      }),
    )
    .then((reply) => console.log(JSON.stringify([number, reply])));
}
// Steps that are held would keep the process alive.
process.exit();
