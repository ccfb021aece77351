// What steps act on. The other end of these files is harness/world.py.

import { appendFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

export class World {
  readonly folder: string;
  readonly worker: string;

  constructor(folder: string, worker: string) {
    this.folder = folder;
    this.worker = worker;
  }

  /** Records the effect, then waits for as long as the test holds it. */
  async act(effect: string): Promise<void> {
    appendFileSync(join(this.folder, "effects"), `${effect}\n`);
    while (existsSync(join(this.folder, `hold-${effect}`))) {
      await setTimeout(20);
    }
  }
}
