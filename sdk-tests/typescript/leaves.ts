// The functions that make no durable calls, which both styles share.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Context } from "@resonatehq/sdk";
import type { Info } from "@resonatehq/sdk/async";
import type { World } from "./world.ts";

type Leaf = Context | Info;

export class RefusalError extends Error {}

function world(ctx: Leaf): World {
  return ctx.getDependency("world") as World;
}

export async function step(ctx: Leaf, name: string): Promise<string> {
  await world(ctx).act(name);
  return name.toUpperCase();
}

export async function refuse(ctx: Leaf, reason: string): Promise<string> {
  await world(ctx).act(reason);
  throw new RefusalError(reason);
}

export async function flaky(ctx: Leaf): Promise<number> {
  const { attempt } = "info" in ctx ? ctx.info : ctx;
  await world(ctx).act(`try-${attempt}`);
  if (attempt < 3) {
    throw new RefusalError(`try-${attempt} failed`);
  }
  return attempt;
}

export async function ask(ctx: Leaf, promiseId: string): Promise<void> {
  writeFileSync(join(world(ctx).folder, "question"), promiseId);
  await world(ctx).act("ask");
}

export function echo(_: Leaf, value: unknown): unknown {
  return value;
}

export function increment(_: Leaf, n: number): number {
  return n + 1;
}

function whoami(ctx: Leaf): string {
  return world(ctx).worker;
}

// These two, and `findDepot`, stand in for the courier of the `languages` example.

function nextPickup(ctx: Leaf, ...surplus: unknown[]): Promise<string> {
  return step(ctx, surplus.length === 0 ? "noon" : "surplus arguments");
}

function bookCourier(ctx: Leaf, item: string, depot: string, pickup: string): Promise<string> {
  return step(ctx, `${item}+${depot}+${pickup}`);
}

export const leaves = {
  step,
  refuse,
  echo,
  increment,
  whoami,
  next_pickup: nextPickup,
  book_courier: bookCourier,
};
