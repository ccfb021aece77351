// Starts the SDK in one of its two styles, and hides the few ways in which their clients differ.

import * as generatorSdk from "@resonatehq/sdk";
import * as asyncSdk from "@resonatehq/sdk/async";
import * as asyncs from "./asyncs.ts";
import * as generators from "./generators.ts";
import { leaves } from "./leaves.ts";
import { World } from "./world.ts";

export interface Settings {
  style: "generators" | "async";
  url: string;
  group: string;
  name: string;
  world: string;
  ttl: number;
  token?: string;
  key?: number;
  empty?: boolean;
}

export type Handle = generatorSdk.ResonateHandle<unknown>;
type Begin = (id: string, func: string, ...args: unknown[]) => Promise<Handle>;

export interface Client {
  resonate: generatorSdk.Resonate | asyncSdk.Resonate;
  run: Begin;
  rpc: Begin;
}

function xor(key: number): generatorSdk.Encryptor {
  const flip = (value: generatorSdk.Value) => ({
    ...value,
    data: Uint8Array.fromBase64(value.data)
      .map((byte) => byte ^ key)
      .toBase64(),
  });
  return { encrypt: flip, decrypt: flip };
}

export function connect(settings: Settings): Client {
  const { url, group, ttl, token, key } = settings;
  const options = { url, group, ttl, token, encryptor: key ? xor(key) : undefined };
  let client: Client;
  if (settings.style === "async") {
    const resonate = new asyncSdk.Resonate(options);
    client = { resonate, run: resonate.run.bind(resonate), rpc: resonate.rpc.bind(resonate) };
  } else {
    const resonate = new generatorSdk.Resonate(options);
    const [run, rpc] = [resonate.beginRun.bind(resonate), resonate.beginRpc.bind(resonate)];
    client = { resonate, run, rpc };
  }

  client.resonate.setDependency("world", new World(settings.world, settings.name));
  if (!settings.empty) {
    const { functions, editions } = settings.style === "async" ? asyncs : generators;
    const registry = client.resonate as asyncSdk.Resonate;
    for (const [name, func] of Object.entries({ ...leaves, ...functions })) {
      registry.register(name, func);
    }
    for (const [index, edition] of editions.entries()) {
      registry.register("edition", edition, { version: index + 1 });
    }
  }
  return client;
}
