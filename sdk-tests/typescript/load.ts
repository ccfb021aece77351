// What bench.py measures.

import type { Client } from "./styles.ts";

export interface Load {
  steps: number;
  remote: boolean;
  lanes: number;
  seconds: number;
}

/** Returns the milliseconds that each run took. Each lane makes at least one. */
export async function load(client: Client, { steps, remote, lanes, seconds }: Load) {
  const latencies: number[] = [];
  const end = performance.now() + seconds * 1000;

  async function lane() {
    do {
      const start = performance.now();
      const handle = await client.run(crypto.randomUUID(), "count", steps, remote);
      const counted = await handle.result();
      if (counted !== steps) {
        throw new Error(`a run of ${steps} steps counted ${counted}`);
      }
      latencies.push(performance.now() - start);
    } while (performance.now() < end);
  }

  await Promise.all(Array.from({ length: lanes }, lane));
  return latencies;
}
